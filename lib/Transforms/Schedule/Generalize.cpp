//===- Generalize.cpp - Upstream's ops on tensors as formulas -------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "qfuse/Dialect/Formula.h"

#include <numeric>

namespace qfuse {
#define GEN_PASS_DEF_GENERALIZEPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

using linalg::GenericOp;

/// A tensor for results of `type`, with the rows that `count` gives.
static Value buildEmpty(ImplicitLocOpBuilder &b, RankedTensorType type,
                        const RowCount &count) {
  SmallVector<Value> rows;
  if (!type.hasStaticShape())
    rows.push_back(count.build(b));
  return tensor::EmptyOp::create(b, type, rows);
}

/// Fills `init` from `input`, whose indices `map` gives.
static Value buildCopy(ImplicitLocOpBuilder &b, Value input, AffineMap map,
                       Value init) {
  return GenericOp::create(
             b, init.getType(), input, init,
             ArrayRef{map, b.getMultiDimIdentityMap(map.getNumDims())},
             SmallVector<utils::IteratorType>(map.getNumDims(),
                                              utils::IteratorType::parallel),
             [](OpBuilder &inner, Location loc, ValueRange elements) {
               linalg::YieldOp::create(inner, loc, elements.front());
             })
      .getResult(0);
}

/// Rows are padded, so a reshape that cuts or joins them must copy. It does so
/// in the longest runs that lie within one row on both sides.
template <typename Op>
static LogicalResult regroup(Op op, PatternRewriter &rewriter) {
  Value input = op->getOperand(0), result = op.getResult();
  std::optional<RowCount> rows = RowCount::of(result);
  if (isView(op) || !rows || !rows->origin || !RowCount::of(input) ||
      !RowShape::of(input)->isDynamic())
    return rewriter.notifyMatchFailure(op, "a view, or not of dynamic rows");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto type = cast<RankedTensorType>(result.getType());
  int64_t from = RowShape::of(input)->width, to = RowShape::of(result)->width,
          length = std::gcd(from, to);
  AffineExpr m, run, i;
  bindDims(b.getContext(), m, run, i);
  AffineExpr place = m * (to / length) + run;
  Value copy = buildCopy(
      b, buildReshape(b, input, {ShapedType::kDynamic, from / length, length}),
      AffineMap::get(
          3, 0, {place.floorDiv(from / length), place % (from / length), i},
          b.getContext()),
      buildEmpty(b, type.clone({ShapedType::kDynamic, to / length, length}),
                 *rows));
  rewriter.replaceOp(op, buildReshape(b, copy, type.getShape()));
  return success();
}

/// Replaces `op` by a formula that gives `element` at each place of its result.
static LogicalResult replaceByElements(
    Operation *op, const RowCount &rows, PatternRewriter &rewriter,
    function_ref<Scalar(ImplicitLocOpBuilder &, SmallVector<Scalar> at)>
        element) {
  ImplicitLocOpBuilder b(op->getLoc(), rewriter);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  rewriter.replaceOpWithNewOp<GenericOp>(
      op, type, ValueRange(), buildEmpty(b, type, rows),
      b.getMultiDimIdentityMap(type.getRank()),
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      [&](OpBuilder &inner, Location loc, ValueRange) {
        ImplicitLocOpBuilder body(loc, inner);
        SmallVector<Scalar> at;
        for (int64_t loop : llvm::seq(type.getRank()))
          at.emplace_back(body, linalg::IndexOp::create(body, loop));
        linalg::YieldOp::create(body, element(body, at).get());
      });
  return success();
}

/// The generator keeps each index within its axis, so `at` may lie outside.
static Scalar extract(ImplicitLocOpBuilder &b, Value tensor,
                      ArrayRef<Scalar> at) {
  return {b,
          tensor::ExtractOp::create(
              b, tensor, llvm::map_to_vector(at, std::mem_fn(&Scalar::get)))};
}

/// Along an axis that stays as it is, the loop itself must be the index: that
/// is how scheduling and the generator know rows and contiguous columns.
static Scalar shift(Scalar index, int64_t offset, int64_t stride = 1) {
  return offset == 0 && stride == 1 ? index
                                    : index * double(stride) + double(offset);
}

static LogicalResult copySlice(tensor::ExtractSliceOp op,
                               PatternRewriter &rewriter) {
  std::optional<RowCount> rows = RowCount::of(op.getResult());
  if (!rows || !op.getOffsets().empty() || !op.getStrides().empty() ||
      (rows->origin && RowCount::ofIndex(op.getSizes().front()) != rows))
    return rewriter.notifyMatchFailure(
        op, "not at fixed places, or of some dynamic rows");
  llvm::SmallBitVector dropped = op.getDroppedDims();
  return replaceByElements(
      op, *rows, rewriter,
      [&](ImplicitLocOpBuilder &b, SmallVector<Scalar> at) {
        for (unsigned axis : dropped.set_bits())
          at.insert(at.begin() + axis,
                    Scalar(b, arith::ConstantIndexOp::create(b, 0)));
        for (auto [index, offset, stride] :
             llvm::zip(at, op.getStaticOffsets(), op.getStaticStrides()))
          index = shift(index, offset, stride);
        return extract(b, op.getSource(), at);
      });
}

static LogicalResult copyConcat(tensor::ConcatOp op,
                                PatternRewriter &rewriter) {
  std::optional<RowCount> rows = RowCount::of(op.getResult());
  if (!rows || llvm::any_of(op.getInputs().getTypes(), [&](Type input) {
        return cast<ShapedType>(input).isDynamicDim(op.getDim());
      }))
    return rewriter.notifyMatchFailure(op, "along the dynamic rows");
  return replaceByElements(
      op, *rows, rewriter,
      [&](ImplicitLocOpBuilder &b, SmallVector<Scalar> at) {
        Scalar result = extract(b, op.getInputs().front(), at),
               &place = at[op.getDim()];
        for (auto [earlier, input] :
             llvm::zip(op.getInputs(), op.getInputs().drop_front())) {
          place = shift(
              place,
              -cast<ShapedType>(earlier.getType()).getDimSize(op.getDim()));
          result = select(place < 0, result, extract(b, input, at));
        }
        return result;
      });
}

static LogicalResult copyPadded(tensor::PadOp op, PatternRewriter &rewriter) {
  std::optional<RowCount> rows = RowCount::of(op.getResult());
  Value padding = op.getConstantPaddingValue();
  ArrayRef<int64_t> shape = op.getSourceType().getShape();
  auto padsRows = [&](int64_t axis) {
    return op.getType().isDynamicDim(axis) &&
           (op.getStaticLow()[axis] != 0 || op.getStaticHigh()[axis] != 0);
  };
  if (!rows || !padding || !op.getLow().empty() || !op.getHigh().empty() ||
      llvm::any_of(llvm::seq(std::ssize(shape)), padsRows))
    return rewriter.notifyMatchFailure(op,
                                       "not of fixed widths, with one value");
  return replaceByElements(
      op, *rows, rewriter,
      [&](ImplicitLocOpBuilder &b, SmallVector<Scalar> at) {
        for (auto [index, low] : llvm::zip(at, op.getStaticLow()))
          index = shift(index, -low);
        bool isInside = op.getRegion().isAncestor(padding.getParentRegion());
        Scalar result = extract(b, op.getSource(), at);
        Scalar outside(b, isInside
                              ? b.clone(*padding.getDefiningOp())->getResult(0)
                              : padding);
        for (auto [index, size, padded] :
             llvm::zip(at, shape, op.getType().getShape()))
          if (size != padded)
            result = select(index < 0, outside,
                            select(index < double(size), result, outside));
        return result;
      });
}

/// Else the object would hold every element.
static LogicalResult fillConstant(arith::ConstantOp op,
                                  PatternRewriter &rewriter) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat || !isa<TensorType>(op.getType()) ||
      splat.size() <= kPanelChannels)
    return rewriter.notifyMatchFailure(op, "not a large tensor of one value");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value value = arith::ConstantOp::create(
      b, cast<TypedAttr>(splat.getSplatValue<Attribute>()));
  rewriter.replaceOpWithNewOp<linalg::FillOp>(
      op, value, buildEmpty(b, cast<RankedTensorType>(op.getType()), {}));
  return success();
}

static LogicalResult fillSplat(tensor::SplatOp op, PatternRewriter &rewriter) {
  Value empty = tensor::EmptyOp::create(rewriter, op.getLoc(), op.getType(),
                                        op.getDynamicSizes());
  rewriter.replaceOpWithNewOp<linalg::FillOp>(op, op.getInput(), empty);
  return success();
}

/// A pooling's window is an empty tensor, which gives just its shape.
static LogicalResult fillWindows(GenericOp op, PatternRewriter &rewriter) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    auto empty = input->get().getDefiningOp<tensor::EmptyOp>();
    if (!empty || !empty.getType().hasStaticShape() ||
        op.payloadUsesValueFromOperand(input))
      continue;
    Value zeros = arith::ConstantOp::create(
        rewriter, op.getLoc(), rewriter.getZeroAttr(empty.getType()));
    rewriter.modifyOpInPlace(op, [&] { input->set(zeros); });
    return success();
  }
  return rewriter.notifyMatchFailure(op, "no input is just a shape");
}

/// Exporters assert that tensors have equally many rows, and no negative
/// number, both of which `qfuse_run` ensures.
static LogicalResult dropTrueAssert(cf::AssertOp op,
                                    PatternRewriter &rewriter) {
  using enum arith::CmpIPredicate;
  auto compare = op.getArg().getDefiningOp<arith::CmpIOp>();
  std::optional<RowCount> rows =
      compare ? RowCount::ofIndex(compare.getLhs()) : std::nullopt;
  if (!rows || !isa<TensorType>(rows->origin.getType()))
    return rewriter.notifyMatchFailure(op, "not about rows");
  bool holds = compare.getPredicate() == eq
                   ? rows == RowCount::ofIndex(compare.getRhs())
                   : compare.getPredicate() == sge &&
                         matchPattern(compare.getRhs(), m_Zero());
  if (holds)
    rewriter.eraseOp(op);
  return success(holds);
}

static LogicalResult expandSoftmax(linalg::SoftmaxOp op,
                                   PatternRewriter &rewriter) {
  std::optional<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (results)
    rewriter.replaceOp(op, *results);
  return success(results.has_value());
}

namespace {
/// A fill of a constant that only starts sums stays, and costs nothing.
struct GeneralizeNamed : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    auto isInit = [](OpOperand &use) {
      auto user = dyn_cast<DestinationStyleOpInterface>(use.getOwner());
      return user ? user.isDpsInit(&use) : isa<tensor::DimOp>(use.getOwner());
    };
    if (auto fill = dyn_cast<linalg::FillOp>(*op);
        fill && matchPattern(fill.value(), m_Constant()) &&
        llvm::all_of(op->getUses(), isInit))
      return rewriter.notifyMatchFailure(op, "just a start");
    return linalg::generalizeNamedOp(rewriter, op);
  }
};
} // namespace

/// Fusing must not compute an element twice, unless that is just a copy.
static bool isWorthFusing(OpOperand *use) {
  auto producer = use->get().getDefiningOp<GenericOp>();
  auto consumer = dyn_cast<GenericOp>(use->getOwner());
  if (!producer || !consumer)
    return true;
  auto readers = llvm::count_if(producer->getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  bool readsRegularly =
      llvm::all_of(producer.getIndexingMapsArray(), [](AffineMap map) {
        return map.isProjectedPermutation(true);
      });
  return readers == 1 && readsRegularly && !producer.hasIndexSemantics() &&
         (consumer.getMatchingIndexingMap(use).isPermutation() ||
          llvm::hasSingleElement(*producer.getBody()));
}

namespace {
struct Generalize : qfuse::impl::GeneralizePassBase<Generalize> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void Generalize::runOnOperation() {
  RewritePatternSet patterns(&getContext());
  patterns.add(regroup<tensor::ExpandShapeOp>)
      .add(regroup<tensor::CollapseShapeOp>)
      .add(regroup<tensor::ReshapeOp>);
  patterns.add(copySlice).add(copyConcat).add(copyPadded);
  patterns.add(fillSplat).add(fillConstant).add(expandSoftmax);
  patterns.add(fillWindows).add(dropTrueAssert);
  patterns.add<GeneralizeNamed>(&getContext());
  // Else a formula would outlive its fusion, just to give its number of rows.
  tensor::DimOp::getCanonicalizationPatterns(patterns, &getContext());
  linalg::populateElementwiseToLinalgConversionPatterns(patterns);
  linalg::populateElementwiseOpsFusionPatterns(patterns, isWorthFusing);
  FrozenRewritePatternSet frozen(std::move(patterns));
  for (func::FuncOp function : getForwardFunctions(getOperation()))
    if (failed(applyPatternsGreedily(function, frozen)))
      return signalPassFailure();
}
