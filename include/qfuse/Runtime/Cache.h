//===- Cache.h - The pages and states that contexts share -----------------===//

#ifndef QFUSE_RUNTIME_CACHE_H
#define QFUSE_RUNTIME_CACHE_H

#include "qfuse/Runtime/Model.h"

namespace qfuse::runtime {

constexpr int64_t kMaxTokens = 1 << 24;

inline int64_t countPages(int64_t tokens) {
  return (tokens + kPageTokens - 1) / kPageTokens;
}

/// Copies the first `count` tokens of a page in the host's memory, and nothing
/// of the others.
void copyTokens(const PageGroup &group, uint8_t *to, const uint8_t *from,
                int64_t count);

/// One group's pages, each with a count of the contexts that use it.
struct PagePool {
  /// Null if none is free. Freed pages go first, so that few are ever touched.
  uint8_t *take();
  void release(const uint8_t *page);
  int32_t &usersOf(const uint8_t *page) const {
    return users[(page - pages.data) / pageBytes];
  }
  int64_t countFree() const { return capacity - touched + freedCount; }

  Pages pages;
  int64_t pageBytes, capacity;
  int32_t *users, *freed;
  int64_t touched, freedCount;
};

/// A recurrent state. One of a cache lives in pages of its own.
struct State {
  Pages floats, memory;
  State *nextSpare;
  int64_t users;
};

/// Lives at the start of its own pages; its pools follow it. Only a thread that
/// holds `turn` may take, share or release anything.
struct Cache : qfuse_cache {
  PagePool &getPool(int64_t group) {
    return reinterpret_cast<PagePool *>(this + 1)[group];
  }

  /// Adds a context, with the two states that let it run without allocating.
  bool addContext();
  /// A state of any content. If there is no memory for it, this sets the last
  /// error and gives null.
  State *takeState();
  /// These accept null, which is the state of a model that is not recurrent.
  static State *shareState(State *state);
  void releaseState(State *state);
  static bool isShared(const State *state);

  /// Copies at least the first `count` tokens of a page, which may be the
  /// host's.
  qfuse_status copyPage(int64_t group, uint8_t *to, const uint8_t *from,
                        int64_t count) const;

  Pages memory;
  Model *model;
  int64_t maxTokens;
  Signal turn;
  /// Its contexts, and its handle until that is destroyed.
  int64_t users;
  /// The state of no tokens, which the cache itself holds and nobody writes.
  State *zeros, *spare;
  int64_t stateCount, usedStates;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_CACHE_H
