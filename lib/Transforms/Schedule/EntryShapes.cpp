//===- EntryShapes.cpp - What the runtime must know of an entry -----------===//

#include "qfuse/Transforms/Schedule/EntryShapes.h"

#include "qfuse/Dialect/Rows.h"

#include <numeric>

using namespace mlir;
using namespace qfuse;

int64_t qfuse::getChunkBytes(func::FuncOp function, unsigned argument) {
  auto bytes = function.getArgAttrOfType<IntegerAttr>(
      argument, QFuseDialect::WorkspaceAttrHelper::getNameStr());
  return bytes ? bytes.getInt() : 0;
}

/// A tensor's rows, in terms of the dynamic axes of the inputs.
static AffineExpr expressRows(Value tensor, ArrayRef<Attribute> stated) {
  MLIRContext *context = tensor.getContext();
  RowCount count = *RowCount::of(tensor);
  if (!count.origin)
    return getAffineConstantExpr(count.times, context);
  AffineExpr rows = getAffineSymbolExpr(0, context);
  auto origin = cast<BlockArgument>(count.origin);
  if (Attribute shape = stated[origin.getArgNumber()])
    rows = countRows(cast<AffineMapAttr>(shape).getValue(),
                     RowShape::of(origin).value_or(RowShape()).width);
  return (rows * count.times).floorDiv(count.per);
}

static Attribute buildSizes(ArrayRef<AffineExpr> sizes, MLIRContext *context) {
  return AffineMapAttr::get(
      AffineMap::inferFromExprList({sizes}, context).front());
}

static ArrayAttr listShapes(func::FuncOp function) {
  MLIRContext *context = function.getContext();
  ValueRange results = function.front().getTerminator()->getOperands();
  SmallVector<Value> tensors(function.getArguments());
  llvm::append_range(tensors, results);
  SmallVector<Attribute> stated = getStatedShapes(function), shapes = stated;
  for (auto [tensor, shape] : llvm::zip(tensors, shapes)) {
    if (shape)
      continue;
    SmallVector<AffineExpr> sizes;
    for (int64_t size : cast<ShapedType>(tensor.getType()).getShape())
      sizes.push_back(ShapedType::isDynamic(size)
                          ? expressRows(tensor, stated)
                          : getAffineConstantExpr(size, context));
    shape = buildSizes(sizes, context);
  }
  shapes.push_back(buildSizes(
      llvm::map_to_vector(
          results, [&](Value result) { return expressRows(result, stated); }),
      context));
  return ArrayAttr::get(context, shapes);
}

void qfuse::describeEntry(EntryOp entry, ArrayRef<func::FuncOp> variants) {
  func::FuncOp function = variants.front();
  int64_t multiple = 1;
  if (!statesShapes(function))
    function.walk([&](Dispatchable op) {
      multiple = std::lcm(multiple, RowCount::ofWork(op)->per);
    });
  entry.setSignature(function.getFunctionType());
  entry.setRowMultiple(multiple);
  entry.setChecksAttr(
      getDialect(function).getChecksAttrHelper().getAttr(function));
  if (!entry.getModel())
    entry.setShapesAttr(listShapes(function));
  if (!statesShapes(function))
    return;
  entry.setLimitsAttr(
      getDialect(function).getLimitsAttrHelper().getAttr(function));
  SmallVector<int64_t> bytes(function.getNumArguments());
  for (func::FuncOp variant : variants)
    for (auto [argument, most] : llvm::enumerate(bytes))
      most = std::max(most, getChunkBytes(variant, argument));
  entry.setChunkBytes(bytes);
}
