//===- CheckForward.cpp - A forward pass against the tensors --------------===//

#include "qfuse/Import/Forward.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Ops.h"

using namespace qfuse;

static Error checkArray(ReadOp read, const llvm::StringSet<> &arrays,
                        const Checkpoint &checkpoint, StringRef source) {
  StringRef name = read.getArray();
  const Tensor *tensor = checkpoint.find(name);
  if (!tensor)
    return fail("{0}: missing tensor '{1}', which {2} implies", checkpoint.path,
                name, source);
  std::string bias = (name.rsplit('.').first + ".bias").str();
  if (checkpoint.find(bias) && !arrays.contains(bias))
    return checkpoint.find(bias)->reject(
        "is a bias of a norm or a convolution, which " + source +
        " does not imply");
  QFUSE_TRY(tensor->expectFloat().takeError());
  // Tools differ in where they put axes of 1.
  auto squeeze = [](ArrayRef<int64_t> shape) {
    return llvm::filter_to_vector(shape,
                                  [](int64_t size) { return size != 1; });
  };
  ArrayRef<int64_t> shape = read.getType().getShape();
  if (squeeze(shape) == squeeze(tensor->shape))
    return Error::success();
  return tensor->expectShape(shape, "as " + source + " implies");
}

namespace {
/// The tensors that the forward passes have a place for.
struct Places {
  explicit Places(mlir::ModuleOp module);

  /// The module of a tensor that has none; else empty.
  StringRef findStray(StringRef tensor) const;

  /// Whole names, and modules.
  llvm::StringSet<> arrays, layers;
};
} // namespace

Places::Places(mlir::ModuleOp module) {
  for (ArrayOp array : module.getOps<ArrayOp>())
    arrays.insert(array.getSymName());
  for (ParamOp param : module.getOps<ParamOp>()) {
    NameTemplate names = param.getNames();
    const Codec *codec = findCodec(param.getCodec().value_or(""));
    for (size_t member : llvm::seq(names.size())) {
      std::string name = withoutMemberIndex(names[member]).str();
      if (!layers.insert(name).second || !codec)
        continue;
      // No dot sets some codecs' parts apart from the layer's name.
      for (StringRef part : llvm::concat<const StringRef>(
               codec->parts, ArrayRef(codec->biasPart)))
        if (part.empty() || part.starts_with("_"))
          arrays.insert(getTensorName(name, part));
    }
  }
}

StringRef Places::findStray(StringRef tensor) const {
  auto [owner, part] = tensor.rsplit('.');
  // Old checkpoints store RoPE's frequencies.
  if (part == "inv_freq" || isActivationScale(part) || arrays.contains(tensor))
    return "";
  // A format may keep tensors under the weight's name.
  owner = owner.split(".weight").first;
  return layers.contains(owner) && !part.ends_with("correction_bias") ? ""
                                                                      : owner;
}

/// A decoder block's tensor that the forward pass has no place for would change
/// it.
static Error checkBlocks(mlir::ModuleOp module, const Places &places,
                         const Checkpoint &checkpoint, StringRef source,
                         function_ref<bool(StringRef tensor)> isSpare) {
  llvm::StringSet<> blocks;
  for (auto function : module.getOps<mlir::func::FuncOp>())
    if (function.isPrivate() && function.getName().contains('.'))
      blocks.insert(function.getName().rsplit('.').first);
  for (const auto &[name, tensor] : checkpoint.tensors)
    for (StringRef owner = places.findStray(name); owner.contains('.');
         owner = owner.rsplit('.').first)
      if (blocks.contains(owner) && !isSpare(name))
        return tensor.reject("has no place in the model that " + source +
                             " describes");
  return Error::success();
}

/// Such as more decoder blocks than the config counts. transformers too only
/// warns.
static void warnOfStrays(const Submodel &submodel, Spelling spelling,
                         const Places &places, const Checkpoint &checkpoint,
                         StringRef source, Log &log) {
  // Those that --outputs left out are no strays.
  llvm::StringSet<> declared;
  auto declare = [&](StringRef name) {
    for (; name.contains('.'); name = name.rsplit('.').first)
      declared.insert(name);
    declared.insert(name);
  };
  for (const DeclaredLayer &layer : submodel.layers)
    for (StringRef name : {StringRef(layer.name), StringRef(layer.alias)})
      declare(spelling.apply(withoutMemberIndex(name)));
  for (const std::string &name : submodel.others)
    declare(spelling.apply(name));

  std::set<std::string> roots;
  for (const DeclaredLayer &layer : submodel.layers)
    roots.insert(
        spelling.apply((StringRef(layer.name).split('.').first + ".").str()));
  std::set<std::string> strays;
  for (const auto &[name, tensor] : checkpoint.tensors) {
    StringRef owner = places.findStray(name);
    if (!owner.empty() && !declared.contains(owner) &&
        !submodel.isSpare(name, spelling) &&
        llvm::any_of(roots,
                     [&](StringRef root) { return owner.starts_with(root); }))
      strays.insert(owner.str());
  }
  if (!strays.empty())
    log.warning(formatv(
        "{0}: the forward pass leaves out {1}, for which {2} has no place",
        checkpoint.path,
        summarizeNames(std::vector(strays.begin(), strays.end())), source));
}

Error ChosenForward::check(mlir::ModuleOp module, const Checkpoint &checkpoint,
                           Log &log) const {
  Places places(module);
  StringRef source = architecture.source;
  mlir::SymbolTable symbols(module);
  for (auto function : module.getOps<mlir::func::FuncOp>()) {
    for (ReadOp read : function.getOps<ReadOp>())
      QFUSE_TRY(checkArray(read, places.arrays, checkpoint, source));
    for (GroupedMatmulOp grouped : function.getOps<GroupedMatmulOp>())
      for (mlir::Value stack : grouped.getStacks())
        if (NameTemplate names =
                symbols
                    .lookup<ParamOp>(stack.getDefiningOp<WeightOp>().getParam())
                    .getNames();
            names.numbers.back() >= grouped.countExperts())
          return fail("{0}: '{1}' is not among the {2} experts that {3} gives",
                      checkpoint.path, names[names.size() - 1],
                      grouped.countExperts(), source);
  }
  // A prediction head spares all other blocks' tensors, but none of its own.
  auto isSpare = [&](StringRef tensor) {
    return llvm::any_of(submodels, [&](const auto &chosen) {
      const Submodel &submodel = architecture.submodels[chosen.first];
      return !llvm::is_contained(submodel.spares, "") &&
             submodel.isSpare(tensor, chosen.second);
    });
  };
  QFUSE_TRY(checkBlocks(module, places, checkpoint, source, isSpare));
  for (auto [index, spelling] : submodels)
    warnOfStrays(architecture.submodels[index], spelling, places, checkpoint,
                 source, log);
  return Error::success();
}
