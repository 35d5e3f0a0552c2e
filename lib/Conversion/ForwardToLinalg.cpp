//===- ForwardToLinalg.cpp - The reference of the ops on rows -------------===//

#include "qfuse/Conversion/ForwardToLinalg.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

LogicalResult qfuse::tabulate(Operation *op, PatternRewriter &rewriter,
                              function_ref<Term(Term m, Term n)> element,
                              int64_t joined) {
  ImplicitLocOpBuilder b(op->getLoc(), rewriter);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  SmallVector<Value> rows;
  if (Term any{b, nullptr}; type.isDynamicDim(0))
    rows.push_back((any.rowsOf(op->getOperand(0)) / any[joined]).value);
  Value empty = tensor::EmptyOp::create(b, type, rows);
  rewriter.replaceOp(
      op,
      linalg::GenericOp::create(
          b, TypeRange(type), ValueRange(), empty, b.getMultiDimIdentityMap(2),
          SmallVector<utils::IteratorType>(2, utils::IteratorType::parallel),
          [&](OpBuilder &inner, Location loc, ValueRange) {
            ImplicitLocOpBuilder b(loc, inner);
            Term m{b, linalg::IndexOp::create(b, 0)};
            Term n{b, linalg::IndexOp::create(b, 1)};
            linalg::YieldOp::create(b, element(m, n).value);
          }));
  return success();
}

static LogicalResult lowerEmbed(EmbedOp op, PatternRewriter &rewriter) {
  if (!op.getWeight().getType().getElementType().isF32())
    return rewriter.notifyMatchFailure(op, "the weight is not yet expanded");
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term k = n[widthOf(op.getWeight())];
    Term token = op.getTokens().getType().getRank() == 1
                     ? m.in(op.getTokens())
                     : m.in(op.getTokens(), n / k);
    Term found = token.max(m[0]).in(op.getWeight(), n % k);
    return op.getGiven() ? (token < m[0]).choose(m.in(op.getGiven(), n), found)
                         : found;
  });
}

/// The reference has one sequence, whose wanted rows are the last.
static LogicalResult lowerTakeRows(TakeRowsOp op, PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value first = arith::SubIOp::create(
      b, tensor::DimOp::create(b, op.getInput(), 0), op.getCount());
  OpFoldResult one = b.getIndexAttr(1);
  rewriter.replaceOpWithNewOp<tensor::ExtractSliceOp>(
      op, op.getInput(), ArrayRef<OpFoldResult>{first, b.getIndexAttr(0)},
      ArrayRef<OpFoldResult>{op.getCount(), b.getIndexAttr(widthOf(op))},
      ArrayRef{one, one});
  return success();
}

template <typename Op>
static LogicalResult lowerNorm(Op op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term size = n[widthOf(op.getGains())], i = n % size;
    auto layerNorm = dyn_cast<LayerNormOp>(*op);
    auto read = [&](Term j) { return m.in(op.getInput(), n - i + j); };
    Term centre = layerNorm ? size.sum(read) / size.toFloat() : m(0);
    Term squares = size.sum(
        [&](Term j) { return (read(j) - centre) * (read(j) - centre); });
    Term mean =
        squares / size.toFloat() + m(op.getEpsilonAttr().getValueAsDouble());
    return i.in(op.getGains()) * (read(i) - centre) / mean.sqrt() +
           (layerNorm ? i.in(layerNorm.getBiases()) : m(0));
  });
}

static LogicalResult lowerRotation(RotationOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    int64_t half = std::ssize(op.getFrequencies());
    Term i = n % n[half];
    TypedAttr table = DenseElementsAttr::get(
        RankedTensorType::get(half, m.b.getF32Type()), op.getFrequencies());
    Term frequency = i.in(arith::ConstantOp::create(m.b, table));
    if (op.getStretch()) {
      Term ratio = m.in(op.getExtent()).toFloat() /
                   m(double(op.getLimitAttr().getInt()));
      Term r = m(1) + m(op.getStretchAttr().getValueAsDouble()) *
                          m(0).max(ratio - m(1));
      Term power = i.toFloat() / m(double(half - 1));
      frequency.value =
          (frequency / m.make<math::PowFOp>(r.value, power.value)).value;
    }
    Term axis = op.getAxes() ? i.in(arith::ConstantOp::create(
                                   m.b, m.b.getI32TensorAttr(*op.getAxes())))
                             : n[0];
    Value angle = (m.in(op.getPositions(), axis).toFloat() * frequency).value;
    return m(op.getScaleAttr().getValueAsDouble()) *
           (n < n[half])
               .choose(m.make<math::CosOp>(angle), m.make<math::SinOp>(angle));
  });
}

static LogicalResult lowerRotate(RotateOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term size = n[op.getHeadSizeAttr().getInt()],
         h = n[widthOf(op.getRotation()) / 2];
    Term i = n % size % h;
    Term first = n - n % size + (op.getInterleaved() ? i + i : i);
    Term x = m.in(op.getInput(), first);
    Term y = m.in(op.getInput(), first + (op.getInterleaved() ? n[1] : h));
    Term cos = m.in(op.getRotation(), i), sin = m.in(op.getRotation(), h + i);
    Term turned = (n % size < h).choose(x * cos - y * sin, x * sin + y * cos);
    return (n % size < h + h).choose(turned, m.in(op.getInput(), n));
  });
}

static LogicalResult lowerColumns(ColumnsOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term count = n[op.getCountAttr().getInt()];
    return m.in(op.getInput(), n / count * n[op.getPeriodAttr().getInt()] +
                                   n[op.getFirstAttr().getInt()] + n % count);
  });
}

static LogicalResult lowerRepeat(RepeatOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    return m.in(op.getInput(),
                n / n[widthOf(op.getResult()) / widthOf(op.getInput())]);
  });
}

static LogicalResult lowerMask(MaskOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term flag = m.in(op.getFlags());
    return (m[0] < flag).choose(m.in(op.getInput(), n), m(0));
  });
}

static Term activate(Activation kind, Term x) {
  if (kind == Activation::Relu)
    return x.max(x(0));
  if (kind == Activation::Silu || kind == Activation::Sigmoid)
    return (kind == Activation::Silu ? x : x(1)) / (x(1) + (x(0) - x).exp());
  if (kind == Activation::GeluErf)
    return x *
           (x(1) + x.make<math::ErfOp>((x / x(std::numbers::sqrt2)).value)) /
           x(2);
  if (kind != Activation::Gelu)
    return x;
  Term u = x(std::sqrt(2 / std::numbers::pi)) * (x + x(0.044715) * x * x * x);
  return x * (x(1) + x.make<math::TanhOp>(u.value)) / x(2);
}

static LogicalResult lowerActivate(ActivateOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    return activate(op.getKind(), m.in(op.getInput(), n));
  });
}

static LogicalResult lowerAdd(AddOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    return m.in(op.getInput(), n) + m.in(op.getOther(), n);
  });
}

static LogicalResult lowerGate(GateOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term x = activate(op.getKind(), m.in(op.getGates(), n)),
         other = m.in(op.getValues(), n);
    if (!op.getLimit())
      return x * other;
    Term limit = m(op.getLimitAttr().getValueAsDouble());
    return x.min(limit) * other.min(limit).max(m(0) - limit);
  });
}

static LogicalResult lowerPatches(PatchesOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term size = n[op.getSizeAttr().getInt()];
    auto start = [&](int64_t axis) {
      return m.in(op.getCoordinates(), n[axis]).max(n[0]) * size;
    };
    Term y = start(1) + n / size % size, x = start(2) + n % size;
    Term colour = n / n[widthOf(op.getResult()) / 3];
    return m.make<tensor::ExtractOp>(
        op.getPixels(), ValueRange{y.value, x.value, colour.value});
  });
}

template <typename Op>
static LogicalResult lowerGrid(Op op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term side = n[op.getSideAttr().getInt()];
    // The entry on one side of the patch, and how near that is.
    auto locate = [&](int64_t axis, Value patches, Term isAfter) {
      Term steps = (Term{m.b, patches} - n[1]).max(n[1]);
      Term place = m.in(op.getCoordinates(), n[axis]).max(n[0]) * (side - n[1]);
      Term entry = place / steps + isAfter;
      Term distance = entry.toFloat() - place.toFloat() / steps.toFloat();
      return std::pair(entry.min(side - n[1]),
                       m(1) - distance.max(m(0) - distance));
    };
    auto [y, yNearness] = locate(1, op.getRows(), n / n[2]);
    auto [x, xNearness] = locate(2, op.getColumns(), n % n[2]);
    if (isa<NearnessOp>(*op))
      return yNearness * xNearness;
    Term first = (m.in(op.getCoordinates(), n[1]) < n[0])
                     .choose(n[0], n[op.getClassToken()]);
    return (first + y * side + x).toInteger();
  });
}

static LogicalResult lowerMerge(MergeOp op, PatternRewriter &rewriter) {
  int64_t width = widthOf(op.getInput()), joined = widthOf(op) / width;
  auto element = [&](Term m, Term n) {
    return (m * m[joined] + n / n[width]).in(op.getInput(), n % n[width]);
  };
  return tabulate(op, rewriter, element, joined);
}

void qfuse::populateForwardToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerEmbed)
      .add(lowerTakeRows)
      .add(lowerNorm<RmsNormOp>)
      .add(lowerNorm<LayerNormOp>);
  patterns.add(lowerRotation)
      .add(lowerRotate)
      .add(lowerColumns)
      .add(lowerRepeat);
  patterns.add(lowerMask).add(lowerAdd).add(lowerActivate).add(lowerGate);
  patterns.add(lowerPatches)
      .add(lowerGrid<CornersOp>)
      .add(lowerGrid<NearnessOp>)
      .add(lowerMerge);
  populateMixersToLinalgPatterns(patterns);
}
