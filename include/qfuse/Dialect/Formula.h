//===- Formula.h - Writing a linalg.generic as arithmetic -----------------===//
//
// A "formula" is any op of a forward function that is no kernel op. It is
// upstream's `linalg.generic`, so a model's own and an imported graph's are
// scheduled and generated alike.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_DIALECT_FORMULA_H
#define QFUSE_DIALECT_FORMULA_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "qfuse/Dialect/Rows.h"

namespace qfuse {

/// One element inside a formula: a float, an integer or a boolean. Integers are
/// signed.
class Scalar {
public:
  Scalar(mlir::ImplicitLocOpBuilder &b, mlir::Value value)
      : b(&b), value(value) {}
  /// It takes the type of whatever it is combined with.
  Scalar(double number) : number(number) {}

  friend Scalar operator+(Scalar x, Scalar y);
  friend Scalar operator-(Scalar x, Scalar y);
  friend Scalar operator*(Scalar x, Scalar y);
  friend Scalar operator/(Scalar x, Scalar y);
  friend Scalar operator%(Scalar x, Scalar y);
  friend Scalar operator<(Scalar x, Scalar y);
  friend Scalar operator-(Scalar x);
  /// x * y + z.
  friend Scalar fma(Scalar x, Scalar y, Scalar z);
  /// `yes` and `no` are not both numbers.
  friend Scalar select(Scalar condition, Scalar yes, Scalar no);
  /// These keep a NaN in `x`.
  friend Scalar max(Scalar x, Scalar bound);
  friend Scalar min(Scalar x, Scalar bound);
  friend Scalar exp(Scalar x);
  friend Scalar log(Scalar x);
  friend Scalar sqrt(Scalar x);
  friend Scalar tanh(Scalar x);
  friend Scalar abs(Scalar x);

  /// Any other op of `arith` or `math`, on this and `others`.
  template <typename Op, typename... Scalars>
  Scalar apply(Scalars... others) const {
    return {*b, Op::create(*b, value, Scalar(others).like(*this)...)};
  }
  /// One of `arith`'s casts.
  template <typename Op>
  Scalar cast(mlir::Type type) const {
    return {*b, Op::create(*b, type, value)};
  }
  /// From an integer or an index to either, or to a float.
  Scalar to(mlir::Type type) const;

  /// Null for a number.
  mlir::Value get() const { return value; }

private:
  /// The value, which for a number is a constant of `other`'s type.
  mlir::Value like(Scalar other) const;
  template <typename FloatOp, typename IntegerOp>
  static Scalar combine(Scalar x, Scalar y);

  friend class Formula;
  mlir::ImplicitLocOpBuilder *b = nullptr;
  mlir::Value value;
  double number = 0;
};

/// Builds one `linalg.generic`. Loop 0 runs over the rows, and the others are
/// as long as `sizes` says:
///
///     Formula formula(b, x, {heads, size});
///     auto [m, h, i] = formula.getLoops<3>();
///     return formula.give(formula.read(x, {m, h, i}) * formula.read(w, {i}));
class Formula {
public:
  /// `rows` is an index, or a tensor that has so many.
  Formula(mlir::ImplicitLocOpBuilder &outer, mlir::Value rows,
          ArrayRef<int64_t> sizes);

  /// `element` of each column of `inputs`: rows of one width, or arrays.
  static mlir::Value map(mlir::ImplicitLocOpBuilder &outer,
                         ArrayRef<mlir::Value> inputs,
                         function_ref<Scalar(ArrayRef<Scalar>)> element);

  template <size_t Count>
  std::array<mlir::AffineExpr, Count> getLoops() {
    std::array<mlir::AffineExpr, Count> loops;
    mlir::bindDimsList(b.getContext(), MutableArrayRef(loops));
    return loops;
  }

  /// Given more loops than `tensor` has axes, they share its last axis.
  Scalar read(mlir::Value tensor, ArrayRef<mlir::AffineExpr> at);
  /// For a place that is computed.
  Scalar extract(mlir::Value tensor, ArrayRef<Scalar> at);
  Scalar getIndex(mlir::AffineExpr loop);
  /// A scalar from outside.
  Scalar take(mlir::Value value) { return {b, value}; }

  /// Ends the formula, and returns rows that hold all of its loops' elements.
  mlir::Value give(Scalar element);
  /// Likewise, but folds the last loop into one element, from `start` on.
  mlir::Value reduce(double start, function_ref<Scalar(Scalar total)> step);

private:
  mlir::Value finish(Scalar element, mlir::Value init, size_t parallelLoops);
  mlir::Value buildEmpty(size_t loops, mlir::Type element);

  mlir::ImplicitLocOpBuilder &outer, b;
  mlir::Value rows;
  /// Of each loop.
  SmallVector<int64_t> sizes;
  mlir::Region body;
  SmallVector<mlir::Value> inputs;
  SmallVector<mlir::AffineMap> maps;
};

/// `tensor` in a shape that is dynamic only if its own is; its rows must be
/// known.
mlir::Value buildReshape(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                         ArrayRef<int64_t> shape);

/// The loop that writes the rows of a formula's first result; none if that is
/// one row.
std::optional<unsigned> findRowLoop(mlir::linalg::GenericOp op);

/// An operand, and its axis, that is as long as the loop.
std::pair<mlir::Value, unsigned> findLoopAxis(mlir::linalg::GenericOp op,
                                              unsigned loop);

/// Makes `linalg.generic` Dispatchable.
void attachFormulaInterface(mlir::MLIRContext *context);

} // namespace qfuse

#endif // QFUSE_DIALECT_FORMULA_H
