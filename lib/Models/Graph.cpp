//===- Graph.cpp - Building a forward pass --------------------------------===//

#include "qfuse/Models/Graph.h"

using namespace mlir;
using namespace qfuse;

static constexpr int64_t kAny = ShapedType::kDynamic;

Graph::Graph(ModuleOp module, Spelling spelling)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()),
      symbols(module), spelling(spelling) {
  for (ParamOp param : module.getOps<ParamOp>())
    if (NameTemplate names = param.getNames(); names.isStack())
      stacks[{names.prefix, names.suffix}].push_back(SymbolRefAttr::get(param));
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

void Graph::startForward(int64_t hiddenSize, int64_t deepstackCount) {
  Type flags = RankedTensorType::get(kAny, getI8Type());
  startEntry("forward", {{&tokens, RankedTensorType::get(kAny, getI32Type())},
                         {&embeddings, rowsOf(hiddenSize)},
                         {&coordinates, rowsOf(3, getI32Type())},
                         {&visible, flags},
                         {&extent, getIndexType()},
                         {&logitRows, getIndexType()},
                         {&deepstack, rowsOf(deepstackCount * hiddenSize)},
                         {&hasDeepstack, flags}});
}

void Graph::startTower() {
  startEntry("tower",
             {{&tokens, RankedTensorType::get(kAny, getI32Type())},
              {&coordinates, rowsOf(3, getI32Type())},
              {&pixels, RankedTensorType::get({kAny, kAny, 3}, getF32Type())},
              {&patchRows, getIndexType()},
              {&patchColumns, getIndexType()}});
  extent = patchRows; // Nothing in a tower stretches.
}

void Graph::startEntry(StringRef name,
                       ArrayRef<std::pair<Value *, Type>> arguments) {
  entry =
      startFunction(name, llvm::to_vector(llvm::make_second_range(arguments)));
  for (auto [argument, value] : llvm::zip(arguments, entry.getArguments()))
    *argument.first = value;
}

FlatSymbolRefAttr Graph::finish(ValueRange results) {
  finishFunction(entry, results);
  setInsertionPoint(entry);
  return SymbolRefAttr::get(entry);
}

func::FuncOp Graph::startFunction(StringRef name, TypeRange inputs) {
  auto function =
      func::FuncOp::create(getLoc(), name, getFunctionType(inputs, {}));
  symbols.insert(function, entry ? entry->getIterator() : Block::iterator());
  getDialect(function).getPartAttrHelper().setAttr(function, getUnitAttr());
  setInsertionPointToStart(function.addEntryBlock());
  return function;
}

void Graph::finishFunction(func::FuncOp function, ValueRange results) {
  func::ReturnOp::create(*this, results);
  function.setType(
      getFunctionType(function.front().getArgumentTypes(), results.getTypes()));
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

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

ParamOp Graph::findLayer(ArrayRef<std::string> names) {
  for (const std::string &name : names)
    if (auto param = symbols.lookup<ParamOp>(
            ParamOp::getSymbolFor(NameTemplate::single(spelling.apply(name)))))
      return param;
  llvm_unreachable("import checks that every declared layer is there");
}

Value Graph::weight(ParamOp layer) {
  return WeightOp::create(*this, layer.getType(), layer.getSymName(),
                          /*member=*/nullptr);
}

Value Graph::array(const std::string &tensor, ArrayRef<int64_t> shape,
                   bool isLessOne) {
  auto type = RankedTensorType::get(shape, getF32Type());
  OpBuilder detached(getContext());
  auto array =
      ArrayOp::create(detached, getLoc(), spelling.apply(tensor),
                      type.getNumElements(), isLessOne, /*offset=*/nullptr);
  symbols.insert(array, getInsertionBlock()->getParentOp()->getIterator());
  return ReadOp::create(*this, type, array.getSymName());
}

Value Graph::linear(ParamOp layer, Value x) {
  auto function = symbols.lookup<func::FuncOp>(layer.getNames().str());
  return func::CallOp::create(*this, function, x).getResult(0);
}

Value Graph::groupedLinear(const std::string &anyExpert, Value x,
                           Value experts) {
  NameTemplate name = NameTemplate::ofExpert(spelling.apply(anyExpert));
  ArrayRef<Attribute> found = stacks[{name.prefix, name.suffix}];
  auto first =
      symbols.lookup<ParamOp>(cast<FlatSymbolRefAttr>(found.front()).getAttr());
  return GroupedMatmulOp::create(
      *this, rowsOf(widthOf(experts) * first.getType().getDimSize(0)), x,
      experts, getArrayAttr(found));
}

//===----------------------------------------------------------------------===//
// Row ops
//===----------------------------------------------------------------------===//

RankedTensorType Graph::rowsOf(int64_t width, Type element) {
  return RankedTensorType::get({kAny, width}, element ? element : getF32Type());
}

Value Graph::rotation(ArrayRef<double> frequencies, ArrayRef<int32_t> axes,
                      double scale, std::optional<double> stretch,
                      int64_t limit) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&entry.front());
  Value result = row<RotationOp>(
      rowsOf(2 * std::ssize(frequencies)), coordinates, extent,
      getDenseF32ArrayAttr(llvm::to_vector_of<float>(frequencies)),
      axes.empty() ? nullptr : getDenseI32ArrayAttr(axes), real(scale),
      stretch ? real(*stretch) : nullptr,
      stretch ? getI64IntegerAttr(limit) : nullptr);
  Operation *own = result.getDefiningOp();
  for (RotationOp earlier : entry.getOps<RotationOp>()) {
    if (earlier != own &&
        earlier->getAttrDictionary() == own->getAttrDictionary()) {
      own->erase();
      return earlier.getResult();
    }
  }
  return result;
}

Value Graph::rotate(Value x, Value rotation, int64_t headSize) {
  return row<RotateOp>(x.getType(), x, rotation, headSize);
}

Value Graph::columns(Value x, int64_t first, int64_t count, int64_t period) {
  period = period ? period : widthOf(x);
  return row<ColumnsOp>(rowsOf(widthOf(x) / period * count), x, first, count,
                        period);
}

Value Graph::activate(Combiner kind, Value x) {
  return row<ActivateOp>(x.getType(), kind, x);
}

Value Graph::combine(Combiner kind, Value x, Value other, double limit) {
  return row<CombineOp>(x.getType(), kind, x, other,
                        limit > 0 ? real(limit) : nullptr);
}

Value Graph::gate(Value x, Value gates) {
  if (widthOf(gates) != widthOf(x))
    gates = row<RepeatOp>(x.getType(), gates);
  return combine(Combiner::Sigmoid, gates, x);
}
