//===- Knapsack.cpp - Spending bytes where they help most -----------------===//
//
// Greedily: each step takes the upgrade that gains most for each byte. Until
// one does not fit, the choice is the best of its size, so it falls short of
// the optimum by less than that one upgrade.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Quant/Knapsack.h"

#include "llvm/ADT/STLExtras.h"

using namespace qfuse;

std::vector<size_t> qfuse::spendBudget(ArrayRef<std::vector<Cost>> lists,
                                       int64_t budget) {
  std::vector<size_t> chosen;
  for (ArrayRef<Cost> costs : lists) {
    const Cost *least = std::ranges::min_element(costs, {}, [](Cost cost) {
      return std::pair(cost.bytes, cost.divergence);
    });
    chosen.push_back(least - costs.begin());
    budget -= least->bytes;
  }
  while (true) {
    struct {
      double gainPerByte = 0;
      size_t list = 0, position = 0;
      int64_t bytes = 0;
    } best;
    for (auto [list, costs] : llvm::enumerate(lists)) {
      Cost present = costs[chosen[list]];
      for (auto [position, cost] : llvm::enumerate(costs)) {
        int64_t bytes = cost.bytes - present.bytes;
        if (bytes <= 0 || bytes > budget)
          continue;
        double gain = (present.divergence - cost.divergence) / double(bytes);
        if (gain > best.gainPerByte)
          best = {gain, list, position, bytes};
      }
    }
    if (best.bytes == 0)
      return chosen;
    chosen[best.list] = best.position;
    budget -= best.bytes;
  }
}
