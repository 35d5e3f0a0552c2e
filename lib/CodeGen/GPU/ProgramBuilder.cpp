//===- ProgramBuilder.cpp - Where a program's values lie ------------------===//

#include "qfuse/CodeGen/GPU/ProgramBuilder.h"

using namespace mlir;
using namespace qfuse;

void ProgramBuilder::enterProgram(Block *entry) {
  enterKernel(entry);
  words = entry->getArguments();
  rows = toIndex(words[0]);
  columns = toIndex(words[1]);
  if (program.getRegion().empty())
    return;
  scalars.map(program.getBody()->getArguments(), words);
  for (AttachOp op : program.getOps<AttachOp>()) {
    Values given = llvm::map_to_vector(
        op.getOperands(), [&](Value operand) { return getScalar(operand); });
    given.resize(3);
    memories[op] = {given[0], given[1], given[2]};
  }
  for (KeepOp op : program.getOps<KeepOp>()) {
    Value address = getScalar(op.getAddress());
    if (op.getOwn())
      ownMemories[op.getValue().getDefiningOp()] = address;
    else
      memories[op.getValue()] = {
          address, op.getStride() ? getScalar(op.getStride()) : nullptr,
          words[0]};
  }
}

// Workgroups with the same columns are neighbours, and so share weights in L2.
void ProgramBuilder::forTile(int64_t tileRows, int64_t tileColumns,
                             function_ref<void(Value, Value)> body) {
  gridRows = tileRows;
  gridColumns = tileColumns;
  Value count = ceilDiv(rows, tileRows);
  Value row = mul(arith::RemUIOp::create(*this, cluster, count), tileRows);
  Value column =
      mul(arith::DivUIOp::create(*this, cluster, count), tileColumns);
  when(less(column, columns), [&] { body(row, column); });
}

SmallVector<Operation *> ProgramBuilder::getOps() {
  return llvm::to_vector_of<Operation *>(program.getOps<Dispatchable>());
}

Type ProgramBuilder::hold(Type element) {
  if (isHalfFloat(element))
    return getF32Type();
  return element.isIndex() ? getI64Type() : element;
}

Value ProgramBuilder::getScalar(Value scalar) {
  if (Value known = scalars.lookupOrNull(scalar))
    return known;
  Operation *op = scalar.getDefiningOp();
  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && dim.getConstantIndex())
    return toAddress(getSize(dim.getSource(), *dim.getConstantIndex()));
  return compute(op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                   return getScalar(operand);
                 }));
}

Value ProgramBuilder::findStored(Value value) {
  while (isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Value ProgramBuilder::getSize(Value tensor, int64_t axis) {
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.isDynamicDim(axis))
    return index(type.getDimSize(axis));
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return toIndex(getScalar(empty.getDynamicSizes().front()));
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    return getSize(fill.output(), axis);
  Memory memory = findMemory(tensor);
  // Only an image is dynamic in its columns too, and it is dense.
  if (!RowShape::of(type) && axis == 1)
    return div(toIndex(memory.stride), 4 * type.getDimSize(2));
  return memory.rows ? toIndex(memory.rows) : rows;
}

Address ProgramBuilder::locateRow(Value tensor, Value row) {
  Memory memory = findMemory(tensor);
  return jump(memory.address, row, memory.stride);
}

std::pair<Value, Value> ProgramBuilder::flatten(Value tensor,
                                                ArrayRef<Value> indices) {
  auto type = cast<ShapedType>(tensor.getType());
  std::optional<RowShape> shape = RowShape::of(type);
  std::optional<unsigned> rowAxis = shape ? shape->axis : 0;
  Value column;
  for (int64_t axis :
       llvm::seq<int64_t>(rowAxis ? *rowAxis + 1 : 0, type.getRank()))
    column = column ? add(mul(column, type.getDimSize(axis)), indices[axis])
                    : indices[axis];
  return {rowAxis ? indices[*rowAxis] : index(0), column ? column : index(0)};
}

Value ProgramBuilder::readAt(Value tensor, ArrayRef<Value> indices) {
  auto [row, column] = flatten(tensor, indices);
  return read(tensor, row, column);
}

Value ProgramBuilder::loadElement(Type element, Address address) {
  if (std::optional<FloatKind> kind = getFloatKind(element))
    return getFloats(1, *kind, address).front();
  Type type = hold(element);
  if (type.getIntOrFloatBitWidth() >= 8)
    return get(type, address);
  return arith::TruncIOp::create(*this, type, get(getI8Type(), address));
}

Value ProgramBuilder::read(Value tensor, Value row, Value column) {
  Operation *op = tensor.getDefiningOp();
  Type element = cast<ShapedType>(tensor.getType()).getElementType();
  if (isView(op)) {
    int64_t from = RowShape::of(op->getOperand(0))->width,
            to = RowShape::of(tensor)->width;
    if (from == to)
      return read(op->getOperand(0), row, column);
    Value place = add(mul(row, to), column);
    return read(op->getOperand(0), div(place, from), rem(place, from));
  }
  if (memories.contains(tensor))
    return loadElement(element, advance(locateRow(tensor, row), column,
                                        getElementBytes(tensor.getType())));
  if (inShared.contains(tensor))
    return getFloat(advance(inShared[tensor], column, 4));
  if (auto fill = dyn_cast<linalg::FillOp>(op))
    return getScalar(fill.value());
  if (auto pack = dyn_cast<PackActivationsOp>(op))
    return read(pack.getInput(), row, column);
  if (auto formula = dyn_cast<Formula>(op))
    return evaluate(formula, findPoint(formula, row, column)).front();
  return constant(getZeroAttr(hold(element)));
}

void ProgramBuilder::write(Value element, Value tensor, Value row,
                           Value column) {
  if (inShared.contains(tensor))
    return put(element, advance(inShared[tensor], column, 4));
  Address address = advance(locateRow(tensor, row), column,
                            getElementBytes(tensor.getType()));
  if (std::optional<FloatKind> kind =
          getFloatKind(cast<ShapedType>(tensor.getType()).getElementType()))
    return putFloat(element, *kind, address);
  if (element.getType().getIntOrFloatBitWidth() < 8)
    element = arith::ExtUIOp::create(*this, getI8Type(), element);
  put(element, address);
}

void ProgramBuilder::buildPrologue() {
  for (Formula op : program.getOps<Formula>()) {
    Value sums = op.getResult(0);
    if (isInMemory(sums) || op.getIndexingMapsArray().back().isPermutation())
      continue;
    inShared[sums] = takeShared(4 * RowShape::of(sums)->width);
    buildRow(op, index(0));
    barrier();
  }
}
