//===- Cache.h - The pages and states that contexts share -----------------===//

#ifndef QFUSE_RUNTIME_CACHE_H
#define QFUSE_RUNTIME_CACHE_H

#include "qfuse/Runtime/Model.h"

namespace qfuse::runtime {

constexpr int64_t kMaxTokens = 1 << 24;

inline int64_t countPages(int64_t tokens) {
  return (tokens + kPageTokens - 1) / kPageTokens;
}

/// Copies the first `count` tokens of a page, and nothing of the others.
void copyTokens(const PageGroup &group, uint8_t *to, const uint8_t *from,
                int64_t count);

/// One group's pages, each with a count of the contexts that use it.
struct PagePool {
  /// Null if none is free. Freed pages go first, so that few are ever touched.
  uint8_t *take();
  void release(const uint8_t *page);
  int32_t &usersOf(const uint8_t *page) const {
    return users[(page - pages) / pageBytes];
  }
  int64_t countFree() const { return capacity - touched + freedCount; }

  uint8_t *pages;
  int64_t pageBytes, capacity;
  int32_t *users, *freed;
  int64_t touched, freedCount;
};

/// Precedes the floats of a recurrent state, in pages of its own.
struct alignas(64) StateHeader {
  Pages memory;
  StateHeader *nextSpare;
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
  /// A state of any content; null if there is no memory for it.
  uint8_t *takeState();
  /// These accept null, which is the state of a model that is not recurrent.
  static uint8_t *shareState(uint8_t *state);
  void releaseState(uint8_t *state);
  static bool isShared(uint8_t *state);

  Pages memory;
  Model *model;
  int64_t maxTokens;
  Signal turn;
  /// Its contexts, and its handle until that is destroyed.
  int64_t users;
  /// The state of no tokens, which the cache itself holds and nobody writes.
  uint8_t *zeros;
  StateHeader *spare;
  int64_t stateCount, usedStates;
};

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_CACHE_H
