//===- Phases.h - A function's loops and buffers --------------------------===//
//
// A "phase" is ops that run in one parallel loop, with no barrier between
// them. Each value lives from the phase that writes it to the last that reads
// it, and values whose lives do not overlap share memory.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TRANSFORMS_SCHEDULE_PHASES_H
#define QFUSE_TRANSFORMS_SCHEDULE_PHASES_H

#include "qfuse/Dialect/Ops.h"

#include <map>

namespace qfuse {

struct Phase {
  enum Kind : uint8_t {
    Rows,   ///< Row ops, packing, and appending to the cache.
    Panels, ///< Matmuls, with their epilogues.
    Alone,  ///< One op that has loops of its own, or none.
  };

  Kind kind;
  SmallVector<mlir::Operation *> ops;
  /// The values that no later phase reads.
  SmallVector<mlir::Value> dying = {};
};

/// Emits an error for an op that cannot be scheduled.
mlir::FailureOr<std::vector<Phase>> findPhases(mlir::Block &body);

/// Hands out offsets in a workspace, first fit.
class Arena {
public:
  int64_t take(int64_t bytes);
  void release(int64_t offset) { taken.erase(offset); }

  int64_t peakBytes = 0;

private:
  /// From start to end.
  std::map<int64_t, int64_t> taken;
};

} // namespace qfuse

#endif // QFUSE_TRANSFORMS_SCHEDULE_PHASES_H
