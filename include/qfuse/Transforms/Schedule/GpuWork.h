//===- GpuWork.h - How a GPU's workgroups share an op -----------*- C++ -*-===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_GPUWORK_H
#define QFUSE_TRANSFORMS_SCHEDULE_GPUWORK_H

#include "qfuse/Dialect/Rows.h"
#include "qfuse/Target/GPU/GpuPlan.h"

namespace qfuse {

PackedRow getPackedRow(PackActivationsOp op);

/// A "chain" is the ops of a dispatch of panels that read each other's results,
/// such as the matmuls of a gated activation and its formula.
SmallVector<SmallVector<mlir::Operation *>>
findChains(ArrayRef<mlir::Operation *> ops);

/// A workgroup takes `queries` heads that share their keys, in each row of its
/// tile, and one span of their pages.
struct AttentionWork {
  explicit AttentionWork(AttentionOp op);

  /// Up to so many rows have spans, since they would else give too few
  /// workgroups.
  static constexpr int64_t kMaxCutRows = 32;

  WarpTile getTile(bool isCut) const;
  int64_t countColumns(const WarpTile &tile) const {
    return heads * group / queries * tile.spans;
  }
  /// A span leaves for each head its sums, its highest score and its weight.
  int64_t getSpanBytes() const { return 4 * (valueSize + 2); }
  int64_t getBytes() const;

  int64_t heads, size, valueSize, group, queries;
  bool hasSpans;
};

/// The workspace of a grouped matmul. For each expert, it has how many rows
/// chose it, and then those choices. If any stack's sides work on the input, a
/// packed row for each choice follows.
struct ExpertWork {
  explicit ExpertWork(GroupedMatmulOp op);

  /// Up to so many rows seldom share an expert, so they are not sorted.
  static constexpr int64_t kMaxUnsortedRows = 4;
  static constexpr int64_t kListBytes = 4 * (runtime::kChunkRows + 4);

  bool gathers() const { return preparers != 0; }
  int64_t getSlotsOffset() const { return experts * kListBytes; }
  int64_t getBytes() const {
    return getSlotsOffset() + runtime::kChunkRows * chosen * slotBytes;
  }

  int64_t experts, chosen, n, k, preparers = 0, slotBytes = 0;
};

/// The columns of values that a workgroup of a delta rule takes.
int64_t countRecurrentColumns(DeltaRuleOp op);

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_GPUWORK_H
