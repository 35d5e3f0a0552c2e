//===- IndexBuilder.cpp - Loops and index arithmetic ----------------------===//

#include "qfuse/Transforms/IndexBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace qfuse;

void IndexBuilder::enter(Block *block) {
  entry = block;
  constants.clear();
  setInsertionPointToEnd(block);
}

MemRefType IndexBuilder::getBytesType() {
  return MemRefType::get(ShapedType::kDynamic, getI8Type());
}

Value IndexBuilder::constant(TypedAttr value) {
  Value &result = constants[value];
  if (!result) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(entry);
    result = arith::ConstantOp::create(*this, value);
  }
  return result;
}

Value IndexBuilder::viewBytes(Value bytes, Value offset) {
  Value rest = sub(memref::DimOp::create(*this, bytes, index(0)), offset);
  return view(bytes, offset, ShapedType::kDynamic, getI8Type(), rest);
}

Value IndexBuilder::view(Value bytes, Value offset, ArrayRef<int64_t> shape,
                         Type element, ValueRange sizes) {
  return memref::ViewOp::create(*this, MemRefType::get(shape, element), bytes,
                                offset, sizes);
}

Value IndexBuilder::loadIndex(Value integers, Value at) {
  return arith::IndexCastOp::create(
      *this, getIndexType(), memref::LoadOp::create(*this, integers, at));
}

void IndexBuilder::storeIndex(Value value, Value integers, Value at) {
  memref::StoreOp::create(
      *this, arith::IndexCastOp::create(*this, getI32Type(), value), integers,
      at);
}

void IndexBuilder::branch(Value condition, function_ref<void()> then,
                          function_ref<void()> otherwise) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  then();
  setInsertionPointToStart(op.elseBlock());
  otherwise();
}

void IndexBuilder::switchOn(Value value, ArrayRef<int64_t> starts,
                            function_ref<void(size_t, Value)> body) {
  auto runLast = [&] {
    body(starts.size() - 1, sub(value, index(starts.back())));
  };
  if (starts.size() == 1)
    return runLast();
  branch(
      less(value, index(starts.back())),
      [&] { switchOn(value, starts.drop_back(), body); }, runLast);
}

void IndexBuilder::when(Value condition, function_ref<void()> then) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  then();
}

void IndexBuilder::loop(Value begin, Value end, int64_t step,
                        function_ref<void(Value)> body) {
  Values none;
  loop(begin, end, step, none, body);
}

void IndexBuilder::loop(Value begin, Value end, int64_t step, Values &carried,
                        function_ref<void(Value)> body) {
  auto op = scf::ForOp::create(*this, begin, end, index(step), carried);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  carried.assign(op.getRegionIterArgs().begin(), op.getRegionIterArgs().end());
  body(op.getInductionVar());
  if (!carried.empty())
    scf::YieldOp::create(*this, carried);
  carried = op.getResults();
}

scf::ForallOp IndexBuilder::parallelLoop(Value count,
                                         function_ref<void(Value)> body) {
  auto op = scf::ForallOp::create(*this, ArrayRef<OpFoldResult>{count},
                                  /*outputs=*/ValueRange(), std::nullopt);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(op.getInductionVar(0));
  return op;
}

void IndexBuilder::repeat(int64_t count, Values &carried,
                          function_ref<void(Value)> body) {
  if (count == 1)
    body(nullptr);
  if (count > 1)
    loop(index(0), index(count), 1, carried, body);
}

void IndexBuilder::repeat(int64_t count, function_ref<void(Value)> body) {
  Values none;
  repeat(count, none, body);
}
