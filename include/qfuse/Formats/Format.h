//===- Format.h - From a config to rules ----------------------------------===//
//
// An importer translates and orders its format's rules, and never applies one.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_FORMATS_FORMAT_H
#define QFUSE_FORMATS_FORMAT_H

#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Formats/Writing.h"
#include "llvm/ADT/StringSet.h"

namespace qfuse {

/// The fields of a `qfuse.rule`, which documents them.
struct Rule {
  RuleAction action = RuleAction::Set;
  std::string origin;
  std::optional<std::string> entry, name, pattern, suffix, prefer;
  std::optional<LayerKind> kind;
  std::optional<int64_t> bits, group, groupPerLevel;
  Table table;
  std::optional<Sides> sides;
  std::optional<OffsetKind> offset;
  std::optional<Ragged> ragged;
  std::optional<Strength> strength;
  bool floor = false, base = false;
};

/// A layer whose shape the config itself gives.
struct ListedLayer {
  std::string name;
  int64_t n, k;
  bool bias = false;
  std::optional<FloatKind> scaleType;
};

/// The names of a model's modules, layers or not.
struct ModuleNames {
  llvm::StringSet<> names;
  /// False if they come only from `--layer`, or there are none.
  bool isComplete = false;
};

/// What a config says that a file, or a tensor's data, hashes to.
struct Digest {
  std::string name, sha256;
  bool isFile = false;
};

struct QuantConfig {
  /// As `plan` and `--format` name it.
  std::string format;
  /// Null for a checkpoint that is not quantized.
  const Codec *codec = nullptr;
  int64_t defaultBits = 0, defaultGroup = kPerChannel;
  /// The type that the format's writer gives scales; unset if the model's.
  std::optional<FloatKind> scaleType;

  std::vector<Rule> rules;
  std::vector<ListedLayer> layers;
  /// Tensors that the config describes; only name, dtype and shape are set.
  std::vector<Tensor> tensors;
  std::vector<Digest> digests;
  /// How many rows share a scale, in each kind of block that it declares.
  std::vector<int64_t> blockRows;
  std::vector<std::string> warnings;
  /// Only the modules whose names start so belong to this config.
  std::string scope;
  /// Whether the config records widths that were used, rather than a policy.
  bool isRecord = false;
  /// Whether qfuse can apply it to a float checkpoint.
  bool isWritable = true;
  /// Null for a format that qfuse only reads.
  Record *record = nullptr;

  /// Whether the format's writer skips an N x K layer, whatever the rules say.
  std::function<bool(int64_t n, int64_t k)> leavesDense;

  /// For a format whose keys mean different things depending on which modules
  /// exist: finishes `rules` and `scope` once that is known.
  std::function<Error(QuantConfig &, const ModuleNames &, Log &)> bind;
};

/// How surely a document is a quantization config: 0 is surest, and none means
/// that it is not one.
std::optional<int> rankConfig(const Json &root);
/// That of one in no format that we know.
constexpr int kUnknownRank = 100;

/// The object that holds the document's quantization settings.
const Json &findSettings(const Json &root);
/// Its place there, as keys with dots between them; empty for the root.
std::string locateSettings(const Json &root);

/// Recognises the format by content, unless `format` names it, and reads the
/// config. Warns of unknown keys.
Expected<QuantConfig> importConfig(const Document &document, StringRef format,
                                   KeyLedger &ledger, Log &log);

/// The config that a checkpoint of ComfyUI would have; none for any other.
Expected<std::optional<Document>>
inferComfyUiConfig(const Checkpoint &checkpoint);

/// The codec whose conventions `plan` assumes where there are no tensors.
const Codec *findUsualCodec(StringRef format);

/// A GGUF file has no config, so each of its tensors gives a rule. This notes
/// the types that take more room than in the file.
QuantConfig importGguf(const Checkpoint &checkpoint, Log &log);

// The importers. Errors go to the ledger behind `keys`.
QuantConfig importInt8(Keys keys);
QuantConfig importSdnq(Keys keys);
QuantConfig importAutoRound(Keys keys);
QuantConfig importMlx(Keys keys);
QuantConfig importMlxAllowList(Keys keys);
QuantConfig importMlxManifest(Keys keys);
QuantConfig importGptq(Keys keys);
QuantConfig importAwq(Keys keys);
QuantConfig importCompressedTensors(Keys keys);
QuantConfig importBitsandbytes(Keys keys);
QuantConfig importFp8(Keys keys);
QuantConfig importMxfp4(Keys keys);
QuantConfig importModelOpt(Keys keys);

} // namespace qfuse

#endif // QFUSE_FORMATS_FORMAT_H
