//===- Shares.h - Which thread takes which iterations ---------------------===//
//
// Each node has a share of every parallel loop, and the same share of every
// layer's weights. A thread takes ranges from its own node's share, and then
// from what the others have left. So a thread that is slow to arrive costs
// nothing: the others do its work, and nobody waits for it.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_SHARES_H
#define QFUSE_RUNTIME_SHARES_H

#include "qfuse/ABI/Abi.h"

namespace qfuse::runtime {

/// The operands of a `qfuse.parallel`.
struct Loop {
  Task task;
  void *captures;
  int64_t count;
  /// They end in a 0.
  const int64_t *stretches;
};

/// How fast a thread has been, beside the others. A slow core takes shorter
/// ranges, or all would wait for the end of its first.
class Pace {
public:
  /// Ranges start long, so that a thread reads one stream, and end short, so
  /// that the threads finish together.
  int64_t chooseRange(int64_t left, int32_t threads) const {
    return (left - 1) * (kFull - lag) / (2 * kFull * threads) + 1;
  }
  /// The thread has done `taken` of a loop's `count` iterations.
  void record(int64_t taken, int64_t count, int32_t threads);

private:
  static constexpr int64_t kFull = 256;
  /// How far it falls short of an even share.
  int64_t lag = 0;
};

/// One node's part of a loop. It is as large as the node's part of the threads.
class Share {
public:
  /// The node has the threads from `first` to `end`, of `all`.
  Share(int32_t first, int32_t end, int32_t all)
      : first(first), end(end), all(all) {}

  /// Where the share of a whole of this size begins, and where it ends.
  int64_t findBegin(int64_t size) const { return size * first / all; }
  int64_t findEnd(int64_t size) const { return size * end / all; }

  /// No thread may be in runRange().
  void open(const Loop &loop);
  /// Takes the next range and runs it. Returns its length, which is 0 if there
  /// was none.
  int64_t runRange(const Loop &loop, const Pace &pace, uint8_t *scratch,
                   int64_t scratchBytes);

private:
  template <typename Visit>
  void forEachPiece(const Loop &loop, Visit visit) const;

  int32_t first, end, all;
  /// Iterations are numbered within the share, piece after piece.
  int64_t count = 0;
  /// The first that nobody has taken.
  alignas(64) int64_t next = 0;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_SHARES_H
