//===- TaskBuilder.h - From planned tensors to loops ----------------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_TASKBUILDER_H
#define QFUSE_TRANSFORMS_SCHEDULE_TASKBUILDER_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Formula.h"
#include "qfuse/Transforms/Schedule/Kernels.h"
#include "qfuse/Transforms/Schedule/MatmulTasks.h"

namespace qfuse {

/// Where a tensor's rows lie when the code runs. A local cache has its rows
/// too. Anything else has just `bytes`, which for a state is its offset.
struct Place {
  mlir::Value bytes, rows, stride;
};

/// Builds the loops of one forward function, and knows where its values lie.
class TaskBuilder : public IndexBuilder {
public:
  TaskBuilder(mlir::Location loc, const KernelTable &kernels,
              mlir::SymbolTable &symbols)
      : IndexBuilder(loc, loc.getContext()), kernels(kernels),
        symbols(symbols) {}

  /// For a value in scratch memory, this is valid only in the task at hand.
  Place locate(Value value);
  /// The memory that the plan gives as an op's place `position`.
  Value locatePlanned(mlir::Operation *op, size_t position);
  /// On a GPU, the device's copy of weights or of a constant.
  Value viewOnDevice(Value bytes);
  /// The packed rows as `kernel` reads them.
  Value locatePacking(Value packed, KernelOp kernel);
  /// A scalar that the function takes, or a `!qfuse.batch`'s bytes.
  Value getArgument(Value argument) { return places.lookup(argument).bytes; }
  Value countRows(const RowCount &count);
  BindingOp bind(int64_t slot);
  /// The bytes of a constant, which the object holds once.
  Value viewConstant(mlir::ElementsAttr elements);

  /// `count` elements of one row, from column `first` on.
  Value viewRow(Value tensor, Value row, Value first, int64_t count);
  Value viewRow(Value tensor, Value row) {
    return viewRow(tensor, row, index(0), widthOf(tensor));
  }
  /// A matrix whose columns include the rows' padding.
  Value viewMatrix(Value tensor);
  /// A memref of the tensor's own shape.
  Value viewTensor(const Place &place, mlir::Type tensor);

  void needScratch(int64_t bytes) {
    scratchBytes = std::max(scratchBytes, bytes);
  }

  const KernelTable &kernels;
  mlir::SymbolTable &symbols;
  Value pool, bindings;
  /// A part of the workspace, and how many chunks its rows make; at least 1.
  struct Workspace {
    Value bytes, chunks;
  };
  /// By the origin of the rows. That of the null origin serves all others.
  llvm::DenseMap<Value, Workspace> workspaces;
  /// Of arguments, weights, arrays and states.
  llvm::DenseMap<Value, Place> places;
  /// The caller's memory for each result.
  SmallVector<Place> results;
  int64_t scratchBytes = 0;

private:
  Place locateResult(mlir::OpResult value);
};

/// One task's share of an op: a row, or a panel.
void buildTask(TaskBuilder &b, mlir::linalg::GenericOp op, Split split,
               mlir::Value index);
void buildTask(TaskBuilder &b, EmbedOp op, mlir::Value row);
void buildTask(TaskBuilder &b, TakeRowsOp op, mlir::Value row);
void buildTask(TaskBuilder &b, TopKOp op, mlir::Value row);
void buildTask(TaskBuilder &b, PackActivationsOp op, mlir::Value row);
void buildTask(TaskBuilder &b, MatmulOp op, mlir::Value panel);
void buildTask(TaskBuilder &b, WriteCacheOp op, mlir::Value row);

/// All loops of an op that splits in its own way.
void buildLoops(TaskBuilder &b, AttentionOp op);
void buildLoops(TaskBuilder &b, ConvolveOp op);
void buildLoops(TaskBuilder &b, DeltaRuleOp op);
void buildLoops(TaskBuilder &b, GroupedMatmulOp op);

/// An integer that orders scores, and equal ones by their `place` from the end.
/// So NaN cannot confuse a `qfuse.top_k`, each round of which takes the highest
/// rank under the last.
mlir::Value buildRank(IndexBuilder &b, mlir::Value score, mlir::Value place);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_TASKBUILDER_H
