//===- Launches.h - Dispatches as a GPU's programs --------------*- C++ -*-===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_LAUNCHES_H
#define QFUSE_TRANSFORMS_SCHEDULE_LAUNCHES_H

#include "mlir/IR/IRMapping.h"
#include "qfuse/Transforms/Schedule/GpuWork.h"
#include "qfuse/Transforms/Schedule/TaskBuilder.h"

namespace qfuse {

/// The first kernel's tiles, cut down until they suit all of `kernels`. With
/// `rows`, only those that a launch of so many could take, as for any number.
/// With `columns`, they have clusters only if so many would not fill a GPU.
SmallVector<WarpTile> fitTiles(ArrayRef<KernelOp> kernels, int64_t rows = 0,
                               int64_t columns = 0);

ProgramOp createProgram(mlir::Location loc, const Twine &name, Job job,
                        ArrayRef<WarpTile> tiles);

/// Copies ops into a program, and gathers the words that it needs for them.
class Outliner {
public:
  using Value = mlir::Value;

  Outliner(TaskBuilder &b, ProgramOp program, Value rows, int64_t columns);

  /// Returns the copy. Unless `keeps`, its results get no memory.
  mlir::Operation *add(mlir::Operation *op, bool keeps = true);
  void addCopy(Value tensor, const Place &to);
  void launch();

private:
  Value pass(Value host);
  Value import(Value value);
  Value importScalar(Value argument);
  void keep(mlir::Operation *op, mlir::Operation *copy);

  TaskBuilder &b;
  ProgramOp program;
  mlir::ImplicitLocOpBuilder inner;
  mlir::IRMapping copies;
  SmallVector<Value> words;
};

/// Builds the launches of one forward function.
class Launcher {
public:
  Launcher(TaskBuilder &b, mlir::func::FuncOp source) : b(b), source(source) {}

  void launch(DispatchOp dispatch);
  void copy(mlir::Value tensor, const Place &to);

private:
  using Ops = SmallVector<mlir::Operation *>;

  Outliner start(Job job, ArrayRef<WarpTile> tiles, int64_t columns);
  /// Runs `ops`, after `prologue`'s if there is one.
  void run(Job job, ArrayRef<WarpTile> tiles, int64_t columns,
           ArrayRef<mlir::Operation *> ops, DispatchOp prologue = nullptr);
  void launchRows(const Ops &ops);
  void launchPanels(const Ops &ops, DispatchOp prologue);
  void launchAttention(AttentionOp op, DispatchOp prologue);
  void launchExperts(GroupedMatmulOp op);
  void launchAfter(DispatchOp prologue, DispatchOp dispatch);

  TaskBuilder &b;
  mlir::func::FuncOp source;
  mlir::Value rows;
  /// Waits for the next dispatch.
  DispatchOp pending;
  int64_t programs = 0;
};

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_LAUNCHES_H
