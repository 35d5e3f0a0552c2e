//===- Rows.cpp - A tensor as rows ----------------------------------------===//

#include "qfuse/Dialect/Rows.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "qfuse/ABI/Abi.h"
#include "qfuse/ABI/Api.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;

/// With these, no size in bytes can overflow.
static constexpr int64_t kMaxElements = int64_t(1) << 32,
                         kMaxRowRatio = 1 << 16;

std::optional<RowShape> RowShape::of(ShapedType type) {
  if (!type.hasRank())
    return std::nullopt;
  ArrayRef<int64_t> shape = type.getShape();
  RowShape result;
  if (shape.size() > 1 || !type.hasStaticShape()) {
    unsigned last = shape.size() - (type.hasStaticShape() ? 2 : 1), axis = 0;
    while (axis < last && shape[axis] == 1)
      ++axis;
    result = {axis, shape[axis]};
    shape = shape.drop_front(axis + 1);
  }
  int64_t room = kMaxElements / std::max<int64_t>(result.rows, 1);
  for (int64_t size : shape) {
    if (size < 1 || size > room / result.width)
      return std::nullopt;
    result.width *= size;
  }
  return result.rows == 0 ? std::nullopt : std::optional(result);
}

std::optional<RowShape> RowShape::of(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type ? of(type) : std::nullopt;
}

int64_t qfuse::getElementBytes(Type shaped) {
  Type element = cast<ShapedType>(shaped).getElementType();
  return element.isIndex() ? 8 : ceilDiv(element.getIntOrFloatBitWidth(), 8);
}

std::optional<int32_t> qfuse::getApiType(Type element) {
  Builder b(element.getContext());
  const std::pair<Type, qfuse_type> types[] = {
      {b.getF32Type(), QFUSE_F32},   {b.getF16Type(), QFUSE_F16},
      {b.getBF16Type(), QFUSE_BF16}, {b.getF64Type(), QFUSE_F64},
      {b.getI1Type(), QFUSE_BOOL},   {b.getI8Type(), QFUSE_I8},
      {b.getI16Type(), QFUSE_I16},   {b.getI32Type(), QFUSE_I32},
      {b.getI64Type(), QFUSE_I64}};
  for (auto [type, code] : types)
    if (type == element)
      return code;
  return std::nullopt;
}

SmallVector<Attribute> qfuse::getStatedShapes(Operation *op) {
  auto function = cast<FunctionOpInterface>(op);
  StringRef name = QFuseDialect::ShapeAttrHelper::getNameStr();
  SmallVector<Attribute> shapes;
  for (unsigned position : llvm::seq(function.getNumArguments()))
    shapes.push_back(function.getArgAttr(position, name));
  for (unsigned position : llvm::seq(function.getNumResults()))
    shapes.push_back(function.getResultAttr(position, name));
  return shapes;
}

// An entry's verifier sees to it that the others have one too.
bool qfuse::statesShapes(Operation *op) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  return function && function.getNumResults() != 0 &&
         function.getResultAttr(0, QFuseDialect::ShapeAttrHelper::getNameStr());
}

AffineExpr qfuse::countRows(AffineMap shape, int64_t width) {
  AffineExpr elements = getAffineConstantExpr(1, shape.getContext());
  for (AffineExpr size : shape.getResults())
    elements = elements * size;
  return elements.floorDiv(width);
}

std::optional<RowCount> RowCount::scale(int64_t more, int64_t fewer) const {
  if (more < 1 || fewer < 1 || std::max(more, fewer) > kMaxElements)
    return std::nullopt;
  int64_t common = std::gcd(times * more, per * fewer);
  RowCount result = {origin, times * more / common, per * fewer / common};
  if (std::max(result.times, result.per) > kMaxRowRatio)
    return std::nullopt;
  return result;
}

std::optional<RowCount> RowCount::ofArguments(Block &body) {
  for (Value argument : body.getArguments())
    if (std::optional<RowShape> shape = RowShape::of(argument);
        shape && shape->isDynamic())
      return RowCount{argument};
  return std::nullopt;
}

std::optional<RowCount> RowCount::ofIndex(Value index) {
  if (isa<BlockArgument>(index))
    return RowCount{index};
  Operation *op = index.getDefiningOp();
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<RowShape> shape = RowShape::of(dim.getSource());
    bool isOfRows =
        shape && shape->isDynamic() && dim.getConstantIndex() == shape->axis;
    return isOfRows ? of(dim.getSource()) : std::nullopt;
  }
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return ofIndex(op->getOperand(0));
  if (!isa<arith::MulIOp, arith::DivUIOp, arith::DivSIOp>(op))
    return std::nullopt;
  std::optional<RowCount> count = ofIndex(op->getOperand(0));
  std::optional<int64_t> factor = getConstantIntValue(op->getOperand(1));
  if (!count || !factor)
    return std::nullopt;
  return isa<arith::MulIOp>(op) ? count->scale(*factor, 1)
                                : count->scale(1, *factor);
}

static bool isReshape(Operation *op) {
  return isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         tensor::ReshapeOp>(op);
}

std::optional<RowCount> RowCount::of(Value tensor) {
  std::optional<RowShape> shape = RowShape::of(tensor);
  if (!shape)
    return std::nullopt;
  if (!shape->isDynamic())
    return RowCount{nullptr, shape->rows};
  tensor = seeThroughDispatch(tensor);
  Operation *op = tensor.getDefiningOp();
  if (Block *body = tensor.getParentBlock(); !op)
    return statesShapes(body->getParentOp()) ? RowCount{tensor}
                                             : ofArguments(*body);
  if (auto empty = dyn_cast<tensor::EmptyOp>(op))
    return ofIndex(empty.getDynamicSizes().front());
  if (auto take = dyn_cast<TakeRowsOp>(op))
    return ofIndex(take.getCount());
  if (auto writer = dyn_cast<DestinationStyleOpInterface>(op))
    return of(writer.getTiedOpOperand(cast<OpResult>(tensor))->get());

  // Any other op gives a row for each row of its first dynamic operand.
  for (Value operand : op->getOperands()) {
    std::optional<RowShape> source = RowShape::of(operand);
    if (!source || !source->isDynamic())
      continue;
    std::optional<RowCount> count = of(operand);
    bool regroups = isReshape(op) || isa<MergeOp>(op);
    return count && regroups ? count->scale(source->width, shape->width)
                             : count;
  }
  return std::nullopt;
}

std::optional<RowCount> RowCount::ofWork(Operation *op) {
  return of(isa<WriteCacheOp>(op) ? op->getOperand(0) : op->getResult(0));
}

int64_t RowCount::getCapacity() const {
  return origin ? ceilDiv(runtime::kChunkRows * times, per) : times;
}

Value RowCount::build(ImplicitLocOpBuilder &b) const {
  auto index = [&](int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  };
  if (!origin)
    return index(times);
  Value rows = origin;
  if (std::optional<RowShape> shape = RowShape::of(origin))
    rows = tensor::DimOp::create(b, origin, *shape->axis);
  if (times != 1)
    rows = arith::MulIOp::create(b, rows, index(times));
  return per == 1 ? rows : arith::DivUIOp::create(b, rows, index(per));
}

bool qfuse::isView(Operation *op) {
  if (!isReshape(op))
    return false;
  std::optional<RowShape> from = RowShape::of(op->getOperand(0)),
                          to = RowShape::of(op->getResult(0));
  return from && to && from->isDynamic() == to->isDynamic() &&
         (!from->isDynamic() || from->width == to->width);
}

Value qfuse::seeThroughDispatch(Value value) {
  auto dispatch = value.getDefiningOp<DispatchOp>();
  return dispatch ? dispatch.getBody()->back().getOperand(
                        cast<OpResult>(value).getResultNumber())
                  : value;
}

Value qfuse::findOwner(Value value) {
  value = seeThroughDispatch(value);
  while (isView(value.getDefiningOp()))
    value = seeThroughDispatch(value.getDefiningOp()->getOperand(0));
  return value;
}

SmallVector<Value> qfuse::getInputs(Operation *op) {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return SmallVector<Value>(inputs.takeVector());
}

bool qfuse::canFollow(Dispatchable op, Value input, Split split) {
  // A view may have other rows or columns than what the tasks made.
  Value made = findOwner(input);
  if (split == Split::Panels)
    return op.getAccess(input) == Access::Element &&
           made.getType() == input.getType();
  return split == Split::Rows && op.getAccess(input) != Access::Whole &&
         RowCount::of(made) == RowCount::ofWork(op);
}
