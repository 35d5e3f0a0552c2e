//===- Schedulable.cpp - What the scheduling passes take for granted ------===//

#include "qfuse/Transforms/Schedule/Schedulable.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace qfuse;

bool qfuse::isFree(Operation *op) {
  if (auto fill = dyn_cast<linalg::FillOp>(op))
    return matchPattern(fill.value(), m_Constant());
  if (isa<WeightOp, ReadOp, OpenOp, arith::ConstantOp, tensor::EmptyOp>(op))
    return true;
  // Of `tensor.from_elements`, only the shape of a reshape is left.
  bool isShape = isa<tensor::FromElementsOp>(op) &&
                 llvm::all_of(op->getUses(), [](OpOperand &use) {
                   return isa<tensor::ReshapeOp>(use.getOwner()) &&
                          use.getOperandNumber() == 1;
                 });
  return isShape || (op->getNumResults() == 1 && op->getNumRegions() == 0 &&
                     isMemoryEffectFree(op) &&
                     op->getResult(0).getType().isIntOrIndexOrFloat());
}

DispatchOp qfuse::findNextDispatch(Operation *op) {
  do
    op = op->getNextNode();
  while (op && !isa<DispatchOp>(op));
  return cast_if_present<DispatchOp>(op);
}

static InFlightDiagnostic refuse(Operation *op) {
  return emitError(op->getLoc()) << "'" << op->getName() << "' ";
}

/// Whether a task can read the value's elements.
static bool hasElements(Value value) {
  Operation *owner = findOwner(value).getDefiningOp();
  return !cast<RankedTensorType>(value.getType()).getEncoding() &&
         !isa_and_present<WeightOp, tensor::EmptyOp, linalg::FillOp>(owner);
}

static LogicalResult checkTensor(Operation *op, Value value) {
  auto type = dyn_cast<TensorType>(value.getType());
  if (!type || isStoredValue(value) || isa<PackActivationsOp>(op))
    return success();
  if (!RowShape::of(type))
    return refuse(op) << "gives " << type
                      << ", but a tensor must not be empty, and may be dynamic "
                         "only in its rows, which only axes of 1 precede";
  Type element = type.getElementType();
  if (!element.isIndex() && !getApiType(element) &&
      (!element.isSignlessInteger() || element.getIntOrFloatBitWidth() >= 8))
    return refuse(op) << "gives elements of " << element
                      << ", which qfuse does not compute with";
  // A stated shape does not promise that a fraction of its rows is whole.
  std::optional<RowCount> rows = RowCount::of(value);
  if (!rows ||
      (rows->per != 1 && statesShapes(op->getParentOfType<func::FuncOp>())))
    return refuse(op) << "gives a number of rows that is no fixed multiple of "
                         "those of the function's arguments";
  return success();
}

/// The batch describes the rows of the function's arguments, and no others.
static LogicalResult checkRowsOfBatch(Operation *op,
                                      std::optional<RowCount> rows) {
  std::optional<RowCount> all =
      RowCount::ofArguments(op->getParentOfType<func::FuncOp>().front());
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BatchType>) &&
      (!all || rows != all))
    return op->emitOpError("expected a row for each token of its batch");
  return success();
}

static LogicalResult checkOperands(Dispatchable op) {
  auto formula = dyn_cast<linalg::GenericOp>(*op);
  std::optional<RowCount> rows = isa<TakeRowsOp>(op)
                                     ? RowCount::of(op->getOperand(0))
                                     : RowCount::ofWork(op);
  if (failed(checkRowsOfBatch(op, rows)))
    return failure();
  // The runtime sees to it that there is at least one.
  auto attention = dyn_cast<AttentionOp>(*op);
  if (attention && attention.getSequences() &&
      !(isa<BlockArgument>(attention.getSequences()) &&
        statesShapes(op->getParentOfType<func::FuncOp>())))
    return refuse(op)
           << "expected its sequences to be a size that the function takes";
  for (Value input : getInputs(op)) {
    if (!isa<RankedTensorType>(input.getType()) || isStoredValue(input) ||
        findOwner(input).getDefiningOp<PackActivationsOp>())
      continue;
    bool isStart = formula && !llvm::is_contained(formula.getInputs(), input) &&
                   llvm::is_contained(formula.getOutputs(), input);
    if (!isStart && !hasElements(input))
      return refuse(op) << "reads a tensor that has no elements to read";
    std::optional<RowShape> shape = RowShape::of(input);
    bool isByRows = !formula || (findRowLoop(formula) &&
                                 op.getAccess(input) != Access::Whole);
    if (attention && input == attention.getBias())
      continue;
    if (isByRows && (formula || (shape && shape->isDynamic())) &&
        RowCount::of(input) != rows)
      return refuse(op) << "expected operands with as many rows as its result";
  }
  return success();
}

static LogicalResult checkWeights(Operation *op) {
  if (auto matmul = dyn_cast<MatmulOp>(op))
    if (!findOwner(matmul.getInput()).getDefiningOp<PackActivationsOp>() ||
        !isStoredValue(matmul.getWeight()) || matmul.getBias())
      return op->emitOpError("is not laid out; run --qfuse-layout");
  if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
    if (!llvm::all_of(grouped.getStacks(), isStoredValue))
      return op->emitOpError("expected stacks of the weights file");
  if (auto weight = dyn_cast<WeightOp>(op); weight && weight.getMember())
    return op->emitOpError("cannot pick a member in a forward function");
  auto embed = dyn_cast<EmbedOp>(op);
  if (!embed)
    return success();
  if (Sides sides = getScheme(embed.getWeight().getType()).sides;
      sides.order || sides.gains)
    return emitError(op->getLoc())
           << "tokens cannot be looked up in a weight with an order or "
              "gains\nnote: --layers-only compiles the layers";
  if (!isStoredValue(embed.getWeight()) || embed.getType().hasStaticShape())
    return op->emitOpError("expected dynamic rows, and a stored table");
  return success();
}

/// A callee is planned for one chunk, whoever calls it.
static LogicalResult checkCall(func::CallOp call, SymbolTable &symbols) {
  auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
  if (!isForwardFunction(callee) || !callee.getBody().hasOneBlock())
    return call.emitOpError("must be inlined; run --qfuse-fuse");
  if (statesShapes(callee) || statesShapes(call->getParentOp()))
    return call.emitOpError(
        "must be inlined, since a function states its shapes");
  std::optional<RowCount> rows;
  for (auto [operand, argument] :
       llvm::zip(call.getOperands(), callee.getArguments())) {
    auto cache = dyn_cast<CacheType>(operand.getType());
    bool isStored = isStoredValue(operand),
         isTensor = !isStored && isa<TensorType>(operand.getType());
    std::optional<RowCount> own =
        isTensor ? RowCount::of(operand) : std::nullopt;
    if (isStored != isStoredValue(argument) || (cache && cache.getLocal()) ||
        (isTensor &&
         (!own || !hasElements(operand) ||
          (own->origin && (own->times > own->per || (rows && rows != own))))))
      return call.emitOpError()
             << "expected stored operands just for stored arguments, and "
                "equally "
                "many rows of the others, no more than its caller's";
    if (own && own->origin)
      rows = own;
  }
  for (Value result : callee.front().getTerminator()->getOperands()) {
    std::optional<RowCount> own = RowCount::of(result);
    if (!own || (own->origin && own != RowCount::ofArguments(callee.front())))
      return call.emitOpError(
          "expected tensors back, with the rows that it passes");
  }
  return checkRowsOfBatch(call, rows);
}

static LogicalResult checkOp(Operation *op, SymbolTable &symbols) {
  if (isa<DispatchOp, YieldOp>(op))
    return success();
  if (isa<func::ReturnOp>(op)) {
    for (Value result : op->getOperands())
      if (!RowCount::of(result) || !hasElements(result))
        return refuse(op) << "expected computed tensors";
    return success();
  }
  auto work = dyn_cast<Dispatchable>(op);
  auto call = dyn_cast<func::CallOp>(op);
  if (!work && !call && !isView(op) && !isFree(op)) {
    if (op->getNumResults() == 1 && failed(checkTensor(op, op->getResult(0))))
      return failure();
    if (isa<tensor::ExtractSliceOp, tensor::PadOp, tensor::ConcatOp>(op))
      return refuse(op) << "must be at fixed places, and keep all dynamic rows";
    if (isa<linalg::LinalgOp>(op) || OpTrait::hasElementwiseMappableTraits(op))
      return refuse(op) << "is no formula yet; run --qfuse-generalize";
    return refuse(op) << "is not supported: a graph may hold linalg, arith, "
                         "math and quant, and tensor's reshapes, slices, "
                         "concatenations and paddings";
  }
  if (isa<linalg::GenericOp>(op) &&
      (op->getNumResults() == 0 || !work.canSplit(Split::Rows)) &&
      llvm::all_of(op->getResults(),
                   [](Value result) { return RowShape::of(result); }))
    return refuse(op) << "must write tensors, each element once, and all of "
                         "them in the same loops";
  if (!isa<tensor::EmptyOp>(op))
    for (Value result : op->getResults())
      if (failed(checkTensor(op, result)))
        return failure();
  if (call)
    return checkCall(call, symbols);
  return success(succeeded(checkWeights(op)) &&
                 (!work || succeeded(checkOperands(work))));
}

/// The runtime sizes its buffers by the ports.
static LogicalResult checkRowsOfPorts(EntryOp entry, func::FuncOp function) {
  Block &body = function.front();
  SmallVector<Port> inputs = entry.getInputs();
  auto getPort = [&](Value value) -> std::optional<Port> {
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || argument.getOwner() != &body || inputs.empty())
      return std::nullopt;
    return inputs[argument.getArgNumber()];
  };
  std::optional<RowCount> all = RowCount::ofArguments(body);
  WalkResult result = function.walk([&](Operation *op) -> WalkResult {
    auto take = dyn_cast<TakeRowsOp>(op);
    if (take && getPort(take.getCount()) != Port::Wanted)
      return take.emitOpError("expected to take the wanted rows");
    auto embed = dyn_cast<EmbedOp>(op);
    if (embed && entry.getLanguage() &&
        getPort(embed.getTokens()) == Port::Tokens &&
        embed.getWeight().getType().getDimSize(0) <
            entry.getLanguage().getVocabulary())
      return embed.emitOpError(
          "expected a row for each token of the vocabulary");
    auto empty = dyn_cast<tensor::EmptyOp>(op);
    std::optional<RowCount> rows = empty ? RowCount::of(empty) : std::nullopt;
    if (rows && rows->origin && rows->origin.getType().isIndex() &&
        getPort(rows->origin) != Port::Wanted && !statesShapes(function))
      return empty.emitOpError(
          "expected the rows of a tensor, or the wanted ones");
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();
  for (auto [port, output] :
       llvm::zip(entry.getOutputs(), body.getTerminator()->getOperands())) {
    RowCount rows = *RowCount::of(output);
    int64_t merge = entry.getTower() ? entry.getTower().getMerge() : 1;
    if (port == Port::Logits
            ? getPort(rows.origin) != Port::Wanted || rows.times != rows.per
            : !all || rows != all->scale(1, merge * merge))
      return entry.emitOpError()
             << "expected a row of '" << stringifyPort(port) << "' for each "
             << (port == Port::Logits ? "wanted " : "") << "token";
  }
  return success();
}

LogicalResult qfuse::checkSchedulable(ModuleOp module) {
  SymbolTable symbols(module);
  llvm::DenseMap<Attribute, EntryOp> entries;
  for (EntryOp entry : module.getOps<EntryOp>()) {
    entries[entry.getFunctionAttr()] = entry;
    for (Attribute variant :
         entry.getVariants().value_or(ArrayAttr::get(module.getContext(), {})))
      entries[variant] = entry;
  }
  for (func::FuncOp function : getForwardFunctions(module)) {
    if (!function.getBody().hasOneBlock())
      return emitError(function.getLoc())
             << "'" << function.getName()
             << "' must be one block, with no branch";
    EntryOp entry = entries.lookup(SymbolRefAttr::get(function));
    WalkResult result = function.getBody().walk<WalkOrder::PreOrder>(
        [&](Operation *op) -> WalkResult {
          if (!entry && isa<TakeRowsOp>(op))
            return op->emitOpError("can be only in an entry's own function");
          if (failed(checkOp(op, symbols)))
            return WalkResult::interrupt();
          return isa<DispatchOp>(op) ? WalkResult::advance()
                                     : WalkResult::skip();
        });
    if (result.wasInterrupted() ||
        (entry && failed(checkRowsOfPorts(entry, function))))
      return failure();
  }
  return success();
}
