//===- Formula.cpp - Writing a linalg.generic as arithmetic ---------------===//

#include "qfuse/Dialect/Formula.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace qfuse;

//===----------------------------------------------------------------------===//
// Scalar
//===----------------------------------------------------------------------===//

Value Scalar::like(Scalar other) const {
  if (value)
    return value;
  Type type = other.value.getType();
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(*other.b,
                                     other.b->getFloatAttr(type, number));
  return arith::ConstantOp::create(
      *other.b, other.b->getIntegerAttr(type, int64_t(number)));
}

Scalar Scalar::to(Type type) const {
  if (value.getType() == type)
    return *this;
  if (isa<FloatType>(type))
    return {*b, arith::SIToFPOp::create(*b, type,
                                        value.getType().isIndex()
                                            ? to(b->getI64Type()).value
                                            : value)};
  return {*b, arith::IndexCastOp::create(*b, type, value)};
}

template <typename FloatOp, typename IntegerOp>
Scalar Scalar::combine(Scalar x, Scalar y) {
  if (!x.value)
    x = {*y.b, x.like(y)};
  return isa<FloatType>(x.value.getType()) ? x.apply<FloatOp>(y)
                                           : x.apply<IntegerOp>(y);
}

namespace qfuse {

Scalar operator+(Scalar x, Scalar y) {
  return Scalar::combine<arith::AddFOp, arith::AddIOp>(x, y);
}

Scalar operator-(Scalar x, Scalar y) {
  return Scalar::combine<arith::SubFOp, arith::SubIOp>(x, y);
}

Scalar operator*(Scalar x, Scalar y) {
  return Scalar::combine<arith::MulFOp, arith::MulIOp>(x, y);
}

Scalar operator/(Scalar x, Scalar y) {
  return Scalar::combine<arith::DivFOp, arith::DivSIOp>(x, y);
}

Scalar operator%(Scalar x, Scalar y) {
  return Scalar::combine<arith::RemFOp, arith::RemSIOp>(x, y);
}

Scalar operator<(Scalar x, Scalar y) {
  ImplicitLocOpBuilder &b = x.b ? *x.b : *y.b;
  Value left = x.like(y), right = y.like(x);
  if (isa<FloatType>(left.getType()))
    return {b,
            arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, left, right)};
  return {b, arith::CmpIOp::create(b, arith::CmpIPredicate::slt, left, right)};
}

Scalar operator-(Scalar x) { return x.apply<arith::NegFOp>(); }

Scalar fma(Scalar x, Scalar y, Scalar z) { return x.apply<math::FmaOp>(y, z); }

Scalar select(Scalar condition, Scalar yes, Scalar no) {
  Value first = yes.like(no);
  return {*condition.b, arith::SelectOp::create(*condition.b, condition.value,
                                                first, no.like(yes))};
}

Scalar max(Scalar x, Scalar bound) { return select(x < bound, bound, x); }
Scalar min(Scalar x, Scalar bound) { return select(bound < x, bound, x); }
Scalar exp(Scalar x) { return x.apply<math::ExpOp>(); }
Scalar log(Scalar x) { return x.apply<math::LogOp>(); }
Scalar sqrt(Scalar x) { return x.apply<math::SqrtOp>(); }
Scalar tanh(Scalar x) { return x.apply<math::TanhOp>(); }
Scalar abs(Scalar x) { return x.apply<math::AbsFOp>(); }

} // namespace qfuse

//===----------------------------------------------------------------------===//
// Formula
//===----------------------------------------------------------------------===//

Formula::Formula(ImplicitLocOpBuilder &outer, Value rows,
                 ArrayRef<int64_t> sizes)
    : outer(outer), b(outer.getLoc(), outer.getContext()),
      rows(rows.getType().isIndex()
               ? rows
               : outer.createOrFold<tensor::DimOp>(rows, 0)),
      sizes{getConstantIntValue(this->rows).value_or(ShapedType::kDynamic)} {
  llvm::append_range(this->sizes, sizes);
  b.setInsertionPointToStart(&body.emplaceBlock());
}

Value Formula::map(ImplicitLocOpBuilder &outer, ArrayRef<Value> inputs,
                   function_ref<Scalar(ArrayRef<Scalar>)> element) {
  Formula formula(outer, inputs.front(), widthOf(inputs.front()));
  std::array loops = formula.getLoops<2>();
  return formula.give(element(llvm::map_to_vector(inputs, [&](Value input) {
    int64_t rank = cast<ShapedType>(input.getType()).getRank();
    return formula.read(input, ArrayRef(loops).take_back(rank));
  })));
}

/// Which of `rank` axes become each of `fewer`: the last takes all the rest.
static SmallVector<ReassociationIndices> joinLastAxes(int64_t rank,
                                                      int64_t fewer) {
  SmallVector<ReassociationIndices> groups(fewer);
  for (int64_t axis : llvm::seq(rank))
    groups[std::min(axis, fewer - 1)].push_back(axis);
  return groups;
}

Scalar Formula::read(Value tensor, ArrayRef<AffineExpr> at) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (std::ssize(at) > type.getRank()) {
    SmallVector<int64_t> shape(type.getShape().drop_back());
    for (AffineExpr loop : at.drop_front(shape.size()))
      shape.push_back(sizes[cast<AffineDimExpr>(loop).getPosition()]);
    tensor = tensor::ExpandShapeOp::create(
        outer, type.clone(shape), tensor,
        joinLastAxes(std::ssize(at), type.getRank()));
  }
  inputs.push_back(tensor);
  maps.push_back(AffineMap::get(sizes.size(), 0, at, b.getContext()));
  return take(body.addArgument(type.getElementType(), b.getLoc()));
}

Scalar Formula::extract(Value tensor, ArrayRef<Scalar> at) {
  Scalar row = getIndex(b.getAffineDimExpr(0));
  auto indices = llvm::map_to_vector(at, [&](Scalar index) {
    return take(index.like(row)).to(b.getIndexType()).value;
  });
  return take(tensor::ExtractOp::create(b, tensor, indices));
}

Scalar Formula::getIndex(AffineExpr loop) {
  return take(
      linalg::IndexOp::create(b, cast<AffineDimExpr>(loop).getPosition()));
}

Value Formula::buildEmpty(size_t loops, Type element) {
  return tensor::EmptyOp::create(
      outer, ArrayRef(sizes).take_front(loops), element,
      ShapedType::isDynamic(sizes.front()) ? ValueRange(rows) : ValueRange());
}

Value Formula::give(Scalar element) {
  Type type = element.value.getType();
  body.addArgument(type, b.getLoc());
  return finish(element, buildEmpty(sizes.size(), type), sizes.size());
}

Value Formula::reduce(double start, function_ref<Scalar(Scalar)> step) {
  // The total must be the last argument, but `step` may read more inputs.
  Value stand = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
  Scalar element = step(take(stand));
  stand.replaceAllUsesWith(body.addArgument(stand.getType(), b.getLoc()));
  stand.getDefiningOp()->erase();

  Value first =
      arith::ConstantOp::create(outer, b.getF32FloatAttr(float(start)));
  Value empty = buildEmpty(sizes.size() - 1, first.getType());
  return finish(element,
                linalg::FillOp::create(outer, first, empty).getResult(0),
                sizes.size() - 1);
}

Value Formula::finish(Scalar element, Value init, size_t parallelLoops) {
  linalg::YieldOp::create(b, element.value);
  maps.push_back(
      b.getMultiDimIdentityMap(sizes.size()).getMajorSubMap(parallelLoops));
  SmallVector<utils::IteratorType> kinds(parallelLoops,
                                         utils::IteratorType::parallel);
  kinds.resize(sizes.size(), utils::IteratorType::reduction);
  auto op = linalg::GenericOp::create(outer, init.getType(), inputs, init, maps,
                                      kinds);
  op.getRegion().takeBody(body);
  if (parallelLoops <= 2)
    return op.getResult(0);
  return tensor::CollapseShapeOp::create(
      outer, op.getResult(0), joinLastAxes(int64_t(parallelLoops), 2));
}

Value qfuse::buildReshape(ImplicitLocOpBuilder &b, Value tensor,
                          ArrayRef<int64_t> shape) {
  auto from = cast<RankedTensorType>(tensor.getType());
  RankedTensorType to = from.clone(shape);
  if (from == to)
    return tensor;
  auto sizes = llvm::map_to_vector(shape, [&](int64_t size) {
    if (ShapedType::isStatic(size))
      return RowCount{nullptr, size}.build(b);
    return RowCount::of(tensor)
        ->scale(RowShape::of(from)->width, RowShape::of(to)->width)
        .value_or(RowCount())
        .build(b);
  });
  return tensor::ReshapeOp::create(b, to, tensor,
                                   tensor::FromElementsOp::create(b, sizes));
}
