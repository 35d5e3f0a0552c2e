//===- Params.cpp - Editing a parameter with its uses ---------------------===//

#include "qfuse/Transforms/Params.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace qfuse;

Params::Params(ModuleOp module) : symbols(module) {
  // In one walk, since a large module does not fit the cache.
  for (Operation &top : module.getOps()) {
    if (auto param = dyn_cast<ParamOp>(top))
      params.push_back(param);
    top.walk([&](WeightOp weight) {
      StringAttr name = weight.getParamAttr().getAttr();
      if (llvm::any_of(weight->getUsers(), llvm::IsaPred<GroupedMatmulOp>))
        wholeStacks[name].push_back(weight);
      else
        readers[name].insert(&top);
    });
  }
}

ParamOp Params::find(Value weight) const {
  auto op = weight.getDefiningOp<WeightOp>();
  return op ? symbols.lookup<ParamOp>(op.getParamAttr().getAttr()) : nullptr;
}

SmallVector<WeightOp> Params::getWeights(ParamOp param) const {
  SmallVector<WeightOp> weights = wholeStacks.lookup(param.getSymNameAttr());
  for (Operation *function : readers.lookup(param.getSymNameAttr()))
    function->walk([&](WeightOp weight) {
      if (weight.getParam() == param.getSymName())
        weights.push_back(weight);
    });
  return weights;
}

void Params::setType(ParamOp param, RankedTensorType type) const {
  param.setType(type);
  for (WeightOp weight : getWeights(param))
    weight.getResult().setType(type);
}

void Params::editLayout(ParamOp param,
                        function_ref<void(WeightLayout &)> edit) const {
  WeightLayout layout = getLayout(param.getType());
  edit(layout);
  setType(param, getWeightType(param.getContext(),
                               param.getType().getDimSize(0), layout));
}

ParamOp Params::cloneFor(ParamOp param, ArrayRef<size_t> members) {
  NameTemplate names = param.getNames().select(members);
  ParamOp copy = param.clone();
  copy.setSymName(ParamOp::getSymbolFor(names));
  symbols.insert(copy, param->getIterator());
  for (Operation *function : readers.lookup(param.getSymNameAttr())) {
    Operation *twin = function->clone();
    SymbolTable::setSymbolName(twin, names.str());
    symbols.insert(twin, param->getIterator());
    (void)SymbolTable::replaceAllSymbolUses(param, copy.getSymNameAttr(), twin);
    readers[copy.getSymNameAttr()].insert(twin);
  }
  for (WeightOp whole : wholeStacks.lookup(param.getSymNameAttr())) {
    auto twin = cast<WeightOp>(OpBuilder(whole).clone(*whole));
    twin.setParam(copy.getSymName());
    for (Operation *user : llvm::to_vector(whole->getUsers()))
      cast<GroupedMatmulOp>(user).addStack(twin, copy);
    wholeStacks[copy.getSymNameAttr()].push_back(twin);
  }
  return copy;
}

void Params::erase(ParamOp param) {
  for (Operation *function : readers.lookup(param.getSymNameAttr())) {
    function->walk([&](WeightOp weight) {
      readers[weight.getParamAttr().getAttr()].remove(function);
    });
    symbols.erase(function);
  }
  for (WeightOp whole : wholeStacks.lookup(param.getSymNameAttr())) {
    while (!whole->use_empty())
      cast<GroupedMatmulOp>(*whole->user_begin()).removeStack(whole);
    whole.erase();
  }
  symbols.erase(param);
}

InFlightDiagnostic qfuse::emitLayerError(ParamOp param) {
  return emitError(param.getLoc()) << "'" << param.getNames().str() << "' ";
}
