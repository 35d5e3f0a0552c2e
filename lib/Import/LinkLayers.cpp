//===- LinkLayers.cpp - A graph's layers, from a checkpoint ---------------===//

#include "qfuse/Import/Import.h"

#include "qfuse/Transforms/Fuse/Matmuls.h"
#include "qfuse/Transforms/Params.h"

using namespace mlir;
using namespace qfuse;

/// Floats stay unresolved, so that rules can still quantize them.
static LogicalResult takeTensors(ParamOp param, ParamOp stored,
                                 const Params &params) {
  auto describe = [](ParamOp own) {
    return formatv("{0} x {1}{2}", own.getType().getDimSize(0),
                   own.getType().getDimSize(1),
                   own.getBias() ? " with a bias" : "")
        .str();
  };
  if (describe(param) != describe(stored))
    return emitLayerError(param)
           << "is " << describe(param) << ", but the checkpoint's is "
           << describe(stored);
  param.setCodecAttr(stored.getCodecAttr());
  param.setStoredAttr(stored.getStoredAttr());
  if (getScheme(stored.getType()).isDense())
    return success();
  param.setReasonAttr(stored.getReasonAttr());
  params.setType(param, stored.getType());
  return success();
}

LogicalResult qfuse::linkLayers(ModuleOp graph, ModuleOp stored,
                                const Checkpoint &checkpoint) {
  llvm::StringMap<ParamOp> known;
  for (ParamOp param : stored.getOps<ParamOp>()) {
    NameTemplate names = param.getNames();
    for (size_t member = 0; member < names.size(); ++member)
      known[names[member]] = param;
  }
  Params params(graph);
  SymbolTable symbols(graph);
  for (ParamOp param : params.all()) {
    std::string name = param.getNames().str();
    if (!param.getValuesAttr()) {
      name = checkpoint.unwrap(name);
      ParamOp found = known.lookup(name);
      if (!found)
        return emitLayerError(param) << "is no layer of " << checkpoint.path;
      if (failed(takeTensors(param, found, params)))
        return failure();
    }
    std::string symbol = ParamOp::getSymbolFor(NameTemplate::single(name));
    bool isRenamed = symbol != param.getSymName();
    if (symbols.lookup(name) ||
        (isRenamed &&
         (symbols.lookup(symbol) || failed(symbols.rename(param, symbol)))))
      return emitLayerError(param)
             << "needs the symbol '" << name << "', which is taken";
    ImplicitLocOpBuilder b(param.getLoc(), param.getContext());
    symbols.insert(buildLayer(b, param), std::next(param->getIterator()));
  }
  auto source = getDialect(graph).getSourceAttrHelper();
  source.setAttr(graph, source.getAttr(stored));
  return success();
}
