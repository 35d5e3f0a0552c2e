//===- Context.h - One sequence, and what it can go back to ---------------===//

#ifndef QFUSE_RUNTIME_CONTEXT_H
#define QFUSE_RUNTIME_CONTEXT_H

#include "qfuse/Runtime/Cache.h"

namespace qfuse::runtime {

constexpr int64_t kMaxMarks = 256;
/// What one slot takes in `following`, `visible` and `tokens` together.
inline int64_t countSlotBytes() { return getLanguage().longFrom != 0 ? 9 : 5; }

/// What a token takes of a context.
int64_t countTokenBytes();

/// Adapters are numbered from 1 on, and 0 is none.
qfuse_status findAdapter(const char *name, int64_t &adapter);
/// Fails unless a context with the adapter `own` can take tokens that had
/// `other`. The message starts with `origin`.
qfuse_status checkSameAdapter(qfuse_status status, const char *origin,
                              int64_t own, int64_t other);

/// What a context holds, and what its file does.
struct Sequence {
  /// Whether a length that it can be rewound to needs this page of the group.
  bool needs(int64_t page, int64_t group) const;
  uint8_t *&getPage(int64_t page, int64_t group) const {
    return pages[page * getLanguage().groupCount + group];
  }

  int64_t length;
  /// Under this length, it can be rewound only to a mark or to none.
  int64_t floor;
  /// For each slot, the default position of the next.
  int32_t *following;
  /// As in a `Segment`. A page that is not needed is null.
  uint8_t *visible, **pages;
  State *state;
  /// In no order. A mark has its state once the sequence has reached it.
  struct Mark {
    int64_t length;
    State *state;
  } *marks;
  int64_t markCount;

  // Only a model with a `longFrom` has these.
  /// For each slot, its token; -1 if that alone would not give its keys again.
  int32_t *tokens;
  /// How its keys are turned. After a failure to turn them anew, they are lost.
  enum Turning : uint8_t { kShort, kLong, kLost } turning;
};

/// Lives at the start of its own pages; its arrays follow it.
///
/// A call appends to it in three steps: `begin`, then `advance` for each chunk,
/// then `end`. Slots past the length mean nothing, and the call writes to new
/// states, so until `end` commits them the context has not changed.
struct Context : qfuse_context, Sequence {
  /// Fails at once if the cache cannot hold `count` more tokens.
  qfuse_status begin(int64_t count);
  /// Finds the pages and the states for `count` of those tokens.
  qfuse_status advance(int64_t count, Batch::Row *rows);
  void end(bool commits);

  qfuse_status checkRoom(int64_t used, int64_t more) const;
  /// Takes on `from`, whose pages it shares if they are of its own cache. If
  /// that fails, nothing has changed, unless a GPU has failed too.
  qfuse_status assign(const Sequence &from, bool shares);
  /// These need the cache's turn.
  void truncate(int64_t newLength);
  void releaseUnneeded();

  Pages memory;
  Cache *cache;
  int64_t capacity, rewindLimit, adapter;
  /// No page from this one on is held.
  int64_t pageCount;

  /// During a call: how far it has got and where it ends, and its latest state.
  bool isInCall;
  int64_t reached, goal;
  State *latestState;
  /// One more than the call's highest coordinate.
  int32_t extent;

private:
  qfuse_status reserve(int64_t end);
  int64_t findFloor(int64_t newLength) const;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_CONTEXT_H
