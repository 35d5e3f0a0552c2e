// Simulates threads that take ranges, each with its own clock.

#undef NDEBUG
#include "qfuse/Runtime/Shares.h"

#include <algorithm>
#include <cassert>
#include <vector>

using namespace qfuse::runtime;
using Numbers = std::vector<int64_t>;

static void noteRange(void *list, int64_t begin, int64_t end, uint8_t *,
                      int64_t) {
  for (; begin < end; ++begin)
    static_cast<Numbers *>(list)->push_back(begin);
}

static Numbers listShare(Share share, int64_t count, const Numbers &stretches) {
  Numbers done;
  Loop loop = {noteRange, &done, count, stretches.data()};
  share.open(loop);
  while (share.runRange(loop, {}, nullptr, 0) != 0)
    ;
  return done;
}

/// The time of the last of some loops, over that of a perfect division.
static double simulate(const Numbers &costs, int loops) {
  constexpr int64_t kCount = 2000, kNoStretches = 0;
  auto threads = int32_t(costs.size());
  std::vector<Pace> paces(threads);
  Numbers clocks;
  while (loops-- > 0) {
    Numbers done, taken(threads);
    Loop loop = {noteRange, &done, kCount, &kNoStretches};
    Share share(0, threads, threads);
    share.open(loop);
    clocks.assign(threads, 0);
    for (int64_t length = 1; length != 0;) {
      auto idle = std::ranges::min_element(clocks) - clocks.begin();
      length = share.runRange(loop, paces[idle], nullptr, 0);
      clocks[idle] += length * costs[idle];
      taken[idle] += length;
    }
    assert(done.size() == kCount);
    for (int32_t thread = 0; thread < threads; ++thread)
      paces[thread].record(taken[thread], kCount, threads);
  }
  double speed = 0;
  for (int64_t cost : costs)
    speed += 1 / double(cost);
  return double(std::ranges::max(clocks)) * speed / kCount;
}

int main() {
  assert(listShare({0, 3, 3}, 5, {2, 3, 0}) == Numbers({0, 1, 2, 3, 4}));
  assert(listShare({0, 3, 4}, 8, {0}) == Numbers({0, 1, 2, 3, 4, 5}));
  assert(listShare({3, 4, 4}, 8, {0}) == Numbers({6, 7}));
  assert(listShare({0, 1, 2}, 9, {6, 2, 1, 0}) == Numbers({0, 1, 2, 6}));
  assert(listShare({1, 2, 2}, 9, {6, 2, 1, 0}) == Numbers({3, 4, 5, 7, 8}));
  assert(listShare({2, 4, 4}, 10, {4, 0}) == Numbers({2, 3, 6, 7, 9}));

  assert(simulate({1, 1, 1, 1}, 30) < 1.01);
  const Numbers uneven = {5, 5, 1, 1, 1, 1, 1, 1};
  assert(simulate(uneven, 1) > 1.5);
  assert(simulate(uneven, 30) < 1.03);
}
