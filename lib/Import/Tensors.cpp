//===- Tensors.cpp - The layers that a checkpoint holds -------------------===//

#include "qfuse/Import/Inventory.h"

#include "qfuse/Support/Names.h"

using namespace qfuse;

/// Into a module and a part. A format's own parts may have dots in them.
static std::pair<StringRef, StringRef> splitName(StringRef name,
                                                 const Codec *codec) {
  if (codec)
    for (StringRef part :
         llvm::concat<const StringRef>(codec->parts, ArrayRef(codec->biasPart)))
      if (StringRef module = name;
          module.consume_back(part) &&
          (part.starts_with("_") || module.consume_back(".")))
        return {module, part};
  return name.rsplit('.');
}

/// A module's tensors, by the last part of their names.
using Parts = std::map<StringRef, const Tensor *>;

/// The codec that a module is stored in; null if it is not a layer.
static const Codec *classify(StringRef module, const Parts &parts,
                             const Codec *quantized) {
  // Any other weight with three axes is a convolution. Latent attention has a
  // matrix for each head.
  bool isStack =
      module.contains("experts") || module.ends_with("_exps") ||
      module.contains("switch_mlp") || module.contains(".moe.") ||
      llvm::is_contained({"attn_k_b", "attn_v_b", "embed_q", "unembed_out"},
                         module.rsplit('.').second);
  bool hasMatrix = llvm::any_of(
      parts, [](const auto &part) { return part.second->shape.size() >= 2; });
  const Codec *found = nullptr;
  for (auto [part, tensor] : parts) {
    bool isOurs = quantized && llvm::is_contained(quantized->parts, part);
    // Norms and activations have vectors of these names too.
    bool isCommon = llvm::is_contained({"scale", "scales", "_scales"}, part);
    if (isOurs &&
        (part == "weight" ? !tensor->floatKind() : hasMatrix || !isCommon))
      return quantized;
    // The dense codec will refuse whatever is packed in some other way.
    size_t rank = tensor->shape.size();
    bool isSmallFloat = tensor->dtype[0] == 'F' && tensor->dtype != "F64";
    if ((part == "weight" && (rank == 2 || (rank == 3 && isStack))) ||
        ((part.contains("weight") || (isSmallFloat && rank >= 2)) &&
         !tensor->floatKind()))
      found = &kDenseCodec;
  }
  return found;
}

static bool isNamedLikeConv1d(StringRef module) {
  return llvm::is_contained({"c_attn", "q_attn", "c_proj", "c_fc"},
                            module.substr(module.rfind('.') + 1));
}

/// GPT-2's Conv1D stores K x N, and other models have linears of the same
/// names. A square one shows nothing, so the biases of the others decide.
static bool holdsConv1d(const std::map<StringRef, Parts> &modules,
                        StringRef modelType) {
  for (const auto &[module, parts] : modules) {
    if (!isNamedLikeConv1d(module) || !parts.contains("weight"))
      continue;
    // MLX transposes them all when it converts.
    const Tensor &weight = *parts.at("weight");
    if (weight.dtype == "U32")
      return false;
    if (weight.floatKind() && weight.shape.size() == 2 &&
        weight.shape[0] != weight.shape[1] && parts.contains("bias"))
      return parts.at("bias")->shape == Shape{weight.shape[1]};
  }
  return llvm::is_contained(
      {"gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"},
      modelType);
}

static const Tensor &findWeight(const Parts &parts) {
  return *llvm::max_element(parts, [](const auto &a, const auto &b) {
            return a.second->bytes < b.second->bytes;
          })->second;
}

static Error checkStack(const Parts &parts) {
  const Tensor &weight = findWeight(parts);
  for (auto [part, tensor] : parts)
    if (!isActivationScale(part) && !weight.shape.empty() &&
        (tensor->shape.empty() || tensor->shape[0] != weight.shape[0]))
      return tensor->reject(
          formatv("has shape {0}, but '{1}' stacks {2} experts",
                  printShape(tensor->shape), weight.name, weight.shape[0]));
  return Error::success();
}

/// Nearly any number of scales could be spread over the rows.
static Error checkBlocks(const StoredLayer &stored, const QuantConfig &config) {
  const std::optional<Tensor> &scales = stored.blockScales;
  if (!scales || llvm::any_of(config.blockRows, [&](int64_t rows) {
        return llvm::divideCeilSigned(stored.n, rows) == scales->shape[0];
      }))
    return Error::success();
  return scales->reject(formatv("has shape {0}, which for {1} rows is neither "
                                "one scale, nor scales for each row, "
                                "nor blocks that the config declares\nnote: "
                                "correct the config's block size",
                                printShape(scales->shape), stored.n));
}

static Error describe(const Checkpoint &checkpoint, StringRef name,
                      const Parts &parts, const QuantConfig &config,
                      Inventory::Layer &layer) {
  const Codec &codec = *layer.codec;
  bool scalesActivations = config.codec && config.codec->scalesActivations;
  // An unknown tensor beside the weight may well change it. A router's extra
  // bias, which acts on its scores, does not.
  for (auto [part, tensor] : parts)
    if (part != codec.biasPart && !part.ends_with("correction_bias") &&
        !(scalesActivations && isActivationScale(part)) &&
        !llvm::is_contained(codec.parts, part))
      return tensor->reject("is not part of a " + codec.name +
                            " layer as qfuse supports it");
  if (withoutMemberIndex(name) != name)
    QFUSE_TRY(checkStack(parts));
  QFUSE_ASSIGN(StoredLayer stored, codec.describe(checkpoint, name));
  QFUSE_TRY(checkBlocks(stored, config));
  layer.source =
      formatv("{0}: '{1}'", stored.weight.file->path, stored.weight.name);
  layer.n = stored.n;
  layer.readings = stored.readings;
  bool knowsK = layer.n != 0 &&
                llvm::all_equal(llvm::map_range(
                    layer.readings, [](const Reading &r) { return r.k; }));
  layer.k = knowsK ? layer.readings.front().k : 0;
  if (!stored.shape.empty())
    layer.kind = LayerKind::Convolution;
  // A transposed convolution adds its bias after it has summed its taps.
  layer.bias = parts.contains(codec.biasPart) &&
               (stored.shape.empty() || stored.shape[0] != kRestOfK);
  if (!layer.bias)
    return Error::success();
  QFUSE_ASSIGN(Tensor bias, checkpoint.get(name, codec.biasPart));
  QFUSE_TRY(bias.expectFloat().takeError());
  return bias.expectShape(layer.n, "to match '" + stored.weight.name + "'");
}

Error Inventory::addTensors(const Checkpoint &checkpoint,
                            const QuantConfig &config, StringRef modelType) {
  const Codec *quantized = config.codec;
  checkpointPath = checkpoint.path;
  isComplete = true;
  if (quantized)
    weightPart = quantized->parts.front();
  std::map<StringRef, Parts> modules;
  for (const auto &[name, tensor] : checkpoint.tensors) {
    auto [module, part] = splitName(name, quantized);
    modules[module][part] = &tensor;
  }

  bool hasConv1d = holdsConv1d(modules, modelType);
  for (const auto &[module, parts] : modules) {
    const Codec *codec = classify(module, parts, quantized);
    if (hasConv1d && codec == &kDenseCodec && isNamedLikeConv1d(module))
      codec = &kTransposedCodec;
    const Shape &shape = findWeight(parts).shape;
    bool isStack = codec && codec->stacks && shape.size() >= 3 &&
                   shape[0] > 0 && shape[0] < kMaxLayers;
    if (std::ssize(layers) + (isStack ? shape[0] : 1) > kMaxLayers)
      return findWeight(parts).reject(
          formatv("makes for over {0:N} layers", kMaxLayers));
    if (!codec || isStack)
      others.insert(module.str());
    for (int64_t member = 0; codec && member < (isStack ? shape[0] : 1);
         ++member) {
      std::string name =
          isStack ? formatv("{0}[{1}]", module, member).str() : module.str();
      Layer &layer = layers[name];
      layer.kind = guessKind(name);
      layer.codec = codec;
      layer.problem =
          toString(describe(checkpoint, name, parts, config, layer));
      if (!layer.problem.empty() && !quantized)
        layer.problem +=
            "\nnote: no quantization config was found; --config names one";
    }
  }
  return Error::success();
}

void Inventory::addDeclaredTensor(const DeclaredLayer &declared,
                                  const Checkpoint &checkpoint) {
  const std::string &name = declared.name;
  const Codec *codec =
      declared.isTransposed ? &kBareTransposedCodec : &kBareCodec;
  if (auto known = layers.find(name); known != layers.end()) {
    if (!declared.isTransposed || known->second.codec != &kDenseCodec)
      return;
    codec = &kTransposedCodec;
  }
  Parts parts;
  for (StringRef part : {codec->parts.front(), codec->biasPart})
    if (const Tensor *tensor = checkpoint.find(getTensorName(name, part)))
      parts[part] = tensor;
  if (!parts.contains(codec->parts.front()))
    return;
  Layer &layer = layers[name] = {{.kind = LayerKind::Linear, .codec = codec}};
  layer.problem = toString(describe(checkpoint, name, parts, {}, layer));
}

void Inventory::addConvolution(const std::string &name, const Shape &shape,
                               bool hasBias, const Checkpoint *checkpoint,
                               StringRef source) {
  bool isQuantized = layers.contains(name);
  Layer &layer =
      layers[name] = {{.kind = LayerKind::Convolution,
                       .n = shape[0],
                       .k = llvm::product_of(llvm::drop_begin(shape)),
                       .bias = hasBias}};
  auto describeTensors = [&]() -> Error {
    QFUSE_ASSIGN(Tensor weight, checkpoint->get(name, "weight"));
    if (isQuantized)
      return weight.reject(
          "is quantized, which a vision tower's convolution must not be");
    Parts parts = {{"weight", &weight}};
    if (hasBias) {
      QFUSE_TRY(checkpoint->get(name, "bias").takeError());
      parts["bias"] = checkpoint->find(getTensorName(name, "bias"));
    }
    Shape channelsLast = shape;
    std::rotate(&channelsLast[1], &channelsLast[2], channelsLast.end());
    if (weight.shape != channelsLast)
      QFUSE_TRY(weight.expectShape(shape, "as " + source + " implies"));
    layer.codec =
        weight.shape == shape ? &kChannelsFirstCodec : &kChannelsLastCodec;
    return describe(*checkpoint, name, parts, {}, layer);
  };
  if (checkpoint)
    layer.problem = toString(describeTensors());
  if (!layer.problem.empty())
    layer.problem += "\nnote: --outputs logits leaves the tower out";
}

static Expected<bool> areEqual(const Tensor &a, const Tensor &b) {
  if (a.dtype != b.dtype || a.shape != b.shape)
    return false;
  for (int64_t first = 0; first < a.bytes; first += InputFile::kSliceBytes) {
    int64_t count = std::min(InputFile::kSliceBytes, a.bytes - first);
    QFUSE_ASSIGN(std::vector<uint8_t> left, a.readBytes(first, count));
    QFUSE_ASSIGN(std::vector<uint8_t> right, b.readBytes(first, count));
    if (left != right)
      return false;
  }
  return true;
}

Expected<std::vector<std::string>>
Inventory::dropTwins(const Checkpoint &checkpoint, Log &log) {
  std::vector<std::string> dropped;
  for (const auto &[name, twin] : ties) {
    const Layer &kept = layers[name], &copy = layers[twin];
    if (!kept.codec)
      continue;
    bool isEqual = kept.codec == copy.codec && !copy.bias;
    for (StringRef part : kept.codec->parts) {
      const Tensor *a = checkpoint.find(getTensorName(name, part)),
                   *b = checkpoint.find(getTensorName(twin, part));
      if (isEqual && a && b) {
        QFUSE_ASSIGN(isEqual, areEqual(*a, *b));
      }
      isEqual &= !a == !b;
    }
    if (!isEqual) {
      log.warning(formatv("{0}: '{1}' differs from '{2}', to which the config "
                          "ties it; following the tensors",
                          checkpoint.path, twin, name));
      continue;
    }
    layers.erase(twin);
    others.insert(twin);
    dropped.push_back(twin);
  }
  return dropped;
}
