//===- Forward.cpp - Choosing a model's forward pass ----------------------===//

#include "qfuse/Driver/Import/Forward.h"

#include "qfuse/Models/Graph.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

static constexpr StringLiteral kRemedy =
    "\nnote: --layers-only compiles the layers without a forward pass";

Expected<Outputs> qfuse::parseOutputs(StringRef flag) {
  Outputs outputs{.logits = flag.empty()};
  for (StringRef item : llvm::split(flag, ',')) {
    item = item.trim();
    if (item == "logits")
      outputs.logits = true;
    else if (!flag.empty() &&
             (!item.consume_front("hidden:") ||
              item.getAsInteger(10, outputs.hidden.emplace_back())))
      return fail("--outputs '{0}': expected a list such as logits,hidden:12",
                  flag);
  }
  return outputs;
}

Expected<std::optional<ChosenForward>>
ChosenForward::choose(const Architecture &architecture, StringRef flag,
                      Inventory &inventory) {
  const ModelPart &part = architecture.parts.front();
  auto spelling = inventory.spellings.find(part.description);
  if (!part.forward || spelling == inventory.spellings.end())
    return std::nullopt;
  QFUSE_ASSIGN(Outputs outputs, parseOutputs(flag));
  int64_t blocks = part.forward->blocks;
  for (int32_t &index : outputs.hidden) {
    if (index > blocks || index < -blocks - 1)
      return fail("--outputs: {0} has the hidden states 0 to {1}, and not {2}",
                  architecture.source, blocks, index);
    index += index < 0 ? int32_t(blocks) + 1 : 0;
  }
  for (const DeclaredLayer &layer : part.layers) {
    std::string name = spelling->second.apply(layer.name);
    if (layer.depth > outputs.getDepth(blocks) && inventory.layers.erase(name))
      inventory.others.insert(name);
  }
  return ChosenForward{architecture, *part.forward, spelling->second, outputs};
}

static Error checkArray(ArrayOp array, const Checkpoint &checkpoint,
                        StringRef source) {
  StringRef name = array.getSymName();
  const Tensor *tensor = checkpoint.find(name);
  if (!tensor)
    return fail("{0}: missing tensor '{1}', which {2} implies", checkpoint.path,
                name, source);
  if (const Tensor *bias =
          checkpoint.find((name.rsplit('.').first + ".bias").str()))
    return bias->reject("is a bias of a norm, which " + source +
                        " does not imply");
  QFUSE_TRY(tensor->expectFloat().takeError());
  return tensor->expectShape(int64_t(array.getSize()),
                             "as " + source + " implies");
}

/// The module that a tensor belongs to; empty if no forward pass needs it.
static StringRef findOwner(StringRef name) {
  auto [owner, part] = name.rsplit('.');
  // Old checkpoints store RoPE's frequencies.
  if (part == "inv_freq" || isActivationScale(part))
    return "";
  // A format may keep tensors under the weight's name.
  return owner.split(".weight").first;
}

/// A block's tensor that the forward pass has no place for would change it.
static Error checkBlocks(mlir::ModuleOp module, const Checkpoint &checkpoint,
                         StringRef source) {
  llvm::StringSet<> modules, blocks;
  for (ArrayOp array : module.getOps<ArrayOp>())
    modules.insert(array.getSymName().rsplit('.').first);
  for (ParamOp param : module.getOps<ParamOp>())
    modules.insert(param.getNames().str());
  for (auto function : module.getOps<mlir::func::FuncOp>())
    if (function.isPrivate())
      blocks.insert(function.getName().rsplit('.').first);
  for (const auto &[name, tensor] : checkpoint.tensors) {
    StringRef owner = findOwner(name);
    if (modules.contains(owner))
      continue;
    for (; owner.contains('.'); owner = owner.rsplit('.').first)
      if (blocks.contains(owner))
        return tensor.reject("has no place in the model that " + source +
                             " describes");
  }
  return Error::success();
}

/// Such as more blocks than the config counts. transformers too only warns.
static void warnOfStrays(const ChosenForward &forward,
                         const Checkpoint &checkpoint, Log &log) {
  const Architecture &architecture = forward.architecture;
  llvm::StringSet<> declared;
  for (const DeclaredLayer &layer : architecture.parts.front().layers)
    declared.insert(forward.spelling.apply(layer.name));
  for (const std::string &name : architecture.parts.front().others)
    declared.insert(forward.spelling.apply(name));
  std::string prefix = forward.spelling.apply("model.");
  std::set<std::string> strays;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (StringRef owner = findOwner(name);
        owner.starts_with(prefix) && !declared.contains(owner))
      strays.insert(owner.str());
  if (!strays.empty())
    log.warning(formatv(
        "{0}: the forward pass leaves out {1}, for which {2} has no place",
        checkpoint.path,
        summarizeNames(std::vector(strays.begin(), strays.end())),
        architecture.source));
}

Error ChosenForward::build(mlir::ModuleOp module, const Checkpoint *checkpoint,
                           Log &log) const {
  auto buildAndCheck = [&]() -> Error {
    Graph graph(module, spelling, pass.hiddenSize, outputs);
    pass.build(graph, {architecture.source, stopTokens, log});
    QFUSE_TRY(architecture.ledger->takeError());
    if (!checkpoint)
      return Error::success();
    for (ArrayOp array : module.getOps<ArrayOp>())
      QFUSE_TRY(checkArray(array, *checkpoint, architecture.source));
    QFUSE_TRY(checkBlocks(module, *checkpoint, architecture.source));
    warnOfStrays(*this, *checkpoint, log);
    return Error::success();
  };
  Error error = buildAndCheck();
  return error ? fail("{0}{1}", toString(std::move(error)), kRemedy)
               : Error::success();
}
