//===- Inventory.cpp - A model's layers, from all sources -----------------===//

#include "qfuse/Driver/Import/Inventory.h"

#include "qfuse/Support/Names.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

/// For a layer that no architecture declares.
static LayerKind guessKind(StringRef name) {
  StringRef last = name.substr(name.rfind('.') + 1);
  bool isEmbedding =
      last.starts_with("embed_tokens") || last.ends_with("embedding") ||
      last.ends_with("embeddings") ||
      llvm::is_contained(
          {"pos_embed", "embed_positions", "shared", "wte", "wpe"}, last);
  return isEmbedding ? LayerKind::Embedding : LayerKind::Linear;
}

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
  // Any other weight with three axes is a convolution.
  bool holdsExperts =
      module.contains("experts") || module.contains("switch_mlp");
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
    if ((part == "weight" && (rank == 2 || (rank == 3 && holdsExperts))) ||
        ((part.contains("weight") || (isSmallFloat && rank >= 2)) &&
         !tensor->floatKind()))
      found = &kDenseCodec;
  }
  return found;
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

void Inventory::addTensors(const Checkpoint &checkpoint,
                           const QuantConfig &config) {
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

  for (const auto &[module, parts] : modules) {
    const Codec *codec = classify(module, parts, quantized);
    const Shape &shape = findWeight(parts).shape;
    bool isStack = codec && codec->stacks && shape.size() >= 3 &&
                   shape[0] > 0 && shape[0] < kMaxLayers;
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
}

void Inventory::noteMissing(const DeclaredLayer &declared, StringRef source) {
  std::string either = weightPart == "weight" || weightPart.starts_with("_")
                           ? ""
                           : formatv(" or '{0}.weight'", declared.name).str();
  layers[declared.name].problem =
      formatv("{0}: missing tensor '{1}'{2}, which {3} implies", checkpointPath,
              getTensorName(declared.name, weightPart), either, source);
}

/// `log` is null unless the source is an architecture.
Error Inventory::merge(const DeclaredLayer &declared, StringRef source,
                       Log *log) {
  auto found = layers.find(declared.name);
  for (const std::string &other : {declared.alias, declared.tiedTo})
    if (found == layers.end() && !other.empty())
      found = layers.find(other);
  if (found == layers.end() && !checkpointPath.empty()) {
    noteMissing(declared, source);
    return Error::success();
  }
  if (declared.n > kMaxDimension || declared.k > kMaxDimension ||
      declared.k < 1 || std::ssize(layers) >= kMaxLayers)
    return fail("{0}: '{1}' would be {2} x {3}, or one layer too many", source,
                declared.name, declared.n, declared.k);
  if (found == layers.end()) {
    found = layers.try_emplace(declared.name).first;
    found->second = {{declared.kind, declared.n, declared.k},
                     formatv("{0}: '{1}'", source, declared.name)};
  }
  auto &[name, layer] = *found;
  if (!layer.problem.empty())
    return Error::success();
  if (log)
    layer.kind = declared.kind;
  if (!declared.alias.empty())
    layer.aliases = {name == declared.name ? declared.alias : declared.name};

  if (name != declared.tiedTo && layers.contains(declared.tiedTo)) {
    ties[name] = declared.tiedTo;
    QFUSE_TRY(merge({declared.tiedTo, LayerKind::Linear, declared.n, declared.k,
                     /*bias=*/false, declared.isVocabulary},
                    source, log));
  }

  if (layer.n == 0) {
    assumeShape(declared.n, declared.k, layer.readings);
    if (layer.readings.empty())
      return fail("{0} does not hold the {1} x {2} codes that {3} gives",
                  layer.source, declared.n, declared.k, source);
    layer.n = declared.n;
  }
  SmallVector<int64_t> widths = {layer.k};
  if (layer.k == 0)
    widths = llvm::map_to_vector(layer.readings,
                                 [](const Reading &r) { return r.k; });
  bool sameK = llvm::is_contained(widths, declared.k);
  if (!sameK || layer.n != declared.n) {
    std::string conflict = formatv(
        "{0} is {1} x {2:$[ or ]}, but {3} gives {4} x {5}", layer.source,
        layer.n, llvm::iterator_range(widths), source, declared.n, declared.k);
    if (!sameK || !declared.isVocabulary)
      return fail("{0}", conflict);
    log->warning(conflict + "; taking the vocabulary to be " + Twine(layer.n));
  }
  layer.k = declared.k;
  llvm::erase_if(layer.readings,
                 [&](const Reading &r) { return r.k != declared.k; });
  if (declared.bias && !layer.bias && layer.codec)
    layer.problem = formatv("{0}: missing tensor '{1}.bias', which {2} implies",
                            checkpointPath, name, source);
  layer.bias |= declared.bias;
  return Error::success();
}

Error Inventory::addListed(ArrayRef<ListedLayer> listed, StringRef source) {
  for (const ListedLayer &layer : listed) {
    QFUSE_TRY(
        merge({layer.name, guessKind(layer.name), layer.n, layer.k, layer.bias},
              source, nullptr));
    if (layer.scaleType)
      layers[layer.name].scaleType = layer.scaleType;
  }
  return Error::success();
}

Error Inventory::addArchitecture(const Architecture &architecture,
                                 const llvm::StringSet<> &mentions, Log &log) {
  std::set<std::string> undeclared;
  for (const auto &[name, layer] : layers)
    undeclared.insert(name);
  size_t known = undeclared.size();

  for (const ModelPart &part : architecture.parts) {
    auto countKnown = [&](const Spelling &spelling) {
      return llvm::count_if(part.layers, [&](const DeclaredLayer &layer) {
        std::string name = spelling.apply(layer.name);
        return layers.contains(name) ||
               (checkpointPath.empty() && mentions.contains(name));
      });
    };
    const Spelling &spelling =
        *std::ranges::max_element(part.spellings, {}, countKnown);
    if (!checkpointPath.empty() && countKnown(spelling) == 0) {
      log.note(checkpointPath + " has none of the " + part.description +
               " that " + architecture.source + " describes");
      continue;
    }
    spellings.try_emplace(part.description, spelling);
    for (DeclaredLayer layer : part.layers) {
      for (std::string *name : {&layer.name, &layer.alias, &layer.tiedTo}) {
        *name = name->empty() ? "" : spelling.apply(*name);
        undeclared.erase(*name);
      }
      QFUSE_TRY(merge(layer, architecture.source, &log));
    }
    for (const std::string &name : part.others)
      others.insert(spelling.apply(name));
  }

  std::string strangers =
      summarizeNames(std::vector(undeclared.begin(), undeclared.end()));
  if (checkpointPath.empty() && isComplete && known > 0 && !undeclared.empty())
    return fail("{0} does not have the layers {1}", architecture.source,
                strangers);
  for (auto &[name, layer] : layers)
    if (!layer.codec && !layer.problem.empty())
      layer.problem +=
          (undeclared.empty() ? ""
                              : "\nnote: it does not expect " + strangers) +
          "\nnote: --model none compiles just the layers that are there";
  isComplete = true;
  return Error::success();
}

static Expected<bool> areEqual(const Tensor &a, const Tensor &b) {
  constexpr int64_t kBatchBytes = 4 << 20;
  if (a.dtype != b.dtype || a.shape != b.shape)
    return false;
  for (int64_t first = 0; first < a.bytes; first += kBatchBytes) {
    int64_t count = std::min(kBatchBytes, a.bytes - first);
    QFUSE_ASSIGN(std::vector<uint8_t> left, a.readBytes(first, count));
    QFUSE_ASSIGN(std::vector<uint8_t> right, b.readBytes(first, count));
    if (left != right)
      return false;
  }
  return true;
}

Error Inventory::dropTwins(const Checkpoint &checkpoint, Log &log) {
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
  }
  return Error::success();
}

ModuleNames Inventory::getModuleNames() const {
  ModuleNames modules{.isComplete = isComplete};
  modules.names.insert_range(others);
  for (const auto &[name, layer] : layers) {
    modules.names.insert(name);
    modules.names.insert_range(layer.aliases);
  }
  return modules;
}

Error Inventory::finish(
    function_ref<bool(StringRef, const Layer &)> isForeign) {
  for (auto &[name, layer] : layers) {
    if (layer.problem.empty() && layer.n == 0)
      layer.problem = formatv(
          "{0} has packed codes and one scale, which do not tell its shape\n"
          "note: --layer {1}=NxK gives it",
          layer.source, name);
    if (isForeign(name, layer))
      others.insert(name);
  }
  std::erase_if(layers, [&](const auto &layer) {
    return isForeign(layer.first, layer.second);
  });
  for (const auto &[name, layer] : layers)
    if (!layer.problem.empty())
      return fail("{0}", layer.problem);
  return Error::success();
}
