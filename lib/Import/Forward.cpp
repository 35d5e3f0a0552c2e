//===- Forward.cpp - Choosing and building the forward passes -------------===//

#include "qfuse/Import/Forward.h"

#include "qfuse/Models/Graph.h"

#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static Expected<std::pair<int64_t, int64_t>> parseBlocks(StringRef text) {
  int64_t first = 0, end = 0;
  if (text.split(':').first.getAsInteger(10, first) ||
      text.split(':').second.getAsInteger(10, end) || first < 0 || end <= first)
    return fail(
        "--blocks '{0}': expected FIRST:END, such as 0:12 for the first twelve",
        text);
  return std::pair(first, end);
}

Expected<Outputs> qfuse::parseOutputs(StringRef flag) {
  if (flag.empty())
    return Outputs();
  Outputs outputs{.logits = false, .image = false};
  for (StringRef item : llvm::split(flag, ',')) {
    item = item.trim();
    if (item == "logits")
      outputs.logits = true;
    else if (item == "image")
      outputs.image = true;
    else if (item == "embedding")
      outputs.embedding = true;
    else if (item == "mtp")
      outputs.headState = true;
    else if (item.consume_front(kBlocksOutput))
      QFUSE_TRY(parseBlocks(item).moveInto(outputs.blocks));
    else if (!item.consume_front("hidden:") ||
             item.getAsInteger(10, outputs.hidden.emplace_back()))
      return fail(
          "--outputs '{0}': expected a list such as logits,hidden:12,image",
          flag);
  }
  return outputs;
}

static Error countFromStart(Outputs &outputs,
                            const Architecture &architecture) {
  const ForwardPass &pass = architecture.submodels.front().forward;
  int64_t blocks = pass.blocks, last = std::max(blocks, pass.headState);
  for (int32_t &index : outputs.hidden) {
    if (index > last || index < -blocks - 1)
      return fail("--outputs: {0} has the hidden states 0 to {1}, and not {2}",
                  architecture.source, last, index);
    index += index < 0 ? int32_t(blocks) + 1 : 0;
  }
  if (outputs.headState && pass.headState == 0)
    return fail("--outputs mtp: {0} has no prediction heads",
                architecture.source);
  if (outputs.headState && !llvm::is_contained(outputs.hidden, pass.headState))
    outputs.hidden.push_back(int32_t(pass.headState));
  return Error::success();
}

/// A range gives the logits if it is the last, and else the next one's input.
static Error fitToBlocks(Outputs &outputs, const Architecture &architecture) {
  const ForwardPass &pass = architecture.submodels.front().forward;
  auto [first, end] = *outputs.blocks;
  if (pass.isEncoder() || outputs.embedding)
    return fail("--blocks: {0} is for embeddings, which need all blocks",
                architecture.source);
  if (end > pass.blocks)
    return fail("--blocks: {0} has {1} decoder blocks, and not {2}",
                architecture.source, pass.blocks, end);
  if (end < pass.blocks && !llvm::is_contained(outputs.hidden, end))
    outputs.hidden.push_back(int32_t(end));
  outputs.logits |= !outputs.hasText();
  if (outputs.getDepth(pass.blocks) > end + (end == pass.blocks) ||
      llvm::any_of(outputs.hidden,
                   [&](int32_t state) { return state < first; }))
    return fail("--outputs: the decoder blocks {0}:{1} give only the hidden "
                "states from {0} to {1}{2}",
                first, end, end == pass.blocks ? ", and the logits" : "");
  return Error::success();
}

/// A tied head needs the embeddings, whatever blocks come before it.
static bool isNeeded(const DeclaredLayer &layer, const Outputs &outputs,
                     int64_t blocks) {
  int64_t first = outputs.getFirstBlock();
  return layer.depth <= outputs.getDepth(blocks) &&
         (first == 0 || layer.depth > first ||
          (outputs.logits && !layer.tiedTo.empty()));
}

static std::set<std::string> findSpares(const Submodel &submodel,
                                        const Spelling &spelling,
                                        const Inventory &inventory) {
  std::set<std::string> spares;
  for (const std::string &name : llvm::make_first_range(inventory.layers))
    if (submodel.isSpare(name, spelling))
      spares.insert(name);
  for (const DeclaredLayer &layer : submodel.layers)
    for (const std::string &name : {layer.name, layer.alias, layer.tiedTo})
      spares.erase(spelling.apply(name));
  return spares;
}

/// Whether the layers that only the logits need are there.
static bool hasHead(const Submodel &submodel, const Inventory &inventory) {
  auto spelling = inventory.spellings.find(submodel.description);
  return spelling == inventory.spellings.end() ||
         llvm::all_of(submodel.layers, [&](const DeclaredLayer &layer) {
           auto found =
               inventory.layers.find(spelling->second.apply(layer.name));
           return layer.depth <= submodel.forward.blocks ||
                  found == inventory.layers.end() ||
                  found->second.problem.empty();
         });
}

/// By default an encoder reranks if it has a head, and else embeds. A decoder
/// embeds too if its checkpoint names a pooling.
static Error choosePooling(ChosenForward &chosen, bool isDefault,
                           const Inventory &inventory,
                           const Checkpoint *checkpoint, Log &log) {
  const Submodel &submodel = chosen.architecture.submodels.front();
  const ForwardPass &pass = submodel.forward;
  StringRef source = chosen.architecture.source;
  Outputs &outputs = chosen.outputs;
  if (pass.isEncoder() && isDefault)
    outputs = {.logits = pass.labels != 0, .embedding = pass.labels == 0};
  bool reranks = pass.isEncoder() && outputs.logits;
  if (reranks && pass.labels == 0)
    return fail("{0}: it is an encoder with no reranker's head, so it gives "
                "embeddings and no logits",
                source);
  if (reranks && outputs.embedding)
    return fail("--outputs: an encoder gives logits or embeddings, not both");
  bool isRequired = reranks || outputs.embedding;
  if (!isRequired && !isDefault)
    return Error::success();

  Pooling pooling;
  if (Error error = Pooling::read(checkpoint, source).moveInto(pooling)) {
    std::string problem = toString(std::move(error));
    if (isRequired)
      return fail("{0}\nnote: --outputs hidden:-1 gives each token's state",
                  problem);
    if (checkpoint &&
        llvm::sys::fs::exists(checkpoint->getFolder() + "/modules.json"))
      log.warning(problem + "; so the object will give no embeddings");
    return Error::success();
  }
  if (reranks)
    pooling.modes.clear();
  else if (pooling.modes.empty() && pass.isEncoder())
    pooling.modes = {"mean"}; // As in sentence-transformers.
  else if (pooling.modes.empty())
    return isRequired ? fail("--outputs embedding: no modules.json beside {0} "
                             "names a pooling",
                             source)
                      : Error::success();
  if (!reranks && !llvm::is_contained(outputs.hidden, pass.blocks))
    outputs.hidden.push_back(int32_t(pass.blocks));
  if (!isRequired)
    outputs.logits = hasHead(submodel, inventory);
  chosen.pooling = std::move(pooling);
  return Error::success();
}

Expected<std::optional<ChosenForward>>
ChosenForward::choose(const Architecture &architecture, StringRef flag,
                      Inventory &inventory, const Checkpoint *checkpoint,
                      function_ref<bool(StringRef)> isForeign, Log &log) {
  ChosenForward chosen{architecture};
  Outputs &outputs = chosen.outputs;
  QFUSE_ASSIGN(outputs, parseOutputs(flag));
  QFUSE_TRY(countFromStart(outputs, architecture));
  if (outputs.blocks)
    QFUSE_TRY(fitToBlocks(outputs, architecture));
  QFUSE_TRY(choosePooling(chosen, flag.empty(), inventory, checkpoint, log));
  if (outputs.image && !flag.empty() &&
      !architecture.submodels.back().forward.isTower)
    return fail(
        "--outputs image: {0} has no vision tower{1}", architecture.source,
        checkpoint && checkpoint->metadata ? "\nnote: --mmproj names its file"
                                           : "");

  for (auto [index, submodel] : llvm::enumerate(architecture.submodels)) {
    const ForwardPass &pass = submodel.forward;
    bool isWanted = pass.isTower ? outputs.image : outputs.hasText();
    auto spelling = inventory.spellings.find(submodel.description);
    if (spelling == inventory.spellings.end() ||
        llvm::any_of(submodel.layers, [&](const DeclaredLayer &layer) {
          return isForeign(spelling->second.apply(layer.name));
        })) {
      if (isWanted && !flag.empty())
        return fail(
            "the input does not cover all of the {0} that {1} describes, so "
            "that has no forward pass",
            submodel.description, architecture.source);
      continue;
    }

    // The converter also reorders rows and shifts norms, which only its own
    // description of the model undoes.
    if (spelling->second.rename != submodel.spellings.front().rename)
      return fail(
          "{0}: it does not describe the tensors as llama.cpp's converter "
          "leaves them\nnote: leave out --model-config",
          architecture.source);

    std::vector<std::string> unneeded;
    for (const DeclaredLayer &layer : submodel.layers)
      if (!isWanted ||
          (!pass.isTower && !isNeeded(layer, outputs, pass.blocks)))
        for (const std::string &name : {layer.name, layer.alias})
          unneeded.push_back(spelling->second.apply(name));
    llvm::append_range(unneeded,
                       findSpares(submodel, spelling->second, inventory));
    for (const std::string &name : unneeded)
      if (inventory.layers.erase(name))
        inventory.others.insert(name);
    if (!isWanted)
      continue;
    QFUSE_ASSIGN(std::vector<std::string> own,
                 inventory.addOwnLayers(pass, spelling->second, checkpoint,
                                        architecture.source));
    llvm::append_range(chosen.ownLayers, own);
    chosen.submodels.emplace_back(index, spelling->second);
  }
  return chosen.submodels.empty() ? std::nullopt
                                  : std::optional(std::move(chosen));
}

static void describePassages(EntryOp entry, const ChosenForward &forward,
                             Log &log) {
  const ForwardPass &pass = forward.architecture.submodels.front().forward;
  if (pass.isEncoder())
    entry.setEncoderTypes(pass.tokenTypes);
  if (!forward.pooling)
    return;
  const Pooling &pooling = *forward.pooling;
  int64_t most = std::min({pooling.maxTokens, kMaxDimension,
                           entry.getLanguage().getMaxPositions()});
  if (pass.isEncoder() && most > runtime::kChunkRows) {
    log.warning(formatv("{0}: the model takes {1:N} tokens, but qfuse cuts an "
                        "encoder's texts to {2}",
                        forward.architecture.source, most,
                        runtime::kChunkRows));
    most = runtime::kChunkRows;
  }
  mlir::Builder b(entry);
  entry.setPoolingAttr(b.getAttr<PoolingAttr>(
      b.getStrArrayAttr(llvm::to_vector_of<StringRef>(pooling.modes)),
      pass.blocks, most, pooling.normalizes,
      pooling.modes.empty() ? pass.labels : 0, pooling.prompt));
}

Error ChosenForward::build(mlir::ModuleOp module, const Checkpoint *checkpoint,
                           Log &log) const {
  for (auto [index, spelling] : submodels) {
    Graph graph(module, spelling);
    architecture.submodels[index].forward.build(
        graph, {architecture.source, stopTokens, outputs, log});
  }
  if (EntryOp entry = EntryOp::find<LanguageAttr>(module))
    describePassages(entry, *this, log);
  Error error = architecture.ledger->takeError();
  if (!error && checkpoint)
    error = check(module, *checkpoint, log);
  if (!error)
    return error;
  return fail(
      "{0}\nnote: --layers-only compiles the layers without a forward pass{1}",
      toString(std::move(error)),
      submodels.size() > 1 ? ", and --outputs chooses between logits and image"
                           : "");
}
