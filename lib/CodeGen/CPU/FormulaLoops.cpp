//===- FormulaLoops.cpp - The loop nest of a formula ----------------------===//
//
// The loops that write results go outside those that add up, and one of all is
// cut into vectors. Upstream's vectorizer would unroll each axis whole, and
// leave the order of sums to later patterns.
//
//===----------------------------------------------------------------------===//

#include "qfuse/CodeGen/CPU/ForwardKernels.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/RegionUtils.h"
#include "qfuse/Dialect/Formula.h"

using namespace mlir;
using namespace qfuse;
using Values = IndexBuilder::Values;

namespace {

/// How an operand's elements lie along a loop.
enum class Spacing : uint8_t { Same, Adjacent, Apart };

class FormulaNest {
public:
  FormulaNest(FloatBuilder &b, SliceOp slice);
  LogicalResult build();

private:
  Spacing getSpacing(OpOperand &operand, unsigned loop);
  Spacing getSpacing(Value index, unsigned loop);
  Spacing getSpacing(memref::LoadOp load, unsigned loop);
  std::optional<unsigned> chooseVectorLoop();
  void assignDepths();

  Value widen(Value vector, int64_t count);
  Value gather(Value memory, int64_t count,
               function_ref<Values(int64_t lane)> locate);
  Values locate(OpOperand &operand, int64_t lane);
  Value load(OpOperand &operand);
  Value load(memref::LoadOp op);
  Value loadWithin(Value memory, Values at);
  void store(Value vector, OpOperand &operand);
  Value buildIndex(unsigned loop);
  Value compute(Operation *op);
  void computeAt(size_t depth);

  void runLoop(unsigned loop, Values &carried, function_ref<void()> body);
  void buildParallel(size_t depth);
  void buildReductions(size_t depth, Values &totals);
  Value foldLanes(size_t depth, Value total);

  FloatBuilder &b;
  SliceOp slice;
  linalg::GenericOp op;
  /// Of each loop.
  SmallVector<int64_t> sizes;
  Values counters;
  /// The loops that are built, outermost first, and how many write results.
  SmallVector<unsigned> order;
  size_t parallelLoops = 0;
  std::optional<unsigned> vectorLoop;
  /// How many iterations of that loop the code in hand takes at once.
  int64_t lanes = 1;
  /// For each value of the body: within how many loops it is computed, and its
  /// vector, which has one lane if all iterations share the value.
  llvm::DenseMap<Value, size_t> depths;
  llvm::DenseMap<Value, Value> vectors;
  llvm::DenseMap<std::pair<Value, unsigned>, Spacing> spacings;
  Operation *unsupported = nullptr;
};

} // namespace

static Value buildOnVectors(FloatBuilder &b, Operation *op,
                            ArrayRef<Value> operands) {
  int64_t count = operands.empty() ? 1 : widthOf(operands.front());
  return buildFormulaOp(b, op, operands, [&](Type element) {
    return VectorType::get(count,
                           isHalfFloat(element) ? b.getF32Type() : element);
  });
}

//===----------------------------------------------------------------------===//
// Ordering the loops
//===----------------------------------------------------------------------===//

FormulaNest::FormulaNest(FloatBuilder &b, SliceOp slice)
    : b(b), slice(slice), op(cast<linalg::GenericOp>(slice.getBody()->front())),
      sizes(op.getStaticLoopRanges()), counters(sizes.size()) {
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    if (sizes[loop] == 1)
      counters[loop] = b.index(0);
  if (std::optional<unsigned> loop = findRowLoop(op);
      loop && slice.getSplit() == Split::Rows)
    counters[*loop] = slice.getIndex();
  vectorLoop = slice.getSplit() == Split::Panels && !counters[1]
                   ? 1
                   : chooseVectorLoop();

  AffineMap written = op.getIndexingMapsArray().back();
  for (bool isParallel : {true, false}) {
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      if (!counters[loop] && loop != vectorLoop &&
          written.isFunctionOfDim(loop) == isParallel)
        order.push_back(loop);
    if (vectorLoop && written.isFunctionOfDim(*vectorLoop) == isParallel)
      order.push_back(*vectorLoop);
    if (isParallel)
      parallelLoops = order.size();
  }
  assignDepths();
}

/// LLVM packs the elements of a vector that are narrower than bytes.
static bool hasWholeBytes(Value memory) {
  Type element = cast<MemRefType>(memory.getType()).getElementType();
  return element.isIndex() || element.getIntOrFloatBitWidth() >= 8;
}

Spacing FormulaNest::getSpacing(OpOperand &operand, unsigned loop) {
  AffineMap map = op.getMatchingIndexingMap(&operand);
  if (!map.isFunctionOfDim(loop))
    return Spacing::Same;
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  if (!hasWholeBytes(operand.get()) ||
      failed(cast<MemRefType>(operand.get().getType())
                 .getStridesAndOffset(strides, offset)) ||
      strides.back() != 1)
    return Spacing::Apart;
  AffineExpr rest = -b.getAffineDimExpr(loop);
  for (auto [index, stride] : llvm::zip(map.getResults(), strides)) {
    if (index.isFunctionOfDim(loop) && ShapedType::isDynamic(stride))
      return Spacing::Apart;
    if (index.isFunctionOfDim(loop))
      rest = rest + index * stride;
  }
  return simplifyAffineExpr(rest, map.getNumDims(), 0).isFunctionOfDim(loop)
             ? Spacing::Apart
             : Spacing::Adjacent;
}

Spacing FormulaNest::getSpacing(Value index, unsigned loop) {
  if (index.getParentBlock() != op.getBody())
    return Spacing::Same;
  if (auto element = dyn_cast<BlockArgument>(index)) {
    OpOperand *operand = op.getMatchingOpOperand(element);
    return op.isDpsInit(operand) ||
                   op.getMatchingIndexingMap(operand).isFunctionOfDim(loop)
               ? Spacing::Apart
               : Spacing::Same;
  }
  Operation *own = index.getDefiningOp();
  if (auto counter = dyn_cast<linalg::IndexOp>(own))
    return counter.getDim() == loop ? Spacing::Adjacent : Spacing::Same;
  if (auto found = spacings.find({index, loop}); found != spacings.end())
    return found->second;
  Spacing result = Spacing::Same;
  for (Value operand : own->getOperands())
    if (Spacing spacing = getSpacing(operand, loop); spacing != Spacing::Same)
      result = result == Spacing::Same && isa<arith::AddIOp>(own)
                   ? spacing
                   : Spacing::Apart;
  return spacings[{index, loop}] = result;
}

Spacing FormulaNest::getSpacing(memref::LoadOp load, unsigned loop) {
  Spacing last = Spacing::Same;
  for (Value index : load.getIndices()) {
    if (last != Spacing::Same)
      return Spacing::Apart;
    last = getSpacing(index, loop);
  }
  MemRefType type = load.getMemRefType();
  return last != Spacing::Adjacent || (hasWholeBytes(load.getMemRef()) &&
                                       type.isLastDimUnitStride() &&
                                       !type.isDynamicDim(type.getRank() - 1))
             ? last
             : Spacing::Apart;
}

/// The loop along which the fewest operands need gathering. Of those, the one
/// that best fills a register, and then the last.
std::optional<unsigned> FormulaNest::chooseVectorLoop() {
  std::optional<unsigned> best;
  std::pair<int64_t, int64_t> bestScore;
  AffineMap written = op.getIndexingMapsArray().back();
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    if (counters[loop] || ShapedType::isDynamic(sizes[loop]) ||
        !(written.isFunctionOfDim(loop) || findCombiner(op)))
      continue;
    int64_t gathered =
        llvm::count_if(op->getOpOperands(), [&](OpOperand &operand) {
          return getSpacing(operand, loop) == Spacing::Apart;
        });
    for (auto load : op.getBody()->getOps<memref::LoadOp>())
      gathered += getSpacing(load, loop) == Spacing::Apart ? 1 : 0;
    std::pair score(-gathered, std::min(sizes[loop], b.isa.lanes));
    if (!best || score >= bestScore)
      std::tie(best, bestScore) = std::pair(loop, score);
  }
  return best;
}

// LLVM cannot move a load out of a loop that stores, so each value is built in
// the outermost loop that it can be. What follows from a result's earlier value
// is deeper than all loops.
void FormulaNest::assignDepths() {
  auto findDepth = [&](function_ref<bool(unsigned)> varies) {
    size_t depth = order.size();
    while (depth > 0 && !varies(order[depth - 1]))
      --depth;
    return depth;
  };
  for (OpOperand &operand : op->getOpOperands())
    depths[op.getMatchingBlockArgument(&operand)] =
        op.isDpsInit(&operand)
            ? order.size() + 1
            : findDepth([&](unsigned loop) {
                return op.getMatchingIndexingMap(&operand).isFunctionOfDim(
                    loop);
              });
  for (Operation &own : op.getBody()->without_terminator()) {
    auto index = dyn_cast<linalg::IndexOp>(own);
    size_t depth = findDepth(
        [&](unsigned loop) { return index && index.getDim() == loop; });
    for (Value operand : own.getOperands())
      depth = std::max(depth, depths.lookup(operand));
    for (Value result : own.getResults())
      depths[result] = depth;
    if (own.getNumResults() != 1 || own.getNumRegions() != 0)
      unsupported = &own;
  }
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Value FormulaNest::widen(Value vector, int64_t count) {
  return widthOf(vector) == count
             ? vector
             : b.broadcast(vector::ExtractOp::create(b, vector, 0), count);
}

static Value extendHalves(FloatBuilder &b, Value vector) {
  return isHalfFloat(getElementTypeOrSelf(vector))
             ? arith::ExtFOp::create(b, b.floats(widthOf(vector)), vector)
             : vector;
}

static Value loadAdjacent(FloatBuilder &b, Value memory, ValueRange at,
                          int64_t count) {
  auto type = VectorType::get(count, getElementTypeOrSelf(memory));
  return extendHalves(b, vector::LoadOp::create(b, type, memory, at));
}

Value FormulaNest::gather(Value memory, int64_t count,
                          function_ref<Values(int64_t)> locate) {
  Value result =
      b.broadcast(memref::LoadOp::create(b, memory, locate(0)), count);
  for (int64_t lane = 1; lane < count; ++lane)
    result = vector::InsertOp::create(
        b, memref::LoadOp::create(b, memory, locate(lane)), result, lane);
  return extendHalves(b, result);
}

Values FormulaNest::locate(OpOperand &operand, int64_t lane) {
  Values at = counters;
  if (lane != 0)
    at[*vectorLoop] = b.add(at[*vectorLoop], b.index(lane));
  return llvm::map_to_vector(
      op.getMatchingIndexingMap(&operand).getResults(), [&](AffineExpr index) {
        return affine::expandAffineExpr(b, b.getLoc(), index, at, {});
      });
}

Value FormulaNest::load(OpOperand &operand) {
  Spacing spacing =
      vectorLoop ? getSpacing(operand, *vectorLoop) : Spacing::Same;
  if (spacing == Spacing::Adjacent)
    return loadAdjacent(b, operand.get(), locate(operand, 0), lanes);
  return gather(operand.get(), spacing == Spacing::Same ? 1 : lanes,
                [&](int64_t lane) { return locate(operand, lane); });
}

/// Adjacent elements from `at` on, where one outside the last axis is its last.
/// A concatenation or a padding reads many vectors that lie wholly outside.
Value FormulaNest::loadWithin(Value memory, Values at) {
  int64_t size = widthOf(memory);
  Value first = at.back();
  auto loadOne = [&](Value place) -> Value {
    at.back() = arith::MinUIOp::create(b, place, b.index(size - 1));
    return memref::LoadOp::create(b, memory, at);
  };
  auto type = VectorType::get(lanes, getElementTypeOrSelf(memory));
  auto choose = [&](Value value, int64_t bound, function_ref<Value()> under,
                    function_ref<Value()> otherwise) {
    Value isUnder = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value,
                                          b.index(std::max<int64_t>(bound, 0)));
    auto branch = scf::IfOp::create(b, type, isUnder, /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, under());
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, otherwise());
    return branch.getResult(0);
  };
  auto loadInside = [&]() -> Value {
    return vector::LoadOp::create(b, type, memory, at);
  };
  auto loadOutside = [&] { return b.broadcast(loadOne(first), lanes); };
  auto loadAcross = [&] {
    Values result = {loadOutside()};
    b.loop(b.index(1), b.index(lanes), 1, result, [&](Value lane) {
      result[0] = vector::InsertOp::create(b, loadOne(b.add(first, lane)),
                                           result[0], OpFoldResult(lane));
    });
    return result[0];
  };
  return extendHalves(b, choose(first, size - lanes + 1, loadInside, [&] {
                        return choose(b.add(first, b.index(lanes - 1)),
                                      size + lanes - 1, loadAcross,
                                      loadOutside);
                      }));
}

// An index may come from the caller's data, so it is kept within its axis.
Value FormulaNest::load(memref::LoadOp own) {
  Value memory = own.getMemRef();
  auto indices = llvm::map_to_vector(
      own.getIndices(), [&](Value index) { return vectors.lookup(index); });
  auto locateLane = [&](int64_t lane) {
    Values at;
    for (auto [axis, index] : llvm::enumerate(indices))
      at.push_back(arith::MinUIOp::create(
          b,
          vector::ExtractOp::create(b, index, widthOf(index) == 1 ? 0 : lane),
          b.sub(b.createOrFold<memref::DimOp>(memory, b.index(int64_t(axis))),
                b.index(1))));
    return at;
  };
  auto isShared = [](Value index) { return widthOf(index) == 1; };
  if (llvm::all_of(indices, isShared))
    return gather(memory, 1, locateLane);
  if (getSpacing(own, *vectorLoop) != Spacing::Adjacent)
    return gather(memory, lanes, locateLane);
  Values at = locateLane(0);
  if (own.getIndices().back().getDefiningOp<linalg::IndexOp>() &&
      sizes[*vectorLoop] <= widthOf(memory))
    return loadAdjacent(b, memory, at, lanes);
  at.back() = vector::ExtractOp::create(b, indices.back(), 0);
  return loadWithin(memory, at);
}

void FormulaNest::store(Value vector, OpOperand &operand) {
  Value memory = operand.get();
  int64_t count = widthOf(vector);
  if (Type element = getElementTypeOrSelf(memory); isHalfFloat(element))
    vector =
        arith::TruncFOp::create(b, VectorType::get(count, element), vector);
  if (count > 1 && getSpacing(operand, *vectorLoop) == Spacing::Adjacent)
    return b.write(vector, memory, locate(operand, 0));
  for (int64_t lane : llvm::seq(count))
    memref::StoreOp::create(b, vector::ExtractOp::create(b, vector, lane),
                            memory, locate(operand, lane));
}

//===----------------------------------------------------------------------===//
// The body
//===----------------------------------------------------------------------===//

Value FormulaNest::buildIndex(unsigned loop) {
  if (loop != vectorLoop)
    return b.broadcast(counters[loop], 1);
  return b.add(
      b.broadcast(counters[loop], lanes),
      b.constant(b.getIndexVectorAttr(llvm::to_vector(llvm::seq(lanes)))));
}

Value FormulaNest::compute(Operation *own) {
  if (auto index = dyn_cast<linalg::IndexOp>(own))
    return buildIndex(unsigned(index.getDim()));
  if (auto read = dyn_cast<memref::LoadOp>(own))
    return load(read);
  if (auto dim = dyn_cast<memref::DimOp>(own))
    return b.broadcast(
        memref::DimOp::create(
            b, dim.getSource(),
            vector::ExtractOp::create(b, vectors[dim.getIndex()], 0)),
        1);
  if (llvm::any_of(own->getOperandTypes(), llvm::IsaPred<ShapedType>))
    return nullptr;
  int64_t count = 1;
  for (Value operand : own->getOperands())
    count = std::max(count, widthOf(vectors[operand]));
  return buildOnVectors(
      b, own, llvm::map_to_vector(own->getOperands(), [&](Value operand) {
        return widen(vectors[operand], count);
      }));
}

void FormulaNest::computeAt(size_t depth) {
  for (OpOperand *input : op.getDpsInputOperands())
    if (Value element = op.getMatchingBlockArgument(input);
        depths[element] == depth)
      vectors[element] = load(*input);
  for (Operation &own : op.getBody()->without_terminator()) {
    if (unsupported || depths[own.getResult(0)] != depth)
      continue;
    Value vector = compute(&own);
    vectors[own.getResult(0)] = vector;
    if (!vector)
      unsupported = &own;
  }
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

void FormulaNest::runLoop(unsigned loop, Values &carried,
                          function_ref<void()> body) {
  auto runAt = [&](Value counter, int64_t count) {
    counters[loop] = counter;
    if (loop == vectorLoop)
      lanes = count;
    body();
  };
  if (loop != vectorLoop) {
    auto [memory, axis] = findLoopAxis(op, loop);
    return b.loop(b.index(0),
                  b.createOrFold<memref::DimOp>(memory, b.index(axis)), 1,
                  carried, [&](Value counter) { runAt(counter, 1); });
  }
  if (slice.getSplit() == Split::Rows)
    return b.forEachVector(sizes[loop], carried, runAt);
  // A panel is whole registers, but for the end of the last.
  int64_t rest = sizes[loop] % b.isa.lanes;
  Value first = b.mul(slice.getIndex(), kPanelChannels),
        whole = b.index(sizes[loop] - rest);
  Value end = b.add(first, b.index(kPanelChannels));
  b.loop(first, b.min(end, whole), b.isa.lanes,
         [&](Value counter) { runAt(counter, b.isa.lanes); });
  if (rest != 0)
    b.when(b.less(whole, end), [&] { runAt(whole, rest); });
}

// Each lane keeps a total of its own. The order of a sum thus depends on the
// instruction set, but never on the rows or the threads.
Value FormulaNest::foldLanes(size_t depth, Value total) {
  Operation *combiner = findCombiner(op);
  Value term = combiner->getOperand(combiner->getOperand(0) ==
                                    op.getRegionOutputArgs().front());
  auto combine = [&](Value x, Value y) {
    return buildOnVectors(b, combiner, {x, y});
  };
  auto join = [&](Value vector) {
    auto flags = isa<FloatType>(term.getType()) ? arith::FastMathFlags::reassoc
                                                : arith::FastMathFlags::none;
    return b.broadcast(
        vector::ReductionOp::create(b, *linalg::getCombinerOpKind(combiner),
                                    vector, flags),
        1);
  };
  Values partial = {b.constant(
      DenseElementsAttr::get(VectorType::get(b.isa.lanes, term.getType()),
                             Attribute(*arith::getNeutralElement(combiner))))};
  Value rest;
  runLoop(order[depth], partial, [&] {
    computeAt(depth + 1);
    if (unsupported)
      return;
    Value terms = widen(vectors[term], lanes);
    if (lanes == b.isa.lanes)
      partial[0] = combine(partial[0], terms);
    else
      rest = join(terms);
  });
  return combine(total,
                 rest ? combine(join(partial[0]), rest) : join(partial[0]));
}

void FormulaNest::buildReductions(size_t depth, Values &totals) {
  if (depth < order.size() && order[depth] == vectorLoop) {
    totals[0] = foldLanes(depth, totals[0]);
    return;
  }
  if (depth < order.size())
    return runLoop(order[depth], totals, [&] {
      computeAt(depth + 1);
      buildReductions(depth + 1, totals);
    });
  for (auto [argument, total] : llvm::zip(op.getRegionOutputArgs(), totals))
    vectors[argument] = total;
  computeAt(depth + 1);
  if (unsupported)
    return;
  for (auto [total, yielded] :
       llvm::zip(totals, op.getBody()->getTerminator()->getOperands()))
    total = widen(vectors[yielded], widthOf(total));
}

void FormulaNest::buildParallel(size_t depth) {
  computeAt(depth);
  Values totals;
  if (depth < parallelLoops)
    return runLoop(order[depth], totals, [&] { buildParallel(depth + 1); });
  // LLVM drops the load of a result that the body does not read.
  for (OpOperand &init : op.getDpsInitsMutable())
    totals.push_back(load(init));
  buildReductions(depth, totals);
  for (auto [total, init] : llvm::zip(totals, op.getDpsInitsMutable()))
    store(total, init);
}

LogicalResult FormulaNest::build() {
  visitUsedValuesDefinedAbove(
      op.getRegion(), op.getRegion(), [&](OpOperand *use) {
        if (!isa<ShapedType>(use->get().getType()))
          vectors[use->get()] = extendHalves(b, b.broadcast(use->get(), 1));
      });
  buildParallel(0);
  if (!unsupported)
    return success();
  InFlightDiagnostic error = emitError(unsupported->getLoc());
  error << "'" << unsupported->getName() << "' ";
  if (unsupported->getNumOperands() != 0)
    error << "of " << unsupported->getOperand(0).getType() << " ";
  return error << "is not supported in a formula";
}

LogicalResult qfuse::generate(FloatBuilder &b, SliceOp op) {
  return FormulaNest(b, op).build();
}
