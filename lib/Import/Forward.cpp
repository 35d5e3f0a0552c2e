//===- Forward.cpp - Choosing and building the forward passes -------------===//

#include "qfuse/Import/Forward.h"

#include "qfuse/Models/Graph.h"

#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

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
    else if (item == "mtp")
      outputs.headState = true;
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

Expected<std::optional<ChosenForward>>
ChosenForward::choose(const Architecture &architecture, StringRef flag,
                      Inventory &inventory, const Checkpoint *checkpoint,
                      function_ref<bool(StringRef)> isForeign) {
  QFUSE_ASSIGN(Outputs outputs, parseOutputs(flag));
  QFUSE_TRY(countFromStart(outputs, architecture));
  ChosenForward chosen{architecture, outputs};
  if (outputs.image && !flag.empty() &&
      !architecture.submodels.back().forward.isTower())
    return fail(
        "--outputs image: {0} has no vision tower{1}", architecture.source,
        checkpoint && checkpoint->metadata ? "\nnote: --mmproj names its file"
                                           : "");

  for (auto [index, submodel] : llvm::enumerate(architecture.submodels)) {
    const ForwardPass &pass = submodel.forward;
    bool isWanted = pass.isTower() ? outputs.image : outputs.hasText();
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
          (!pass.isTower() && layer.depth > outputs.getDepth(pass.blocks)))
        for (const std::string &name : {layer.name, layer.alias})
          unneeded.push_back(spelling->second.apply(name));
    llvm::append_range(unneeded,
                       findSpares(submodel, spelling->second, inventory));
    for (const std::string &name : unneeded)
      if (inventory.layers.erase(name))
        inventory.others.insert(name);
    if (!isWanted)
      continue;
    for (auto [frame, name] : llvm::enumerate(pass.patches))
      inventory.addConvolution(spelling->second.apply(name), pass.patchesShape,
                               /*hasBias=*/frame == 0, checkpoint,
                               architecture.source);
    chosen.submodels.emplace_back(index, spelling->second);
  }
  return chosen.submodels.empty() ? std::nullopt
                                  : std::optional(std::move(chosen));
}

Error ChosenForward::build(mlir::ModuleOp module, const Checkpoint *checkpoint,
                           Log &log) const {
  for (auto [index, spelling] : submodels) {
    Graph graph(module, spelling);
    architecture.submodels[index].forward.build(
        graph, {architecture.source, stopTokens, outputs, log});
  }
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
