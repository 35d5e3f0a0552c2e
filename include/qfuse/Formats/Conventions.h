//===- Conventions.h - What several formats' configs share ----------------===//

#ifndef QFUSE_FORMATS_CONVENTIONS_H
#define QFUSE_FORMATS_CONVENTIONS_H

#include "qfuse/Formats/Format.h"

namespace qfuse {

/// Without a list of decoder blocks, any member of a module list is in one.
constexpr StringLiteral kAnyBlock = R"((^|\.)\d+(\.|$))";

/// A rule for the layers in which `pattern` is found, which comes from `entry`
/// of the list or map `key`. Rejects that key if it is no regular expression.
Rule matchPattern(RuleAction action, Keys &keys, StringRef key, StringRef entry,
                  const Twine &pattern);

/// Quotes `text`, except that each star stands for any text.
std::string translateGlob(StringRef text);

/// Skips the modules in the list `key`, and all below them. An entry is one or
/// more whole components of a name, so `mlp.gate` leaves `mlp.gate_proj` alone.
void skipModules(Keys &keys, StringRef key, QuantConfig &config);

/// Guesses that routers are dense, and those that `others` is found in. Configs
/// do not list what their writers never consider.
Rule guessDense(StringRef others = "");

/// For `guessDense`: what lies outside the language model, and its head.
constexpr StringLiteral kOutsideLanguageModel =
    "visual|vision_|audio_|_projector";
constexpr StringLiteral kHead = R"((^|\.)lm_head$)";

/// A group size, or kPerChannel.
int64_t readGroup(Keys &keys, StringRef key, std::optional<int64_t> fallback);

/// Declares a block, from a list of its rows and columns. Returns the columns.
int64_t readBlock(Keys &keys, StringRef key, QuantConfig &config);

/// Notes the keys with which quantizers record their calibration.
void ignoreTuning(Keys &keys);

/// Ends the rules with `rule`, as the config's defaults.
void addDefaults(QuantConfig &config, Rule rule);

} // namespace qfuse

#endif // QFUSE_FORMATS_CONVENTIONS_H
