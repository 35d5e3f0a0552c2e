//===- Knapsack.h - Spending bytes where they help most -------------------===//

#ifndef QFUSE_QUANT_KNAPSACK_H
#define QFUSE_QUANT_KNAPSACK_H

#include "qfuse/Support/Error.h"

#include <vector>

namespace qfuse {

/// What one way to store some layers takes, and adds to the KL divergence.
struct Cost {
  int64_t bytes;
  double divergence;
};

/// Picks one of each list, for a small sum of divergences within `budget`
/// bytes, and returns their positions. If nothing fits, it picks the smallest.
std::vector<size_t> spendBudget(ArrayRef<std::vector<Cost>> lists,
                                int64_t budget);

} // namespace qfuse

#endif // QFUSE_QUANT_KNAPSACK_H
