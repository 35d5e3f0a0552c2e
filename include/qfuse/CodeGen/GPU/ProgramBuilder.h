//===- ProgramBuilder.h - A program's values, and its jobs ------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_GPU_PROGRAMBUILDER_H
#define QFUSE_CODEGEN_GPU_PROGRAMBUILDER_H

#include "mlir/IR/IRMapping.h"
#include "qfuse/CodeGen/GPU/DeviceBuilder.h"
#include "qfuse/Transforms/Schedule/GpuWork.h"
#include "qfuse/Transforms/Schedule/Kernels.h"

namespace qfuse {

/// Builds one tile of one `qfuse.program`, and knows where its values lie.
/// Elements are held as `hold` says.
class ProgramBuilder : public DeviceBuilder {
public:
  using Formula = mlir::linalg::GenericOp;

  ProgramBuilder(ProgramOp program, const WarpTile &tile,
                 const KernelTable &kernels)
      : DeviceBuilder(program.getLoc(), tile), program(program),
        kernels(kernels) {}

  /// Starts on a `gpu.func` whose arguments are the words.
  void enterProgram(mlir::Block *entry);
  /// Builds `body` for the workgroups that have a tile of this size. It gets
  /// the tile's first row and its first column.
  void forTile(int64_t tileRows, int64_t tileColumns,
               function_ref<void(Value row, Value column)> body);

  /// The ops that do work, in their order.
  SmallVector<mlir::Operation *> getOps();
  template <typename Op>
  Op getLast() {
    return cast<Op>(getOps().back());
  }

  /// Floats of 16 bits are held as f32, and an index as i64.
  mlir::Type hold(mlir::Type element);
  bool isInMemory(Value value) { return memories.contains(findStored(value)); }
  /// That of a weight or a batch, or a state's offset.
  Value getAddressOf(Value value) { return findMemory(value).address; }
  Value getOwnMemory(mlir::Operation *op) { return ownMemories.lookup(op); }
  /// Of a tensor or a local cache that is in memory.
  Value getRowsOf(Value value) { return toIndex(findMemory(value).rows); }
  Value getScalar(Value scalar);
  Address locateRow(Value tensor, Value row);
  /// For what is in memory, or else is a prologue's.
  Value read(Value tensor, Value row, Value column);
  void write(Value element, Value tensor, Value row, Value column);

  /// One row of a formula, by the whole workgroup.
  void buildRow(Formula op, Value row);
  /// One element of a formula that adds nothing up. `known` has the elements
  /// that need no reading, and takes this one.
  void buildElement(Formula op, Value row, Value column,
                    llvm::DenseMap<Value, Value> &known);
  /// Computes the prologue's sums for the program's one row.
  void buildPrologue();

  ProgramOp program;
  const KernelTable &kernels;
  mlir::ValueRange words;
  Value rows, columns;
  /// Set by `forTile`.
  int64_t gridRows = 0, gridColumns = 0;
  /// An op of a formula for which there is no code.
  mlir::Operation *unsupported = nullptr;

private:
  struct Memory {
    Value address, stride, rows;
  };
  /// What a formula's body works on.
  struct Point {
    Values counters, totals;
    const llvm::DenseMap<Value, Value> *known = nullptr;
  };

  /// Through views.
  Value findStored(Value value);
  Memory findMemory(Value value) { return memories.lookup(findStored(value)); }
  Value getSize(Value tensor, int64_t axis);
  std::pair<Value, Value> flatten(Value tensor, ArrayRef<Value> indices);
  Value readAt(Value tensor, ArrayRef<Value> indices);
  Value loadElement(mlir::Type element, Address address);

  Values locate(mlir::OpOperand &operand, const Point &point);
  Value readOperand(mlir::OpOperand &operand, const Point &point);
  Value compute(mlir::Operation *op, ArrayRef<Value> operands);
  Values evaluate(Formula op, const Point &point);
  Point findPoint(Formula op, Value row, Value column);
  Values runSums(Formula op, Point &point, Value first, int64_t step);

  llvm::DenseMap<Value, Memory> memories;
  llvm::DenseMap<mlir::Operation *, Value> ownMemories;
  /// The sums of a prologue.
  llvm::DenseMap<Value, Address> inShared;
  mlir::IRMapping scalars;
};

/// Each builds a whole program of its job.
void buildRows(ProgramBuilder &b);
void buildPrepare(ProgramBuilder &b);
void buildMultiply(ProgramBuilder &b);
void buildAttend(ProgramBuilder &b);
void buildJoin(ProgramBuilder &b);
void buildConvolve(ProgramBuilder &b);
void buildRecur(ProgramBuilder &b);
void buildSort(ProgramBuilder &b);
void buildGather(ProgramBuilder &b);
void buildExperts(ProgramBuilder &b);

} // namespace qfuse

#endif // QFUSE_CODEGEN_GPU_PROGRAMBUILDER_H
