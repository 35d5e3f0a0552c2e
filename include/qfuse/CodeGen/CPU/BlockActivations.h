//===- BlockActivations.h - A tile's packed rows --------------------------===//

#ifndef QFUSE_CODEGEN_CPU_BLOCKACTIVATIONS_H
#define QFUSE_CODEGEN_CPU_BLOCKACTIVATIONS_H

#include "qfuse/CodeGen/CPU/KernelBuilder.h"

namespace qfuse {

/// One block's records for a tile of rows, as registers. Each value fills all
/// lanes, unless a matrix instruction takes it.
class BlockActivations {
public:
  using Value = mlir::Value;

  BlockActivations(KernelBuilder &b, Address records, int64_t blockSize)
      : b(b), plan(b.plan), records(records), record(plan.record(blockSize)) {}

  /// The steps that one load serves, which must stay in one iteration of a
  /// loop.
  int64_t stepsPerLoad() const;

  /// Takes `step` and `skipped` from BlockWeights::forEachStep. Unless they
  /// are bytes, `part` is the lane within the step.
  Value values(int64_t row, int64_t step, Value skipped, int64_t part);

  /// What the row's sums begin a run with.
  Value start(int64_t row, int64_t run);
  Factors factors(int64_t row);

private:
  Value loadOnce(mlir::VectorType type, int64_t row, int64_t byte,
                 Value skipped);
  Value broadcast(mlir::Type element, int64_t row, int64_t byte, Value skipped,
                  int64_t loadBytes);

  KernelBuilder &b;
  const KernelPlan &plan;
  Address records;
  KernelPlan::Record record;
  llvm::DenseMap<std::pair<Value, int64_t>, Value> loaded;
};

} // namespace qfuse

#endif // QFUSE_CODEGEN_CPU_BLOCKACTIVATIONS_H
