//===- ForwardToLinalg.h - The forward pass's reference -------------------===//
//
// Each op becomes its description, element by element. This shares nothing
// with the vector code.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CONVERSION_FORWARDTOLINALG_H
#define QFUSE_CONVERSION_FORWARDTOLINALG_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "qfuse/Dialect/Ops.h"

namespace qfuse {

void populateForwardToLinalgPatterns(mlir::RewritePatternSet &patterns);
/// Its share for the ops that mix tokens or experts.
void populateMixersToLinalgPatterns(mlir::RewritePatternSet &patterns);

/// An f32 or an index, with the operators that a formula needs.
struct Term {
  using Value = mlir::Value;

  mlir::ImplicitLocOpBuilder &b;
  Value value;

  bool isIndex() const { return value.getType().isIndex(); }
  Term operator()(double number) const {
    mlir::TypedAttr attribute = b.getF32FloatAttr(float(number));
    return {b, mlir::arith::ConstantOp::create(b, attribute)};
  }
  Term operator[](int64_t number) const {
    return {b, mlir::arith::ConstantIndexOp::create(b, number)};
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
  Term operator+(Term x) const {
    return with<mlir::arith::AddFOp, mlir::arith::AddIOp>(x);
  }
  Term operator-(Term x) const {
    return with<mlir::arith::SubFOp, mlir::arith::SubIOp>(x);
  }
  Term operator*(Term x) const {
    return with<mlir::arith::MulFOp, mlir::arith::MulIOp>(x);
  }
  Term operator/(Term x) const {
    return with<mlir::arith::DivFOp, mlir::arith::DivSIOp>(x);
  }
  Term operator%(Term x) const {
    return with<mlir::arith::RemFOp, mlir::arith::RemSIOp>(x);
  }
  Term max(Term x) const {
    return with<mlir::arith::MaximumFOp, mlir::arith::MaxSIOp>(x);
  }
  Term operator<(Term x) const {
    return isIndex()
               ? make<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::slt,
                                           value, x.value)
               : make<mlir::arith::CmpFOp>(mlir::arith::CmpFPredicate::OLT,
                                           value, x.value);
  }
  Term choose(Term yes, Term no) const {
    return make<mlir::arith::SelectOp>(value, yes.value, no.value);
  }
  Term min(Term x) const {
    return with<mlir::arith::MinimumFOp, mlir::arith::MinSIOp>(x);
  }
  Term exp() const { return make<mlir::math::ExpOp>(value); }
  Term sqrt() const { return make<mlir::math::SqrtOp>(value); }
  Term toInteger() const {
    return make<mlir::arith::IndexCastOp>(b.getI32Type(), value);
  }
  Term toFloat() const {
    return make<mlir::arith::SIToFPOp>(
        b.getF32Type(),
        make<mlir::arith::IndexCastOp>(b.getI64Type(), value).value);
  }

  /// tensor[this], or tensor[this, column]; integers come as indices. An array
  /// has just the column.
  Term in(Value tensor, std::optional<Term> column = std::nullopt) const {
    SmallVector<Value> at = {value};
    if (column && mlir::cast<mlir::ShapedType>(tensor.getType()).getRank() == 1)
      at.clear();
    if (column)
      at.push_back(column->value);
    Term element = make<mlir::tensor::ExtractOp>(tensor, at);
    return element.value.getType().isF32()
               ? element
               : make<mlir::arith::IndexCastOp>(b.getIndexType(),
                                                element.value);
  }
  Term rowsOf(Value tensor) const {
    return make<mlir::tensor::DimOp>(tensor, 0);
  }

  /// Folds the indices from 0 up to this one.
  Term fold(Term start, function_ref<Term(Term total, Term index)> body) const {
    auto loop =
        mlir::scf::ForOp::create(b, (*this)[0].value, value, (*this)[1].value,
                                 mlir::ValueRange(start.value));
    mlir::OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    mlir::scf::YieldOp::create(
        b,
        body({b, loop.getRegionIterArg(0)}, {b, loop.getInductionVar()}).value);
    return {b, loop.getResult(0)};
  }
  Term sum(function_ref<Term(Term index)> body) const {
    return fold((*this)(0),
                [&](Term total, Term i) { return total + body(i); });
  }
};

/// Replaces `op` by a tensor with a row for each `joined` of its first operand.
mlir::LogicalResult tabulate(mlir::Operation *op,
                             mlir::PatternRewriter &rewriter,
                             function_ref<Term(Term m, Term n)> element,
                             int64_t joined = 1);

} // namespace qfuse

#endif // QFUSE_CONVERSION_FORWARDTOLINALG_H
