//===- Inventory.cpp - A model's layers, from all sources -----------------===//

#include "qfuse/Import/Inventory.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Support/Names.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

LayerKind Inventory::guessKind(StringRef name) {
  StringRef last = name.substr(name.rfind('.') + 1);
  bool isEmbedding =
      last.starts_with("embed_tokens") || last.ends_with("embedding") ||
      last.ends_with("embeddings") ||
      llvm::is_contained({"pos_embed", "token_embd", "position_embd",
                          "embed_positions", "shared", "wte", "wpe"},
                         last);
  return isEmbedding ? LayerKind::Embedding : LayerKind::Linear;
}

void Inventory::noteMissing(const DeclaredLayer &declared, StringRef source) {
  std::string either = weightPart == "weight" || weightPart.starts_with("_")
                           ? ""
                           : formatv(" or '{0}.weight'", declared.name).str();
  layers[declared.name].problem =
      formatv("{0}: missing tensor '{1}'{2}, which {3} implies", checkpointPath,
              getTensorName(declared.name, weightPart), either, source);
  if (declared.isVocabulary && declared.kind == LayerKind::Linear)
    layers[declared.name].problem +=
        "\nnote: a model that was saved without its head compiles with "
        "--outputs hidden:-1";
}

/// `log` is null unless the source is an architecture.
Error Inventory::merge(const DeclaredLayer &declared, StringRef source,
                       Log *log) {
  QFUSE_TRY(checkName(declared.name, source));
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
    DeclaredLayer declared{layer.name, guessKind(layer.name), layer.n, layer.k,
                           layer.bias};
    // A language model may have been saved without the model around it.
    if (StringRef inner = layer.name;
        inner.consume_front("language_model.") && !checkpointPath.empty() &&
        !layers.contains(layer.name) && layers.contains(inner.str()))
      declared.alias = inner;
    QFUSE_TRY(merge(declared, source, nullptr));
    if (layer.scaleType)
      layers[declared.alias.empty() ? layer.name : declared.alias].scaleType =
          layer.scaleType;
  }
  return Error::success();
}

Error Inventory::addArchitecture(const Architecture &architecture,
                                 const Storage &storage, Log &log) {
  std::set<std::string> undeclared;
  for (const auto &[name, layer] : layers)
    undeclared.insert(name);
  size_t known = undeclared.size();

  for (const Submodel &submodel : architecture.submodels) {
    auto countKnown = [&](const Spelling &spelling) {
      return llvm::count_if(submodel.layers, [&](const DeclaredLayer &layer) {
        std::string name = spelling.apply(layer.name);
        return layers.contains(name) ||
               (checkpointPath.empty() && storage.names.contains(name));
      });
    };
    const Spelling &spelling =
        *std::ranges::max_element(submodel.spellings, {}, countKnown);
    if (!checkpointPath.empty() && countKnown(spelling) == 0) {
      log.note(checkpointPath + " has none of the " + submodel.description +
               " that " + architecture.source + " describes");
      continue;
    }
    spellings.try_emplace(submodel.description, spelling);
    for (DeclaredLayer layer : submodel.layers) {
      for (std::string *name : {&layer.name, &layer.alias, &layer.tiedTo}) {
        *name = name->empty() ? "" : spelling.apply(*name);
        undeclared.erase(*name);
      }
      if (storage.checkpoint)
        addDeclaredTensor(layer, *storage.checkpoint);
      QFUSE_TRY(merge(layer, architecture.source, &log));
    }
    for (const std::string &name : submodel.others)
      others.insert(spelling.apply(name));
  }

  std::string strangers =
      summarizeNames(std::vector(undeclared.begin(), undeclared.end()));
  if (checkpointPath.empty() && isComplete && known > 0 && !undeclared.empty())
    return fail("{0} does not have the layers {1}", architecture.source,
                strangers);
  std::string notes =
      undeclared.empty() ? "" : "\nnote: it does not expect " + strangers;
  notes += llvm::any_of(undeclared, isAdapterName)
               ? "\nnote: the model holds an adapter; merge that first"
               : "\nnote: --model none compiles just the layers that are there";
  for (auto &[name, layer] : layers)
    if (!layer.codec && !layer.problem.empty())
      layer.problem += notes;
  isComplete = true;
  return Error::success();
}

Expected<std::vector<std::string>>
Inventory::addOwnLayers(const ForwardPass &pass, const Spelling &spelling,
                        const Checkpoint *checkpoint, StringRef source) {
  std::vector<std::string> names;
  for (const DeclaredLayer &patches : pass.patches)
    addConvolution(names.emplace_back(spelling.apply(patches.name)),
                   pass.patchesShape, patches.bias, checkpoint, source);
  for (DeclaredLayer matrix : pass.matrices) {
    matrix.name = names.emplace_back(spelling.apply(matrix.name));
    if (checkpoint)
      addDeclaredTensor(matrix, *checkpoint);
    QFUSE_TRY(merge(matrix, source, nullptr));
  }
  for (HeadStack stack : pass.headStacks) {
    stack.of = spelling.apply(stack.of);
    auto whole = layers.find(stack.of);
    if (whole == layers.end()) // --outputs ends before its decoder block.
      continue;
    Layer member{{LayerKind::Linear, stack.rows, whole->second.k},
                 whole->second.source};
    if (stack.isTransposed)
      std::swap(member.n, member.k);
    member.heads = stack;
    names.push_back(spelling.apply(stack.name));
    for (int64_t head : llvm::seq(stack.heads))
      layers[formatv("{0}[{1}]", names.back(), head)] = member;
  }
  return names;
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
