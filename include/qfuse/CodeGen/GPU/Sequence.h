//===- Sequence.h - What a row sees of its batch ----------------*- C++ -*-===//

#ifndef QFUSE_CODEGEN_GPU_SEQUENCE_H
#define QFUSE_CODEGEN_GPU_SEQUENCE_H

#include "qfuse/CodeGen/GPU/ProgramBuilder.h"

namespace qfuse {

/// A row's `runtime::Batch::Row`.
Address locateBatchRow(ProgramBuilder &b, mlir::Value batch, mlir::Value row);

/// A row's segment, and its pages of one cache. A local cache is one segment,
/// with no past.
class CacheView {
public:
  using Value = mlir::Value;

  CacheView(ProgramBuilder &b, Value cache, Value batch, Value row);

  /// Narrows a local cache to the row's own sequence.
  void findSequence(AttentionOp op);
  /// The row of the bias for a page, and for the row so many further on.
  Value findBiasRow(AttentionOp op, Value further, Value page);

  Address locatePiece(Value page, Value head);
  /// Whether the token in that slot is no padding.
  Value isVisible(Value slot);
  /// The slots from the first that the row sees to the last that `count` rows
  /// from it on do. `ahead` is the attention's, or null.
  std::pair<Value, Value> findSeen(Value count, Value ahead);
  /// The last slot that the row so many further on sees.
  Value findLastSeen(Value further, Value ahead);

  CacheType type;
  runtime::CacheLayout layout;
  Value firstRow, rows, slot;

private:
  ProgramBuilder &b;
  Value row, start, pages, visible;
  /// Of a local cache: the row's sequence, its first page and its keys, and
  /// each sequence's rows.
  Value sequence, firstPage, keys, share;
  int64_t stride = 0, group = 0;
};

/// Rounds `count` heads of one row into their page.
void appendHeads(ProgramBuilder &b, WriteCacheOp op, mlir::Value row,
                 mlir::Value firstHead, int64_t count);

/// The transform that `countTurned` describes, on floats in shared memory.
/// Barriers must come before, and do follow.
void turnFloats(DeviceBuilder &b, Address floats, int64_t size,
                const runtime::CacheLayout &layout);

} // namespace qfuse

#endif // QFUSE_CODEGEN_GPU_SEQUENCE_H
