//===- Writing.h - What a new checkpoint needs beside its codes -----------===//

#ifndef QFUSE_FORMATS_WRITING_H
#define QFUSE_FORMATS_WRITING_H

#include "qfuse/Formats/Codec.h"

namespace qfuse {

/// What `qfuse quantize` has made of a checkpoint.
struct Written {
  struct Layer {
    std::string name;
    LayerKind kind;
    int64_t n, k;
    bool bias;
    Scheme scheme;
  };

  /// The commonest scheme of the quantized layers, of which there must be one.
  Scheme findUsualScheme() const;

  const Codec *codec;
  /// The config's settings.
  Json policy;
  /// The dense ones too.
  std::vector<Layer> layers;
  /// The JSON files to write, by name; at first the model's config.json.
  Json files;
  /// Tensors that only the format's loader needs, with their data.
  std::vector<std::pair<Tensor, std::vector<uint8_t>>> tensors = {};
};

/// Adds what the format's loader needs. It spells out each layer that is
/// unusual, so that overrides are recorded too.
using Record = Error(Written &);
Record recordAutoRound, recordCompressedTensors, recordGptq, recordInt8,
    recordMlx, recordSdnq;

/// One projection of one expert, as transformers names it: in
/// `P.experts.7.up_proj`, or "fused" in `P.experts.gate_up_proj[7]`.
struct ExpertName {
  static std::optional<ExpertName> parse(StringRef layer);

  /// Up to "experts".
  std::string prefix;
  int64_t number;
  /// Two for the gate and the up projection in one.
  SmallVector<std::string, 2> projections;
  bool isFused;
};

/// The module that vLLM joins a layer into, which has one scheme: such as
/// `qkv_proj` for `k_proj`. Any other layer keeps its name.
std::string getJoinedName(StringRef layer);

/// What `--budget` chooses from in one format.
struct Menu {
  /// The empty name is the default.
  static Expected<const Menu *> find(StringRef format);

  /// Its schemes for one layer. There may be none.
  SmallVector<Scheme> list(const Written::Layer &layer, FloatKind scales) const;
  /// At least what the layer takes of the file, with its part of the header.
  int64_t countBytes(const Written::Layer &layer) const;

  StringRef format;
  /// A config of the format, to give what the choice leaves open.
  StringRef config;
  const Codec *codec;
  ArrayRef<int64_t> widths;
  OffsetKind offset;
  /// vLLM joins layers, and quantizes only a language model's linears.
  bool isForVllm = false;
};

/// At least what a tensor of that name adds to a safetensors header.
int64_t countHeaderBytes(StringRef name, size_t rank);

} // namespace qfuse

#endif // QFUSE_FORMATS_WRITING_H
