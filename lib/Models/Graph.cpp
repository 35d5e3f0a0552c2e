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
      stacks[{names.prefix, names.suffix}].push_back(param);
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

void Graph::start(StringRef name, int64_t embeddingSize,
                  int64_t deepstackCount) {
  entry = startFunction(name, {});
  width = embeddingSize;
  deepstack = deepstackCount;
}

Value Graph::input(Port port) {
  if (!llvm::is_contained(inputs, port)) {
    inputs.push_back(port);
    entry.front().addArgument(
        EntryOp::getPortType(getContext(), port, width, deepstack), getLoc());
  }
  return entry.getArgument(llvm::find(inputs, port) - inputs.begin());
}

void Graph::finish(ValueRange results, ArrayRef<Port> outputs,
                   Attribute model) {
  finishFunction(entry, results);
  setInsertionPoint(entry);
  EntryOp::create(*this, entry.getName(), ArrayRef(inputs), outputs, model);
}

func::FuncOp Graph::startFunction(StringRef name, TypeRange arguments) {
  auto function =
      func::FuncOp::create(getLoc(), name, getFunctionType(arguments, {}));
  function.setPrivate();
  symbols.insert(function, entry ? entry->getIterator() : Block::iterator());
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
  auto array = ArrayOp::create(detached, getLoc(), spelling.apply(tensor),
                               type.getNumElements(), isLessOne,
                               /*offset=*/nullptr, /*values=*/nullptr);
  symbols.insert(array, getInsertionBlock()->getParentOp()->getIterator());
  return ReadOp::create(*this, type, array.getSymName());
}

Value Graph::state(const std::string &name, Type type) {
  OpBuilder detached(getContext());
  auto state = StateOp::create(detached, getLoc(), spelling.apply(name), type,
                               /*offset=*/nullptr);
  symbols.insert(state, getInsertionBlock()->getParentOp()->getIterator());
  return OpenOp::create(*this, type, state.getSymName());
}

Value Graph::linear(ParamOp layer, Value x) {
  auto function = symbols.lookup<func::FuncOp>(layer.getNames().str());
  return func::CallOp::create(*this, function, x).getResult(0);
}

Value Graph::groupedLinear(const std::string &anyExpert, Value x,
                           Value experts) {
  NameTemplate name = NameTemplate::ofExpert(spelling.apply(anyExpert));
  ArrayRef<ParamOp> found = stacks[{name.prefix, name.suffix}];
  auto weights =
      llvm::map_to_vector(found, [&](ParamOp stack) { return weight(stack); });
  auto op = GroupedMatmulOp::create(
      *this,
      rowsOf(widthOf(experts) * ParamOp(found.front()).getType().getDimSize(0)),
      x, experts, ValueRange(), getArrayAttr({}));
  for (auto [whole, stack] : llvm::zip(weights, found))
    op.addStack(whole, stack);
  return op;
}

//===----------------------------------------------------------------------===//
// Row ops
//===----------------------------------------------------------------------===//

RankedTensorType Graph::rowsOf(int64_t count, Type element) {
  return RankedTensorType::get({kAny, count}, element ? element : getF32Type());
}

Value Graph::rotation(ArrayRef<double> frequencies, ArrayRef<int32_t> axes,
                      double scale, std::optional<double> stretch,
                      int64_t limit) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&entry.front());
  Value coordinates = input(Port::Coordinates);
  Value extent = stretch ? input(Port::Extent) : nullptr;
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

Value Graph::rotate(Value x, Value rotation, int64_t headSize,
                    bool isInterleaved) {
  return row<RotateOp>(x.getType(), x, rotation, headSize, isInterleaved);
}

Value Graph::columns(Value x, int64_t first, int64_t count, int64_t period) {
  period = period ? period : widthOf(x);
  return row<ColumnsOp>(rowsOf(widthOf(x) / period * count), x, first, count,
                        period);
}

Value Graph::activate(Activation kind, Value x) {
  return row<ActivateOp>(x.getType(), kind, x);
}

Value Graph::gate(Activation kind, Value gates, Value values, double limit) {
  return row<GateOp>(gates.getType(), kind, gates, values,
                     limit > 0 ? real(limit) : nullptr);
}

Value Graph::gatePieces(Value x, Value gates) {
  if (widthOf(gates) != widthOf(x))
    gates = row<RepeatOp>(x.getType(), gates);
  return gate(Activation::Sigmoid, gates, x);
}

Value Graph::attend(Value queries, Value keys, Value values, int64_t headSize,
                    const std::string &name, std::optional<int64_t> window) {
  auto type =
      getType<CacheType>(widthOf(keys) / headSize, headSize, name.empty(),
                         window.value_or(0), /*bits=*/16, /*latent=*/0);
  Value earlier = name.empty() ? nullptr : state(name, type);
  Value batch = name.empty() ? nullptr : input(Port::Batch);
  Value cache = WriteCacheOp::create(*this, type, keys, values, earlier, batch);
  return AttentionOp::create(*this, queries, cache, batch, nullptr, nullptr,
                             nullptr);
}

Value Graph::takeWanted(Value x) {
  Value batch = input(Port::Batch);
  return TakeRowsOp::create(*this, x, input(Port::Wanted), batch);
}
