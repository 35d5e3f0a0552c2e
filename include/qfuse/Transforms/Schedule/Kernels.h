//===- Kernels.h - Which kernel serves a weight ---------------------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_KERNELS_H
#define QFUSE_TRANSFORMS_SCHEDULE_KERNELS_H

#include "qfuse/Dialect/Rows.h"
#include "qfuse/Target/KernelPlan.h"

namespace qfuse {

/// Equal decoder blocks take their weights as arguments, so a kernel is found
/// by a weight's type and not by its parameter.
class KernelTable {
public:
  /// `isa` is null for a GPU.
  KernelTable(mlir::ModuleOp module, const InstructionSet *isa);

  /// Refuses a function with a weight for which `find` would give null.
  mlir::LogicalResult check(mlir::Operation *function) const;

  KernelOp find(mlir::Value weight) const;
  KernelPlan getPlan(KernelOp kernel) const {
    return {getLayout(kernel.getType()), kernel.getActivations(), *isa};
  }

  /// One kernel for each form in which the matmuls read the packed rows. A GPU
  /// has one form.
  SmallVector<KernelOp, 1> findPackings(PackActivationsOp op) const;

  const InstructionSet *isa;

private:
  llvm::DenseMap<mlir::Type, KernelOp> kernels;
};

/// The workspace that a grouped matmul needs while it runs: five vectors of
/// i32, and then a slot of packed activations for each choice.
struct ExpertMemory {
  ExpertMemory(GroupedMatmulOp op, const KernelTable &kernels);

  static constexpr int64_t kVectors = 5;
  int64_t getBytes() const {
    return kVectors * vectorBytes + slots * slotBytes;
  }

  /// An expert's first slot is a multiple of `slotUnit`.
  int64_t slotUnit = 1, slotBytes = 0, slots, vectorBytes;
};

/// The ops that use `value`, also as a dispatch's result or within their
/// regions, each once.
SmallVector<mlir::Operation *> findReaders(mlir::Value value);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_KERNELS_H
