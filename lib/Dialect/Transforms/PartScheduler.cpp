//===- PartScheduler.cpp - A part's buffers and calls ---------------------===//

#include "qfuse/Dialect/Transforms/PartScheduler.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qfuse/Dialect/IR/CacheLayout.h"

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
  for (Value *memory : {&weights, &cache, &workspace})
    *memory = addArgument(bytes);
  for (Value argument : part.getArguments()) {
    if (argument.getType().isIndex())
      values[argument] = addArgument(index);
    else
      places[argument] = {addArgument(bytes), addArgument(index),
                          strideOf(argument, !isEntry)};
  }
  output = addArgument(bytes);
  if (isEntry) {
    hidden = addArgument(bytes);
    hiddenStride = addArgument(index);
  }
}

Value PartScheduler::viewBytes(Value bytes, Value offset) {
  Value rest = b.sub(memref::DimOp::create(b, bytes, b.index(0)), offset);
  return memref::ViewOp::create(b, b.getBytesType(), bytes, offset, rest);
}

Value PartScheduler::viewRow(const Place &place, Value row, int64_t width) {
  return memref::ViewOp::create(b, MemRefType::get(width, b.getF32Type()),
                                place.bytes, b.mul(row, place.stride),
                                ValueRange());
}

/// With their padding.
Value PartScheduler::viewRows(const Place &place) {
  constexpr int64_t kAny = ShapedType::kDynamic;
  return memref::ViewOp::create(
      b, MemRefType::get({kAny, kAny}, b.getF32Type()), place.bytes, b.index(0),
      ValueRange{place.rows, b.index(place.stride / 4)});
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
  return viewBytes(weights, passOffset(int64_t(*offset)));
}

Value PartScheduler::passOffset(int64_t offset) {
  if (isEntry)
    return b.index(offset);
  result.offsets.push_back(offset);
  return addArgument(b.getIndexType());
}

Value PartScheduler::takeWorkspace(Value owner, int64_t bytes) {
  int64_t offset = owned[owner].emplace_back(arena.take(bytes));
  return viewBytes(workspace, b.index(offset));
}

Value PartScheduler::takeCache(int64_t bytes) {
  return viewBytes(cache, b.index(std::exchange(result.cacheBytes,
                                                result.cacheBytes + bytes)));
}

void PartScheduler::allocate(Operation *op) {
  Value value = op->getResult(0), rows = places.lookup(op->getOperand(0)).rows;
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
    int64_t slots = roundUp(runtime::kChunkRows, plan.tiles().back().rows);
    packings[value].push_back(
        {kernel, takeWorkspace(value, slots * plan.packedRowBytes())});
  }
}

LogicalResult PartScheduler::call(func::CallOp op) {
  FailureOr<ScheduledPart> callee =
      PartScheduler(symbols, forward, isa, blockBytes)
          .run(symbols.lookup<func::FuncOp>(op.getCallee()));
  if (failed(callee))
    return failure();
  ScheduledPart part = callee.value_or(ScheduledPart());
  int64_t lent = arena.take(part.workspaceBytes);
  arena.release(lent);
  result.scratchBytes = std::max(result.scratchBytes, part.scratchBytes);

  IndexBuilder::Values operands = {pool, weights, takeCache(part.cacheBytes),
                                   viewBytes(workspace, b.index(lent))};
  for (Value operand : op.getOperands()) {
    Place place = places.lookup(operand);
    if (operand.getType().isIndex())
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

LogicalResult PartScheduler::schedule(const Phase &phase) {
  Operation *first = phase.ops.front();
  Place input = places.lookup(first->getOperand(0));
  if (auto tail = dyn_cast<TailOp>(first)) {
    Value count = values[tail.getCount()];
    Value start = b.mul(b.sub(input.rows, count), input.stride);
    places[tail] = {viewBytes(input.bytes, start), count, input.stride};
    return success();
  }
  for (Operation *op : phase.ops) {
    if (auto embed = dyn_cast<EmbedOp>(op))
      if (Sides sides = getScheme(embed.getWeight().getType()).sides;
          sides.order || sides.gains)
        return emitError(op->getLoc())
               << "tokens cannot be looked up in a weight with an order or "
                  "gains\nnote: --layers-only compiles the layers";
    auto attention = dyn_cast<AttentionOp>(op);
    if (attention && phase.kind == Phase::Rows)
      values[attention] = takeCache(cacheBytesOf(attention));
    else
      allocate(op);
  }

  if (phase.kind == Phase::Rows)
    runRows(phase.ops, input.rows);
  else if (phase.kind == Phase::Panels)
    runPanels(phase.ops, input.rows);
  else if (phase.kind == Phase::Heads)
    attend(cast<AttentionOp>(first));
  else
    return call(cast<func::CallOp>(first));
  return success();
}

void PartScheduler::copyRows(Value from, Value to, Value rows) {
  int64_t width = widthOf(from);
  Place target = {to, rows, strideOf(from, !isEntry)};
  forEachRow(rows, [&](Value row) {
    copyRow(viewRow(places[from], row, width), viewRow(target, row, width));
  });
}

void PartScheduler::storeResults(ValueRange results) {
  if (!isEntry || forward.getLogits()) {
    if (!returned)
      copyRows(results.front(), output, places[results.front()].rows);
    results = results.drop_front();
  }
  for (auto [index, state] : llvm::enumerate(results))
    b.when(b.less(b.index(0), hiddenStride), [&] {
      copyRows(state, viewBytes(hidden, b.mul(hiddenStride, int64_t(index))),
               places[state].rows);
    });
}

FailureOr<ScheduledPart> PartScheduler::run(func::FuncOp part) {
  isEntry = part.getName() == forward.getFunction();
  size_t count = isEntry ? forward.getLogits() + forward.getHidden().size() : 1;
  if (!isPart(part) || !part.getBody().hasOneBlock() ||
      part.getNumResults() != count || count == 0)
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
  if (isEntry ? forward.getLogits() && isa_and_present<MatmulOp>(producer) &&
                    results.front().hasOneUse()
              : producer && !mlir::isa<TailOp>(producer))
    returned = results.front();

  for (Operation &op : part.front()) {
    if (!mlir::isa<WeightOp, ReadOp>(op))
      continue;
    Value weights = locateWeights(op.getResult(0));
    if (!weights)
      return op.emitOpError("has no offset; run --qfuse-layout");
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

int64_t qfuse::cacheBytesOf(AttentionOp op) {
  auto size = int64_t(op.getHeadSize());
  return widthOf(op.getKeys()) / size * CacheLayout{size}.pieceBytes();
}
