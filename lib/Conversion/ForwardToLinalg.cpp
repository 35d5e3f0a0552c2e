//===- ForwardToLinalg.cpp - The forward pass's formulas ------------------===//
//
// Each op becomes its description, element by element. This shares nothing
// with the vector code.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Conversion/ForwardToLinalg.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "qfuse/Dialect/IR/Ops.h"

#include <numbers>

using namespace mlir;
using namespace qfuse;

namespace {

/// An f32 or an index, with the operators that a formula needs.
struct Term {
  ImplicitLocOpBuilder &b;
  Value value;

  bool isIndex() const { return value.getType().isIndex(); }
  Term operator()(double number) const {
    TypedAttr attribute = b.getF32FloatAttr(float(number));
    return {b, arith::ConstantOp::create(b, attribute)};
  }
  Term operator[](int64_t number) const {
    return {b, arith::ConstantIndexOp::create(b, number)};
  }
  template <typename Op, typename... Arguments>
  Term make(const Arguments &...arguments) const {
    return {b, Op::create(b, arguments...)};
  }
  template <typename FloatOp, typename IndexOp>
  Term with(Term other) const {
    return isIndex() ? make<IndexOp>(value, other.value)
                     : make<FloatOp>(value, other.value);
  }
  Term operator+(Term x) const { return with<arith::AddFOp, arith::AddIOp>(x); }
  Term operator-(Term x) const { return with<arith::SubFOp, arith::SubIOp>(x); }
  Term operator*(Term x) const { return with<arith::MulFOp, arith::MulIOp>(x); }
  Term operator/(Term x) const {
    return with<arith::DivFOp, arith::DivSIOp>(x);
  }
  Term operator%(Term x) const {
    return with<arith::RemFOp, arith::RemSIOp>(x);
  }
  Term max(Term x) const { return with<arith::MaximumFOp, arith::MaxSIOp>(x); }
  Term operator<(Term x) const {
    return make<arith::CmpIOp>(arith::CmpIPredicate::slt, value, x.value);
  }
  Term choose(Term yes, Term no) const {
    return make<arith::SelectOp>(value, yes.value, no.value);
  }
  Term toFloat() const {
    return make<arith::SIToFPOp>(
        b.getF32Type(), make<arith::IndexCastOp>(b.getI64Type(), value).value);
  }

  /// tensor[this], or tensor[this, column]; integers come as indices.
  Term in(Value tensor, std::optional<Term> column = std::nullopt) const {
    SmallVector<Value> at = {value};
    if (column)
      at.push_back(column->value);
    Term element = make<tensor::ExtractOp>(tensor, at);
    return element.value.getType().isF32()
               ? element
               : make<arith::IndexCastOp>(b.getIndexType(), element.value);
  }
  /// Folds the indices from 0 up to this one.
  Term fold(Term start, function_ref<Term(Term total, Term index)> body) const {
    auto loop = scf::ForOp::create(b, (*this)[0].value, value, (*this)[1].value,
                                   ValueRange(start.value));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    scf::YieldOp::create(
        b,
        body({b, loop.getRegionIterArg(0)}, {b, loop.getInductionVar()}).value);
    return {b, loop.getResult(0)};
  }
  Term sum(function_ref<Term(Term index)> body) const {
    return fold((*this)(0),
                [&](Term total, Term i) { return total + body(i); });
  }
};

} // namespace

/// Replaces `op` by a tensor with as many rows as its first operand.
static LogicalResult tabulate(Operation *op, PatternRewriter &rewriter,
                              function_ref<Term(Term m, Term n)> element) {
  if (op->getNumResults() == 0)
    return rewriter.notifyMatchFailure(op, "already scheduled");
  ImplicitLocOpBuilder b(op->getLoc(), rewriter);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  SmallVector<Value> rows;
  if (type.isDynamicDim(0))
    rows.push_back(tensor::DimOp::create(b, op->getOperand(0), 0));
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
    Term token = m.in(op.getTokens());
    return (token < m[0])
        .choose(m.in(op.getGiven(), n), token.max(m[0]).in(op.getWeight(), n));
  });
}

static LogicalResult lowerTail(TailOp op, PatternRewriter &rewriter) {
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

static LogicalResult lowerRmsNorm(RmsNormOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term size = n[widthOf(op.getGains())], i = n % size;
    Term squares = size.sum([&](Term j) {
      Term x = m.in(op.getInput(), n - i + j);
      return x * x;
    });
    Term mean =
        squares / size.toFloat() + m(op.getEpsilonAttr().getValueAsDouble());
    return i.in(op.getGains()) * m.in(op.getInput(), n) /
           m.make<math::SqrtOp>(mean.value);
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
      Term ratio = Term{m.b, op.getExtent()}.toFloat() /
                   m(double(op.getLimitAttr().getInt()));
      Term r = m(1) + m(op.getStretchAttr().getValueAsDouble()) *
                          m(0).max(ratio - m(1));
      Term power = i.toFloat() / m(double(half - 1));
      frequency.value =
          (frequency / m.make<math::PowFOp>(r.value, power.value)).value;
    }
    Value angle = (m.in(op.getPositions()).toFloat() * frequency).value;
    return m(op.getScaleAttr().getValueAsDouble()) *
           (n < n[half])
               .choose(m.make<math::CosOp>(angle), m.make<math::SinOp>(angle));
  });
}

static LogicalResult lowerRotate(RotateOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term size = n[widthOf(op.getRotation())], h = size / n[2], i = n % h;
    Term x = m.in(op.getInput(), n - n % size + i);
    Term y = m.in(op.getInput(), n - n % size + h + i);
    Term cos = m.in(op.getRotation(), i), sin = m.in(op.getRotation(), h + i);
    return (n % size < h).choose(x * cos - y * sin, x * sin + y * cos);
  });
}

static LogicalResult lowerColumns(ColumnsOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term count = n[op.getCountAttr().getInt()];
    return m.in(op.getInput(), n / count * n[op.getPeriodAttr().getInt()] +
                                   n[op.getFirstAttr().getInt()] + n % count);
  });
}

static LogicalResult lowerCombine(CombineOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term x = m.in(op.getInput(), n), other = m.in(op.getOther(), n);
    if (op.getKind() == Combiner::Add)
      return x + other;
    if (op.getKind() == Combiner::Relu)
      return x.max(m(0)) * other;
    if (op.getKind() == Combiner::Silu)
      return x / (m(1) + m.make<math::ExpOp>((m(0) - x).value)) * other;
    Term u = m(std::sqrt(2 / std::numbers::pi)) * (x + m(0.044715) * x * x * x);
    return x * (m(1) + m.make<math::TanhOp>(u.value)) / m(2) * other;
  });
}

static LogicalResult lowerAttention(AttentionOp op, PatternRewriter &rewriter) {
  return tabulate(op, rewriter, [&](Term m, Term n) {
    Term d = n[op.getHeadSizeAttr().getInt()];
    Term query = n / d * d;
    Term key = n / d / n[widthOf(op.getQueries()) / widthOf(op.getKeys())] * d;
    auto cached = [&](Term x) {
      Value half = arith::TruncFOp::create(m.b, m.b.getF16Type(), x.value);
      return m.make<arith::ExtFOp>(m.b.getF32Type(), half);
    };
    auto score = [&](Term j) {
      Term dot = d.sum([&](Term i) {
        return m.in(op.getQueries(), query + i) *
               cached(j.in(op.getKeys(), key + i));
      });
      Term seen = (m - j < n[op.getWindow().value_or(INT32_MAX)])
                      .choose(j.in(op.getVisible()), n[0]);
      return (n[0] < seen)
          .choose(dot / m.make<math::SqrtOp>(d.toFloat().value), m(-INFINITY));
    };
    Term slots = m + n[1];
    Term top =
        slots.fold(m(std::numeric_limits<float>::lowest()),
                   [&](Term most, Term j) { return most.max(score(j)); });
    auto weight = [&](Term j) {
      return m.make<math::ExpOp>((score(j) - top).value);
    };
    return slots.sum([&](Term j) {
      return weight(j) * cached(j.in(op.getValues(), key + n % d));
    }) / slots.sum(weight).max(m(1));
  });
}

void qfuse::populateForwardToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerEmbed).add(lowerTail).add(lowerRmsNorm).add(lowerRotation);
  patterns.add(lowerRotate)
      .add(lowerColumns)
      .add(lowerCombine)
      .add(lowerAttention);
}
