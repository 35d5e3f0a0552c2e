//===- Graph.cpp - Building a forward pass --------------------------------===//

#include "qfuse/Models/Graph.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace qfuse;

Graph::Graph(ModuleOp module, Spelling spelling, int64_t hiddenSize,
             Outputs outputs)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()),
      outputs(std::move(outputs)), symbols(module), spelling(spelling) {
  Type integers = RankedTensorType::get(ShapedType::kDynamic, getI32Type());
  Type flags = RankedTensorType::get(ShapedType::kDynamic, getI8Type());
  forward = startFunction("forward", {integers, rowsOf(hiddenSize), integers,
                                      flags, getIndexType(), getIndexType()});
  for (auto [index, argument] : llvm::enumerate(ArrayRef{
           &tokens, &embeddings, &positions, &visible, &extent, &logitRows}))
    *argument = forward.getArgument(index);
}

func::FuncOp Graph::startFunction(StringRef name, TypeRange inputs) {
  auto function =
      func::FuncOp::create(getLoc(), name, getFunctionType(inputs, {}));
  symbols.insert(function,
                 forward ? forward->getIterator() : Block::iterator());
  getDialect(function).getPartAttrHelper().setAttr(function, getUnitAttr());
  setInsertionPointToStart(function.addEntryBlock());
  return function;
}

void Graph::finishFunction(func::FuncOp function, ValueRange results) {
  func::ReturnOp::create(*this, results);
  function.setType(
      getFunctionType(function.front().getArgumentTypes(), results.getTypes()));
}

RankedTensorType Graph::rowsOf(int64_t width) {
  return RankedTensorType::get({ShapedType::kDynamic, width}, getF32Type());
}

ParamOp Graph::findLayer(ArrayRef<std::string> names) {
  for (const std::string &name : names)
    if (auto param = symbols.lookup<ParamOp>(
            ParamOp::getSymbolFor(NameTemplate::single(spelling.apply(name)))))
      return param;
  llvm_unreachable("import checks that every declared layer is there");
}

Value Graph::linear(ParamOp layer, Value x) {
  auto function = symbols.lookup<func::FuncOp>(layer.getNames().str());
  return func::CallOp::create(*this, function, x).getResult(0);
}

Value Graph::embed(ParamOp layer) {
  Value table = WeightOp::create(*this, layer.getType(), layer.getSymName(),
                                 /*member=*/nullptr);
  return EmbedOp::create(*this, embeddings.getType(), tokens, embeddings,
                         table);
}

Value Graph::rmsNorm(const std::string &module, Value x, int64_t size,
                     double epsilon) {
  OpBuilder detached(getContext());
  auto array =
      ArrayOp::create(detached, getLoc(), spelling.apply(module) + ".weight",
                      size, /*offset=*/nullptr);
  symbols.insert(array, getInsertionBlock()->getParentOp()->getIterator());
  Value gains = ReadOp::create(*this, RankedTensorType::get(size, getF32Type()),
                               array.getSymName());
  return RmsNormOp::create(*this, x.getType(), x, gains,
                           getF32FloatAttr(float(epsilon)), /*into=*/nullptr)
      .getResult();
}

Value Graph::rotate(Value x) {
  return RotateOp::create(*this, x.getType(), x, rotation, /*into=*/nullptr)
      .getResult();
}

Value Graph::columns(Value x, int64_t first, int64_t count, int64_t period) {
  return ColumnsOp::create(*this, rowsOf(widthOf(x) / period * count), x, first,
                           count, period, /*into=*/nullptr)
      .getResult();
}

Value Graph::combine(Combiner kind, Value x, Value other) {
  return CombineOp::create(*this, x.getType(), kind, x, other, /*into=*/nullptr)
      .getResult();
}

Value Graph::call(const std::string &name, Value x,
                  function_ref<Value(Value)> body) {
  InsertPoint caller = saveInsertionPoint();
  func::FuncOp function = startFunction(spelling.apply(name), x.getType());
  function.setPrivate();
  Block &block = function.front();
  Value result = body(block.getArgument(0));

  // What the body took from its caller becomes further arguments.
  SmallVector<Value> operands = {x};
  for (Operation &op : block) {
    for (OpOperand &use : op.getOpOperands()) {
      if (use.get().getParentBlock() == &block)
        continue;
      if (!llvm::is_contained(operands, use.get())) {
        operands.push_back(use.get());
        block.addArgument(use.get().getType(), getLoc());
      }
      use.set(block.getArgument(llvm::find(operands, use.get()) -
                                operands.begin()));
    }
  }
  finishFunction(function, result);
  restoreInsertionPoint(caller);
  return func::CallOp::create(*this, function, operands).getResult(0);
}

void Graph::finish(ValueRange results, int64_t vocabulary, int64_t maxPositions,
                   ArrayRef<int32_t> stopTokens) {
  finishFunction(forward, results);
  setInsertionPoint(forward);
  ForwardOp::create(*this, SymbolRefAttr::get(forward), widthOf(embeddings),
                    vocabulary, maxPositions, outputs.logits, outputs.hidden,
                    stopTokens, /*entries=*/nullptr, /*cache_bytes=*/nullptr);
}
