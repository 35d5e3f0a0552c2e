//===- PartScheduler.cpp - A part's buffers and calls ---------------------===//

#include "qfuse/Transforms/Schedule/PartScheduler.h"

#include "qfuse/ABI/Abi.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace qfuse;

/// In the workspace, a row has room for a whole last step, and an odd number
/// of cache lines keeps a tile's rows in different cache sets.
static int64_t strideOf(Value tensor, bool isPadded = true) {
  auto type = cast<ShapedType>(tensor.getType());
  if (type.getRank() == 1)
    return type.getElementTypeBitWidth() / 8;
  int64_t width = widthOf(tensor);
  if (!isPadded)
    return 4 * width;
  return (ceilDiv(4 * (width + kStepSize), kCacheLineBytes) | 1) *
         kCacheLineBytes;
}

Value PartScheduler::addArgument(Type type) {
  return result.function.front().addArgument(type, b.getLoc());
}

void PartScheduler::addArguments(func::FuncOp part) {
  Type bytes = b.getBytesType(), index = b.getIndexType();
  pool = addArgument(b.getType<PoolType>());
  for (Value *memory : {&weights, &cache, &state, &workspace})
    *memory = addArgument(bytes);
  for (Value argument : part.getArguments()) {
    auto tensor = dyn_cast<RankedTensorType>(argument.getType());
    if (!tensor)
      values[argument] = addArgument(argument.getType());
    else if (tensor.getRank() > 2)
      values[argument] = addArgument(
          MemRefType::get(tensor.getShape(), tensor.getElementType()));
    else
      places[argument] = {addArgument(bytes), addArgument(index),
                          strideOf(argument, !isEntry)};
  }
  output = addArgument(bytes);
  if (isEntry) {
    hidden = addArgument(bytes);
    hiddenStride = addArgument(index);
  }
  chunks = root.isTower ? b.ceilDiv(places[part.getArgument(0)].rows,
                                    runtime::kChunkRows)
                        : b.index(1);
}

Value PartScheduler::viewRow(const Place &place, Value row, int64_t width) {
  return b.view(place.bytes, b.mul(row, place.stride), width, b.getF32Type());
}

/// With their padding.
Value PartScheduler::viewRows(const Place &place) {
  constexpr int64_t kAny = ShapedType::kDynamic;
  return b.view(place.bytes, b.index(0), {kAny, kAny}, b.getF32Type(),
                {place.rows, b.index(place.stride / 4)});
}

/// Null unless a placed parameter or array is read.
Value PartScheduler::locateWeights(Value read) {
  std::optional<uint64_t> offset;
  if (auto weight = read.getDefiningOp<WeightOp>();
      weight && !weight.getMember())
    offset = symbols.lookup<ParamOp>(weight.getParam()).getOffset();
  if (auto array = read.getDefiningOp<ReadOp>())
    offset = symbols.lookup<ArrayOp>(array.getArray()).getOffset();
  if (!offset)
    return nullptr;
  return b.viewBytes(weights, passOffset(int64_t(*offset)));
}

Value PartScheduler::passOffset(int64_t offset) {
  if (isEntry)
    return b.index(offset);
  result.offsets.push_back(offset);
  return addArgument(b.getIndexType());
}

Value PartScheduler::takeWorkspace(Value owner, int64_t bytes) {
  int64_t offset = owned[owner].emplace_back(arena.take(bytes));
  return b.viewBytes(workspace, b.mul(chunks, offset));
}

/// For the length of one phase: nothing else may be taken meanwhile.
Value PartScheduler::borrowWorkspace(int64_t bytes) {
  int64_t offset = arena.take(bytes);
  arena.release(offset);
  return b.viewBytes(workspace, b.mul(chunks, offset));
}

Value PartScheduler::takeState(int64_t bytes) {
  int64_t end = result.stateBytes + roundUp(bytes, kCacheLineBytes);
  return b.viewBytes(state, b.index(std::exchange(result.stateBytes, end)));
}

Value PartScheduler::takeCache(int64_t bytes) {
  return b.viewBytes(cache, b.index(std::exchange(result.cacheBytes,
                                                  result.cacheBytes + bytes)));
}

void PartScheduler::allocate(Operation *op) {
  Value value = op->getResult(0), rows = places.lookup(op->getOperand(0)).rows;
  if (mlir::isa<MergeOp>(op))
    rows = b.div(rows, widthOf(value) / widthOf(op->getOperand(0)));
  if (!mlir::isa<PackActivationsOp>(op)) {
    int64_t stride = strideOf(value, value != returned || !isEntry);
    places[value] = {value == returned
                         ? output
                         : takeWorkspace(value, runtime::kChunkRows * stride),
                     rows, stride};
    return;
  }
  places[value].rows = rows;
  for (Operation *user : value.getUsers()) {
    KernelOp kernel = getKernel(cast<MatmulOp>(user).getWeight());
    if (findPacking(value, kernel))
      continue;
    KernelPlan plan = getPlan(kernel);
    int64_t slots = runtime::kChunkRows + kMaxTileRows; // Whatever its tiles.
    packings[value].push_back(
        {kernel, takeWorkspace(value, slots * plan.packedRowBytes())});
  }
}

LogicalResult PartScheduler::call(func::CallOp op) {
  FailureOr<ScheduledPart> callee =
      PartScheduler(symbols, root, isa)
          .run(symbols.lookup<func::FuncOp>(op.getCallee()));
  if (failed(callee))
    return failure();
  ScheduledPart part = callee.value_or(ScheduledPart());
  needScratch(part.scratchBytes);

  IndexBuilder::Values operands = {pool, weights, takeCache(part.cacheBytes),
                                   takeState(part.stateBytes),
                                   borrowWorkspace(part.workspaceBytes)};
  for (Value operand : op.getOperands()) {
    Place place = places.lookup(operand);
    if (mlir::isa<BlockArgument>(operand) && !place.bytes)
      operands.push_back(values[operand]);
    else if (place.stride == strideOf(operand))
      operands.append({place.bytes, place.rows});
    else
      return op.emitOpError("can pass on only rows that were computed");
  }
  operands.push_back(places[op.getResult(0)].bytes);
  for (int64_t offset : part.offsets)
    operands.push_back(passOffset(offset));
  func::CallOp::create(b, part.function, operands);
  return success();
}

/// What IR from a file may get wrong.
LogicalResult PartScheduler::check(Operation *op) {
  if (!places.contains(op->getOperand(0)))
    return op->emitOpError("must take the rows of tokens first");
  if (!isEntry && mlir::isa<TailOp, MergeOp>(op))
    return op->emitOpError("can change the number of rows only in an entry");
  auto attention = dyn_cast<AttentionOp>(op);
  if (root.isTower &&
      (mlir::isa<ConvolveOp, DeltaRuleOp, GroupedMatmulOp>(op) ||
       (attention && attention.getVisible())))
    return op->emitOpError("cannot be part of a tower");
  if (auto embed = dyn_cast<EmbedOp>(op))
    if (Sides sides = getScheme(embed.getWeight().getType()).sides;
        sides.order || sides.gains)
      return emitError(op->getLoc())
             << "tokens cannot be looked up in a weight with an order or "
                "gains\nnote: --layers-only compiles the layers";
  return success();
}

LogicalResult PartScheduler::schedule(const Phase &phase) {
  Operation *first = phase.ops.front();
  if (auto tail = dyn_cast<TailOp>(first)) {
    if (failed(check(tail)))
      return failure();
    Place input = places[tail.getInput()];
    Value count = values[tail.getCount()];
    Value start = b.mul(b.sub(input.rows, count), input.stride);
    places[tail] = {b.viewBytes(input.bytes, start), count, input.stride};
    return success();
  }
  for (Operation *op : phase.ops) {
    if (failed(check(op)))
      return failure();
    auto attention = dyn_cast<AttentionOp>(op);
    if (attention && phase.kind == Phase::Rows)
      allocateCache(attention);
    else
      allocate(op);
  }

  Value rows = places[mlir::isa<MergeOp>(first) ? first->getResult(0)
                                                : first->getOperand(0)]
                   .rows;
  if (phase.kind == Phase::Rows)
    runRows(phase.ops, rows);
  else if (phase.kind == Phase::Panels)
    runPanels(phase.ops, rows);
  else if (auto callee = dyn_cast<func::CallOp>(first))
    return call(callee);
  else
    llvm::TypeSwitch<Operation *>(first)
        .Case<AttentionOp, ConvolveOp, DeltaRuleOp, GroupedMatmulOp>(
            [&](auto op) { runAlone(op); });
  return success();
}

void PartScheduler::copyRows(Value from, Value to, int64_t stride) {
  int64_t width = widthOf(from);
  Place target = {to, places[from].rows, stride};
  forEachRow(b, target.rows, [&](Value row) {
    copyRow(viewRow(places[from], row, width), viewRow(target, row, width));
  });
}

void PartScheduler::storeResults(ValueRange results) {
  if (!isEntry || root.hasOutput) {
    if (!returned)
      copyRows(results.front(), output, strideOf(results.front(), !isEntry));
    results = results.drop_front();
  }
  // A tower's lie side by side, as a forward pass takes them.
  for (auto [index, rows] : llvm::enumerate(results))
    b.when(b.less(b.index(0), hiddenStride), [&] {
      copyRows(rows, b.viewBytes(hidden, b.mul(hiddenStride, int64_t(index))),
               strideOf(rows, false) * (root.isTower ? root.states : 1));
    });
}

FailureOr<ScheduledPart> PartScheduler::run(func::FuncOp part) {
  isEntry = part == root.function;
  size_t count = isEntry ? root.hasOutput + root.states : 1;
  if (!isPart(part) || !part.getBody().hasOneBlock() ||
      part.getNumArguments() == 0 || part.getNumResults() != count ||
      count == 0)
    return part.emitOpError("must be a qfuse.part of one block, with ")
           << count << " results";
  FailureOr<std::vector<Phase>> phases = findPhases(part.front());
  if (failed(phases))
    return failure();

  func::FuncOp function = result.function = func::FuncOp::create(
      b, (part.getName() + "." + isa.name).str(), b.getFunctionType({}, {}));
  symbols.insert(function);
  b.enter(function.addEntryBlock());
  addArguments(part);
  // The caller's logits have no padding, which only a matmul can do without.
  ValueRange results = part.front().getTerminator()->getOperands();
  Operation *producer = results.front().getDefiningOp();
  if (isEntry ? root.hasOutput && isa_and_present<MatmulOp>(producer) &&
                    results.front().hasOneUse()
              : producer && !mlir::isa<TailOp>(producer))
    returned = results.front();

  for (Operation &op : part.front()) {
    if (!mlir::isa<WeightOp, ReadOp>(op))
      continue;
    Value weights = locateWeights(op.getResult(0));
    if (!weights)
      return op.emitOpError("has no offset; run --qfuse-layout");
    CheckWeightsOp::create(b, pool, weights);
    values[op.getResult(0)] = weights;
  }
  for (const Phase &phase : phases.value_or(std::vector<Phase>())) {
    if (failed(schedule(phase)))
      return failure();
    for (Value value : phase.dying)
      for (int64_t offset : owned.lookup(value))
        arena.release(offset);
  }
  storeResults(results);
  func::ReturnOp::create(b);

  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
  getDialect(part).getIsaAttrHelper().setAttr(function,
                                              b.getStringAttr(isa.name));
  if (!isEntry) {
    function.setPrivate();
    function.setNoInline(true);
  }
  result.workspaceBytes = arena.peakBytes;
  return result;
}
