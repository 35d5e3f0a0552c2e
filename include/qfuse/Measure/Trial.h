//===- Trial.h - Inputs, and what they must give --------------------------===//

#ifndef QFUSE_MEASURE_TRIAL_H
#define QFUSE_MEASURE_TRIAL_H

#include "qfuse/Measure/Runner.h"

namespace qfuse {

/// x * W^T + bias in float64, row-major, for the channels in `rows`.
std::vector<double> multiplyExactly(const WeightLayout &layout,
                                    const Rows &rows, ArrayRef<float> x);

/// The relative error that rounding the inputs to that type may cause.
double getErrorLimit(Activations activations);

/// Calls of a layer, with their results in float64.
struct Trial {
  Trial(const Layer &layer, const Rows &rows, ArrayRef<int64_t> rowCounts,
        bool isExtreme);

  /// The worst relative L2 error over the row counts.
  double measure() const;
  /// The calls with outputs of NaN, so that one that is not written shows.
  MutableArrayRef<LinearCall> clearCalls();

  std::vector<LinearCall> calls;
  /// For one call after another.
  std::vector<double> exact;
};

/// Rows of the largest code and of the smallest, in turn, at a scale of 1.
Expected<Rows> makeExtremeRows(const Layer &layer, size_t member, int64_t first,
                               int64_t count);

} // namespace qfuse

#endif // QFUSE_MEASURE_TRIAL_H
