//===- Shares.cpp - Which thread takes which iterations -------------------===//

#include "qfuse/Runtime/Shares.h"

using namespace qfuse::runtime;

// A short loop says little, and so does one that the thread came too late for.
// One loop moves the lag by an eighth of the way, so a stall is soon forgotten.
void Pace::record(int64_t taken, int64_t count, int32_t threads) {
  constexpr int64_t kMostLag = kFull * 7 / 8;
  if (taken == 0 || count < 4 * int64_t(threads))
    return;
  lag += (kFull - kFull * taken * threads / count - lag) / 8;
  lag = lag < 0 ? 0 : lag > kMostLag ? kMostLag : lag;
}

/// Calls `visit(begin, size)` for the share's piece of each stretch.
template <typename Visit>
void Share::forEachPiece(const Loop &loop, Visit visit) const {
  if (end - first == all)
    return visit(0, loop.count);
  const int64_t *stretch = loop.stretches;
  for (int64_t start = 0; start < loop.count;) {
    int64_t left = loop.count - start;
    int64_t size = *stretch != 0 && *stretch < left ? *stretch : left;
    visit(start + findBegin(size), findEnd(size) - findBegin(size));
    start += size;
    stretch = *stretch != 0 && stretch[1] != 0 ? stretch + 1 : loop.stretches;
  }
}

void Share::open(const Loop &loop) {
  next = count = 0;
  forEachPiece(loop, [&](int64_t, int64_t size) { count += size; });
}

int64_t Share::runRange(const Loop &loop, const Pace &pace, uint8_t *scratch,
                        int64_t scratchBytes) {
  int64_t from = __atomic_load_n(&next, __ATOMIC_RELAXED), to = 0;
  for (bool isTaken = false; !isTaken;) {
    if (from >= count)
      return 0;
    to = from + pace.chooseRange(count - from, end - first);
    isTaken = __atomic_compare_exchange_n(&next, &from, to, /*weak=*/true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
  int64_t passed = 0;
  forEachPiece(loop, [&](int64_t begin, int64_t size) {
    int64_t low = from > passed ? from - passed : 0;
    int64_t high = to - passed < size ? to - passed : size;
    if (low < high)
      loop.task(loop.captures, begin + low, begin + high, scratch,
                scratchBytes);
    passed += size;
  });
  return to - from;
}
