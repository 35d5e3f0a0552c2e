//===- AmxDefinitions.cpp - AMX ops for a CPU that lacks them -------------===//

#include "qfuse/CodeGen/CPU/Definitions.h"

#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "qfuse/CodeGen/Common/MemoryBuilder.h"
#include "qfuse/Dialect/Ops.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace qfuse;

namespace {

/// Keeps each AMX register on the stack, with a cache line for each row.
class AmxEmulator : public MemoryBuilder {
public:
  explicit AmxEmulator(func::FuncOp function)
      : MemoryBuilder(function.getLoc(), function.getContext()),
        top(&function.front()) {
    enter(top);
  }

  void define(amx::TileZeroOp op);
  void define(amx::TileLoadOp op);
  void define(amx::TileStoreOp op);
  void define(amx::TileMulIOp op);
  void define(amx::TileMulFOp op);

private:
  using Dot = function_ref<Value(Value sums, Value weights, Value values)>;
  void defineProduct(Value result, Value values, Value weights, Value sums,
                     Dot dot);
  void forEachRow(Value tile,
                  function_ref<void(Value row, VectorType type)> body);
  Address locate(Value tile, Value row);

  Block *top;
  llvm::DenseMap<Value, Address> registers;
};

} // namespace

static VectorType getRowType(Value tile) {
  auto type = cast<amx::TileType>(tile.getType());
  return VectorType::get(type.getDimSize(1), type.getElementType());
}

Address AmxEmulator::locate(Value tile, Value row) {
  Address &start = registers[tile];
  if (!start.buffer) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(top);
    start = allocateOnStack(cast<amx::TileType>(tile.getType()).getDimSize(0) *
                            kCacheLineBytes);
  }
  return advance(start, row, kCacheLineBytes);
}

void AmxEmulator::forEachRow(Value tile,
                             function_ref<void(Value, VectorType)> body) {
  loop(index(0), index(cast<amx::TileType>(tile.getType()).getDimSize(0)), 1,
       [&](Value row) { body(row, getRowType(tile)); });
}

void AmxEmulator::define(amx::TileZeroOp op) {
  forEachRow(op, [&](Value row, VectorType type) {
    store(splat(type, 0), locate(op, row));
  });
}

void AmxEmulator::define(amx::TileLoadOp op) {
  forEachRow(op, [&](Value row, VectorType type) {
    Value from = add(op.getIndices().front(), mul(row, op.getStride()));
    store(load(type, {op.getBase(), from}), locate(op, row));
  });
}

void AmxEmulator::define(amx::TileStoreOp op) {
  forEachRow(op.getVal(), [&](Value row, VectorType type) {
    Value to = add(op.getIndices().front(), mul(row, op.getStride()));
    store(load(type, locate(op.getVal(), row)), {op.getBase(), to});
  });
}

/// Each row of the weights meets 4 bytes of a row of the values.
void AmxEmulator::defineProduct(Value result, Value values, Value weights,
                                Value sums, Dot dot) {
  forEachRow(result, [&](Value row, VectorType sumsType) {
    store(load(sumsType, locate(sums, row)), locate(result, row));
    forEachRow(weights, [&](Value line, VectorType type) {
      Value four =
          loadScalar(getI32Type(), advance(locate(values, row), line, 4));
      Value spread = vector::BroadcastOp::create(
          *this, sumsType.clone(getI32Type()), four);
      store(dot(load(sumsType, locate(result, row)),
                load(type, locate(weights, line)),
                bitcast(spread, type.getElementType())),
            locate(result, row));
    });
  });
}

void AmxEmulator::define(amx::TileMulIOp op) {
  defineProduct(op, op.getLhs(), op.getRhs(), op.getAcc(),
                [&](Value sums, Value codes, Value values) {
                  return DotOp::create(*this, sums, codes, values,
                                       !op.getIsZextRhs());
                });
}

void AmxEmulator::define(amx::TileMulFOp op) {
  defineProduct(op, op.getLhs(), op.getRhs(), op.getAcc(),
                [&](Value sums, Value weights, Value values) {
                  return PairDotOp::create(*this, sums, weights, values);
                });
}

void qfuse::defineAmxOps(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (isa_and_present<amx::AMXDialect>(op->getDialect()))
      ops.push_back(op);
  });
  if (ops.empty())
    return;
  AmxEmulator emulator(function);
  for (Operation *op : ops) {
    emulator.setInsertionPoint(op);
    llvm::TypeSwitch<Operation *>(op)
        .Case<amx::TileZeroOp, amx::TileLoadOp, amx::TileStoreOp,
              amx::TileMulIOp, amx::TileMulFOp>(
            [&](auto own) { emulator.define(own); });
  }
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}
