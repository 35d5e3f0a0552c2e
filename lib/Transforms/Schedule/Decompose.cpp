//===- Decompose.cpp - Row ops as formulas --------------------------------===//

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "qfuse/Dialect/Formula.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>
#include <numeric>

namespace qfuse {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

/// The normal distribution's share under x, to within 3e-7. This is a minimax
/// fit of one ratio, at a third of the cost of `math.erf`'s three.
static Scalar accumulateNormal(Scalar x) {
  constexpr double kLimit = 5.5;
  Scalar within = min(max(x, -kLimit), kLimit), square = within * within;
  auto polynomial = [&](ArrayRef<double> terms) {
    Scalar sum = fma(square, terms[0], terms[1]);
    for (double term : terms.drop_front(2))
      sum = fma(sum, square, term);
    return sum;
  };
  Scalar above = polynomial({2.27493242e-8, 6.352132e-6, 1.68827144e-4,
                             4.67726961e-3, 3.38527858e-2, 0.398942232});
  Scalar below = polynomial({1.19750371e-6, 7.36479997e-5, 1.88445312e-3,
                             2.86459532e-2, 0.251522273, 1});
  return select(x < -kLimit, 0, fma(within, above / below, 0.5));
}

static Scalar activate(Activation kind, Scalar x) {
  using namespace std::numbers;
  switch (kind) {
  case Activation::Identity:
    return x;
  case Activation::Sigmoid:
    return 1 / (exp(-x) + 1);
  case Activation::Silu:
    return x / (exp(-x) + 1);
  case Activation::Gelu: {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    double slope = -2 * sqrt2 * inv_sqrtpi;
    return x / (exp(x * fma(x * x, 0.044715 * slope, slope)) + 1);
  }
  case Activation::GeluErf:
    return x * accumulateNormal(x);
  case Activation::Relu:
    return max(x, 0);
  }
  llvm_unreachable("an unknown activation");
}

static Value decompose(ImplicitLocOpBuilder &b, ActivateOp op) {
  return Formula::map(b, {op.getInput()}, [&](ArrayRef<Scalar> x) {
    return activate(op.getKind(), x[0]);
  });
}

static Value decompose(ImplicitLocOpBuilder &b, GateOp op) {
  return Formula::map(b, {op.getGates(), op.getValues()},
                      [&](ArrayRef<Scalar> x) {
                        Scalar gate = activate(op.getKind(), x[0]);
                        if (!op.getLimit())
                          return gate * x[1];
                        double limit = op.getLimitAttr().getValueAsDouble();
                        gate = min(gate, limit);
                        return gate * min(max(x[1], -limit), limit);
                      });
}

static Value decompose(ImplicitLocOpBuilder &b, AddOp op) {
  return Formula::map(b, {op.getInput(), op.getOther()},
                      [](ArrayRef<Scalar> x) { return x[0] + x[1]; });
}

static Value decompose(ImplicitLocOpBuilder &b, MaskOp op) {
  Formula formula(b, op.getInput(), widthOf(op));
  auto [m, i] = formula.getLoops<2>();
  Scalar x = formula.read(op.getInput(), {m, i});
  return formula.give(select(0 < formula.read(op.getFlags(), m), x, 0));
}

//===----------------------------------------------------------------------===//
// Columns
//===----------------------------------------------------------------------===//

static Value decompose(ImplicitLocOpBuilder &b, ColumnsOp op) {
  auto count = int64_t(op.getCount());
  Formula formula(b, op.getInput(), {widthOf(op) / count, count});
  auto [m, run, i] = formula.getLoops<3>();
  AffineExpr column =
      run * int64_t(op.getPeriod()) + i + int64_t(op.getFirst());
  return formula.give(formula.read(op.getInput(), {m, column}));
}

static Value decompose(ImplicitLocOpBuilder &b, RepeatOp op) {
  int64_t width = widthOf(op.getInput());
  Formula formula(b, op.getInput(), {width, widthOf(op) / width});
  auto [m, column] = formula.getLoops<2>();
  return formula.give(formula.read(op.getInput(), {m, column}));
}

// A reshape would do, but for the rows that are left over.
static Value decompose(ImplicitLocOpBuilder &b, MergeOp op) {
  int64_t width = widthOf(op.getInput()), count = widthOf(op) / width;
  Value rows = b.createOrFold<arith::DivUIOp>(
      b.createOrFold<tensor::DimOp>(op.getInput(), 0),
      arith::ConstantIndexOp::create(b, count));
  Formula formula(b, rows, {count, width});
  auto [m, piece, i] = formula.getLoops<3>();
  return formula.give(formula.read(op.getInput(), {m * count + piece, i}));
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

/// With `biases`, each piece is centred first.
template <typename Op>
static Value normalize(ImplicitLocOpBuilder &b, Op op, Value biases) {
  Value input = op.getInput(), sums;
  int64_t size = widthOf(op.getGains()), pieces = widthOf(input) / size;
  AffineExpr m, piece, i;
  bindDims(b.getContext(), m, piece, i);
  auto read = [&](Formula &formula) {
    Scalar x = formula.read(input, {m, piece, i});
    return sums ? x - formula.read(sums, {m, piece}) / double(size) : x;
  };
  auto addUp = [&](function_ref<Scalar(Scalar)> term) {
    Formula formula(b, input, {pieces, size});
    return formula.reduce(
        0, [&](Scalar total) { return total + term(read(formula)); });
  };
  if (biases)
    sums = addUp([](Scalar x) { return x; });
  Value squares = addUp([](Scalar x) { return x * x; });

  Formula formula(b, input, {pieces, size});
  Scalar x = read(formula);
  Scalar variance = formula.read(squares, {m, piece}) / double(size);
  x = x * (1 / sqrt(variance + op.getEpsilonAttr().getValueAsDouble()));
  x = x * formula.read(op.getGains(), i);
  return formula.give(biases ? x + formula.read(biases, i) : x);
}

static Value decompose(ImplicitLocOpBuilder &b, RmsNormOp op) {
  return normalize(b, op, nullptr);
}

static Value decompose(ImplicitLocOpBuilder &b, LayerNormOp op) {
  return normalize(b, op, op.getBiases());
}

static Value decompose(ImplicitLocOpBuilder &b, SoftmaxOp op) {
  AffineExpr m, i;
  bindDims(b.getContext(), m, i);
  auto start = [&] { return Formula(b, op.getInput(), widthOf(op)); };
  Formula highest = start(), powers = start(), total = start(),
          shares = start();
  Value top =
      highest.reduce(std::numeric_limits<float>::lowest(), [&](Scalar most) {
        return most.apply<arith::MaxNumFOp>(
            highest.read(op.getInput(), {m, i}));
      });
  Scalar score = powers.read(op.getInput(), {m, i});
  Value terms = powers.give(exp(score - powers.read(top, m)));
  Value sum = total.reduce(
      0, [&](Scalar earlier) { return earlier + total.read(terms, {m, i}); });
  Scalar term = shares.read(terms, {m, i});
  return shares.give(term / shares.read(sum, m));
}

static Value decompose(ImplicitLocOpBuilder &b, PickOp op) {
  AffineExpr m, j;
  bindDims(b.getContext(), m, j);
  auto readScore = [&](Formula &formula) {
    return formula.extract(
        op.getScores(),
        {formula.getIndex(m), formula.read(op.getColumns(), {m, j})});
  };
  Value sum;
  if (op.getNormalize()) {
    Formula formula(b, op.getColumns(), widthOf(op));
    sum = formula.reduce(PickOp::kEpsilon, [&](Scalar total) {
      return total + readScore(formula);
    });
  }
  Formula formula(b, op.getColumns(), widthOf(op));
  Scalar score = readScore(formula),
         scale = op.getScaleAttr().getValueAsDouble();
  return formula.give(score * (sum ? scale / formula.read(sum, m) : scale));
}

static Value decompose(ImplicitLocOpBuilder &b, MixOp op) {
  Formula formula(b, op.getPieces(), {widthOf(op), widthOf(op.getWeights())});
  auto [m, i, j] = formula.getLoops<3>();
  Scalar x = formula.read(op.getPieces(), {m, j, i});
  Scalar weight = formula.read(op.getWeights(), {m, j});
  return formula.reduce(0, [&](Scalar total) { return fma(x, weight, total); });
}

//===----------------------------------------------------------------------===//
// RoPE
//===----------------------------------------------------------------------===//

static Value decompose(ImplicitLocOpBuilder &b, RotationOp op) {
  int64_t half = std::ssize(op.getFrequencies());
  Formula formula(b, op.getPositions(), {2, half});
  auto [m, isSine, i] = formula.getLoops<3>();
  auto readTable = [&](Type element, auto values) {
    TypedAttr table =
        DenseElementsAttr::get(RankedTensorType::get(half, element), values);
    return formula.read(arith::ConstantOp::create(b, table), i);
  };
  Type f32 = b.getF32Type();
  Scalar frequency = readTable(f32, op.getFrequencies());
  if (op.getStretch()) {
    auto limit = double(op.getLimitAttr().getInt());
    Scalar excess =
        (max(formula.read(op.getExtent(), m).to(f32), limit) - limit) / limit;
    Scalar ratio = log(fma(excess, op.getStretchAttr().getValueAsDouble(), 1));
    frequency = frequency *
                exp(ratio * (formula.getIndex(i).to(f32) / double(1 - half)));
  }
  Scalar axis = op.getAxes() ? readTable(b.getI32Type(), *op.getAxes()) : 0;
  Scalar angle =
      formula.extract(op.getPositions(), {formula.getIndex(m), axis}).to(f32) *
      frequency;
  Scalar cos = angle.apply<math::CosOp>(), sin = angle.apply<math::SinOp>();
  return formula.give(select(formula.getIndex(isSine) < 1, cos, sin) *
                      op.getScaleAttr().getValueAsDouble());
}

// A head is cut into runs, of which each lies within the low half that turns,
// the high half or the rest. So the innermost loop reads contiguous columns.
static Value decompose(ImplicitLocOpBuilder &b, RotateOp op) {
  auto size = int64_t(op.getHeadSize());
  int64_t half = widthOf(op.getRotation()) / 2, length = std::gcd(size, half),
          runs = half / length;
  Formula formula(b, op.getInput(),
                  {widthOf(op) / size, size / length, length});
  auto [m, head, run, i] = formula.getLoops<4>();
  auto read = [&](AffineExpr place) {
    return formula.read(op.getInput(), {m, head * size + place});
  };
  Scalar x = op.getInterleaved()
                 ? read(2 * i + run)
                 : formula.read(op.getInput(), {m, head, run, i});
  Scalar partner =
      read(op.getInterleaved() ? 2 * i + (run + 1) % 2
                               : (run + runs) % (2 * runs) * length + i);
  Value table = tensor::ExpandShapeOp::create(
      b,
      op.getRotation().getType().clone({op.getType().getDimSize(0), 2, half}),
      op.getRotation(), ArrayRef<ReassociationIndices>{{0}, {1, 2}});
  AffineExpr angle = run % runs * length + i;
  Scalar cos = formula.read(table, {m, b.getAffineConstantExpr(0), angle});
  Scalar sin = formula.read(table, {m, b.getAffineConstantExpr(1), angle});
  Scalar own = x * cos, place = formula.getIndex(run);
  Scalar low = own - partner * sin, high = fma(partner, sin, own);
  Scalar turned = select(place < double(runs), low, high);
  return formula.give(select(place < double(2 * runs), turned, x));
}

//===----------------------------------------------------------------------===//
// Images
//===----------------------------------------------------------------------===//

/// The patch's row for axis 1, or its column for axis 2. A class token's are
/// -1.
static Scalar readCoordinate(Formula &formula, Value coordinates,
                             int64_t axis) {
  auto [m] = formula.getLoops<1>();
  return formula
      .read(coordinates, {m, getAffineConstantExpr(axis, m.getContext())})
      .to(IndexType::get(m.getContext()));
}

static Value decompose(ImplicitLocOpBuilder &b, PatchesOp op) {
  auto size = int64_t(op.getSize());
  Formula formula(b, op.getCoordinates(),
                  {3, int64_t(op.getFrames()), size, size});
  auto [m, colour, frame, y, x] = formula.getLoops<5>();
  auto locate = [&](int64_t axis, AffineExpr offset) {
    Scalar patch = max(readCoordinate(formula, op.getCoordinates(), axis), 0);
    return patch * double(size) + formula.getIndex(offset);
  };
  return formula.give(formula.extract(
      op.getPixels(), {locate(1, y), locate(2, x), formula.getIndex(colour)}));
}

/// Along one axis: a corner's entry in the table, and how near the patch is.
template <typename Op>
static std::pair<Scalar, Scalar> findCorner(Formula &formula, Op op,
                                            int64_t axis) {
  Type f32 = Float32Type::get(op.getContext());
  auto last = double(op.getSide() - 1);
  Scalar isAfter = formula.getIndex(formula.getLoops<3>()[axis]);
  Scalar steps =
      max(formula.take(axis == 1 ? op.getRows() : op.getColumns()) - 1, 1);
  Scalar place =
      max(readCoordinate(formula, op.getCoordinates(), axis), 0) * last;
  Scalar past = (place % steps).to(f32) / steps.to(f32);
  return {min(place / steps + isAfter, last),
          select(isAfter < 1, 1 - past, past)};
}

static Value decompose(ImplicitLocOpBuilder &b, CornersOp op) {
  Formula formula(b, op.getCoordinates(), {2, 2});
  Scalar y = findCorner(formula, op, 1).first,
         x = findCorner(formula, op, 2).first;
  Scalar entry = y * double(op.getSide()) + x;
  if (op.getClassToken())
    entry = select(readCoordinate(formula, op.getCoordinates(), 1) < 0, entry,
                   entry + 1);
  return formula.give(entry.to(b.getI32Type()));
}

static Value decompose(ImplicitLocOpBuilder &b, NearnessOp op) {
  Formula formula(b, op.getCoordinates(), {2, 2});
  Scalar y = findCorner(formula, op, 1).second;
  return formula.give(y * findCorner(formula, op, 2).second);
}

namespace {
struct Decompose : qfuse::impl::DecomposePassBase<Decompose> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void Decompose::runOnOperation() {
  for (func::FuncOp function : getForwardFunctions(getOperation())) {
    for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
      llvm::TypeSwitch<Operation *>(&op)
          .Case<ActivateOp, GateOp, AddOp, MaskOp, ColumnsOp, RepeatOp, MergeOp,
                RmsNormOp, LayerNormOp, SoftmaxOp, PickOp, MixOp, RotationOp,
                RotateOp, PatchesOp, CornersOp, NearnessOp>([](auto rowOp) {
            ImplicitLocOpBuilder b(rowOp.getLoc(), rowOp);
            rowOp.replaceAllUsesWith(decompose(b, rowOp));
            rowOp.erase();
          });
    }
  }
}
