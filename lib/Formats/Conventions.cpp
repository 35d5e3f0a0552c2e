//===- Conventions.cpp - What several formats' configs share --------------===//

#include "qfuse/Formats/Conventions.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

Rule qfuse::matchPattern(RuleAction action, Keys &keys, StringRef key,
                         StringRef entry, const Twine &pattern) {
  if (Error error = Regex::compile(pattern.str()).takeError())
    keys.reject(key, "has a bad entry: " + toString(std::move(error)));
  return {.action = action,
          .origin = key.str(),
          .entry = entry.str(),
          .pattern = pattern.str()};
}

std::string qfuse::translateGlob(StringRef text) {
  return llvm::join(llvm::map_to_vector(llvm::split(text, '*'), Regex::quote),
                    ".*");
}

static std::string matchComponents(StringRef entry) {
  return R"((^|\.))" + translateGlob(entry.trim('.')) + R"((\.|$))";
}

/// A list may name hundreds of modules in full, and a model have many thousand
/// layers. Names are looked up at once, where patterns are tried in turn.
static Error preferNames(QuantConfig &config, const ModuleNames &modules,
                         Log &) {
  llvm::StringSet<> parts;
  for (StringRef name : modules.names.keys()) {
    for (StringRef rest = name; rest.contains('.');)
      parts.insert(rest = rest.split('.').second);
    for (StringRef rest = name; rest.contains('.');)
      parts.insert(rest = rest.rsplit('.').first);
  }
  for (Rule &rule : config.rules) {
    if (rule.entry && rule.pattern == matchComponents(*rule.entry) &&
        modules.names.contains(*rule.entry) && !parts.contains(*rule.entry)) {
      rule.name = std::exchange(rule.entry, std::nullopt);
      rule.pattern.reset();
    }
  }
  return Error::success();
}

void qfuse::skipModules(Keys &keys, StringRef key, QuantConfig &config) {
  for (const std::string &entry : keys.strings(key))
    config.rules.push_back(matchPattern(RuleAction::Skip, keys, key, entry,
                                        matchComponents(entry)));
  config.bind = preferNames;
}

Rule qfuse::guessDense(StringRef others) {
  return {.action = RuleAction::Skip,
          .origin = "usually left dense",
          .pattern = (R"((^|\.)(gate|router|shared_expert_gate)$)" +
                      Twine(others.empty() ? "" : "|") + others)
                         .str(),
          .strength = Strength::Guess};
}

int64_t qfuse::readGroup(Keys &keys, StringRef key,
                         std::optional<int64_t> fallback) {
  int64_t group = keys.integer(key, kPerChannel, kMaxDimension, fallback);
  if (group == 0)
    keys.reject(key, "is 0; expected a group size, or -1 for whole rows");
  return group;
}

int64_t qfuse::readBlock(Keys &keys, StringRef key, QuantConfig &config) {
  std::vector<int64_t> sizes(2);
  if (const Json *value = keys.peek(key); value && value->is_string()) {
    std::string text = keys.string(key);
    llvm::to_integer(StringRef(text).split('x').first, sizes[0]);
    llvm::to_integer(StringRef(text).split('x').second, sizes[1]);
  } else {
    sizes = keys.integers(key, 1, kMaxDimension);
  }
  // The scales' shape then tells the rows of a block.
  if (sizes.size() == 2 && llvm::isPowerOf2_64(sizes[0]) && sizes[1] >= 1 &&
      sizes[1] <= kMaxDimension) {
    config.blockRows.push_back(sizes[0]);
    return sizes[1];
  }
  keys.reject(key, "must give a block's rows, a power of two, and its columns");
  return kPerChannel;
}

void qfuse::ignoreTuning(Keys &keys) {
  keys.provenance({"amp", "autoround_version", "batch_size", "dataset",
                   "enable_alg_ext", "enable_minmax_tuning",
                   "enable_norm_bias_tuning", "enable_quanted_input",
                   "gradient_accumulate_steps", "iters", "low_gpu_mem_usage",
                   "lr", "minmax_lr", "nsamples", "provider", "seqlen",
                   "train_bs"});
}

void qfuse::addDefaults(QuantConfig &config, Rule rule) {
  config.defaultBits = rule.bits.value_or(0);
  config.defaultGroup = rule.group.value_or(kPerChannel);
  rule.action = RuleAction::Set;
  rule.origin = "default";
  config.rules.push_back(std::move(rule));
}
