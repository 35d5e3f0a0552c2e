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

EntryOp Graph::finish(ValueRange results, ArrayRef<Port> outputs,
                      Attribute model) {
  finishFunction(entry, results);
  setInsertionPoint(entry);
  auto op =
      EntryOp::create(*this, entry.getName(), ArrayRef(inputs), outputs, model);
  op.setPositionTable(hasPositionTable);
  op.setLongFrom(longFrom);
  return op;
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
  block.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands()) {
      if (function.getBody().isAncestor(use.get().getParentRegion()))
        continue;
      if (!llvm::is_contained(operands, use.get())) {
        operands.push_back(use.get());
        block.addArgument(use.get().getType(), getLoc());
      }
      use.set(block.getArgument(llvm::find(operands, use.get()) -
                                operands.begin()));
    }
  });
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
  if (auto known = symbols.lookup<StateOp>(spelling.apply(name)))
    return OpenOp::create(*this, known.getType(), known.getSymName());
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

// Every row chooses all members, in their order.
Value Graph::headLinear(const std::string &stack, Value x, int64_t heads) {
  Formula formula(*this, x, {heads});
  Value ranks = formula.give(
      -formula.getIndex(formula.getLoops<2>()[1]).to(getF32Type()));
  return groupedLinear(stack + "[0]", x,
                       row<TopKOp>(rowsOf(heads, getI32Type()), ranks));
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

Value Graph::scale(Value x, double factor) {
  return factor == 1
             ? x
             : map(x, [&](ArrayRef<Scalar> own) { return own[0] * factor; });
}

Value Graph::scale(Value x, Value factors) {
  Formula formula(*this, x, {widthOf(x)});
  auto [m, column] = formula.getLoops<2>();
  Scalar factor = cast<ShapedType>(factors.getType()).getRank() == 1
                      ? formula.extract(factors, {0})
                      : formula.extract(factors, {formula.getIndex(m), 0});
  return formula.give(formula.read(x, {m, column}) * factor);
}

Value Graph::normalize(Value x, int64_t size, double epsilon) {
  Value ones = arith::ConstantOp::create(
      *this,
      DenseElementsAttr::get(RankedTensorType::get(size, getF32Type()), 1.0F));
  return row<RmsNormOp>(x.getType(), x, ones, real(epsilon));
}

Value Graph::join(Value left, Value right, int64_t pieces) {
  SmallVector<ReassociationIndices> axes = {{0}, {1, 2}};
  auto cut = [&](Value x) -> Value {
    return tensor::ExpandShapeOp::create(
        *this,
        RankedTensorType::get({kAny, pieces, widthOf(x) / pieces},
                              getF32Type()),
        x, axes);
  };
  Value both = tensor::ConcatOp::create(*this, /*dim=*/2,
                                        ValueRange{cut(left), cut(right)});
  return tensor::CollapseShapeOp::create(*this, both, axes);
}

Value Graph::transpose(Value x, int64_t height, int64_t width, int64_t run) {
  Formula formula(*this, x,
                  {widthOf(x) / (height * width * run), width, height, run});
  auto [m, matrix, across, down, column] = formula.getLoops<5>();
  return formula.give(formula.read(x, {m, matrix, down, across, column}));
}

Value Graph::mapPositions(function_ref<Scalar(Scalar)> element) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&entry.front());
  Value coordinates = input(Port::Coordinates);
  Formula formula(*this, coordinates, {1});
  return formula.give(element(formula.extract(
      coordinates, {formula.getIndex(formula.getLoops<1>()[0]), 0})));
}

Value Graph::convolve(Value x, const std::string &tensor, int64_t taps) {
  Value batch = input(Port::Batch), kernel = array(tensor, {widthOf(x), taps});
  Value inputs = state(StringRef(tensor).rsplit('.').first.str() + ".inputs",
                       getType<RecurrentType>(widthOf(x) * (taps - 1)));
  return ConvolveOp::create(*this, x, kernel, inputs, batch);
}

Value Graph::attend(Value queries, Value keys, Value values, int64_t headSize,
                    const std::string &name, std::optional<int64_t> window,
                    const Scoring &scoring) {
  auto type = getType<CacheType>(keys ? widthOf(keys) / headSize : 1, headSize,
                                 name.empty(), window.value_or(0), /*bits=*/16,
                                 scoring.latent);
  Value cache = name.empty() ? nullptr : state(name, type);
  Value batch = name.empty() ? nullptr : input(Port::Batch);
  if (keys)
    cache = WriteCacheOp::create(*this, type, keys, values, cache, batch);
  return AttentionOp::create(
      *this, queries, cache, batch, scoring.sinks, scoring.ahead,
      scoring.scale ? getF64FloatAttr(*scoring.scale) : nullptr);
}

Value Graph::takeWanted(Value x) {
  Value batch = input(Port::Batch);
  return TakeRowsOp::create(*this, x, input(Port::Wanted), batch);
}
