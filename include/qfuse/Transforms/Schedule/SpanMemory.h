//===- SpanMemory.h - Where the spans of attention meet -------------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_SPANMEMORY_H
#define QFUSE_TRANSFORMS_SCHEDULE_SPANMEMORY_H

#include "qfuse/Dialect/Ops.h"

namespace qfuse {

/// A few rows give too few tasks, so their pages are cut into "spans". This
/// memory has each span's sums for each row, and then their totals. A local
/// cache has many rows, and needs none.
struct SpanMemory {
  /// The rows times their spans are at most so many, if there are several.
  static constexpr int64_t kSumRows = 128;

  explicit SpanMemory(AttentionOp op)
      : sumWidth(op.getBatch() ? widthOf(op) : 0),
        totalWidth(2 * sumWidth / op.getCache().getType().getValueSize()) {}

  int64_t getTotalsOffset() const { return 4 * kSumRows * sumWidth; }
  int64_t getBytes() const {
    return getTotalsOffset() + 4 * runtime::kChunkRows * totalWidth;
  }

  int64_t sumWidth, totalWidth;
};

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_SPANMEMORY_H
