//===- Feedback.h - Rounding that keeps a layer's outputs -----------------===//
//
// With H the mean of x' x over a layer's inputs, a row's error e costs e H e'.
// Factored as H = M D M', with M unit lower triangular and D diagonal, that is
//
//     the sum over j of D[j] * (e[j] + the sum over i > j of e[i] * M[i, j])^2.
//
// So the columns are rounded from the last to the first, each toward its weight
// plus that inner sum, which cancels what it can of the earlier errors. This
// gives GPTQ's result (Frantar et al., 2022) without inverting H. The largest
// inputs go first, since they have the most columns left to make up for them.
// Groups keep their own columns, so the checkpoint needs no order.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_CALIBRATION_FEEDBACK_H
#define QFUSE_CALIBRATION_FEEDBACK_H

#include "qfuse/Formats/Codec.h"

namespace qfuse {

/// Rows of K inputs that a layer multiplied, wherever each lies.
using Inputs = std::vector<const float *>;

/// The mean square of each column.
std::vector<double> measureSquares(const Inputs &inputs, int64_t k);

/// What rounding needs to know of H.
class Moments {
public:
  /// An expert may have few inputs or none, so its squares lean on the `prior`
  /// of all experts'; other layers have none. A tied head `isLookedUp` too,
  /// where all columns count alike. `method` is one of the two that calibrate.
  static Expected<Moments> of(const Inputs &inputs, int64_t columns,
                              ArrayRef<double> prior, bool isLookedUp,
                              RoundingMethod method);

  /// As roundRows. Any number of rows will do, but this many are fastest.
  Error round(const Codec &codec, const Scheme &scheme, Rows &rows) const;
  static constexpr int64_t kRowsAtOnce = 144;

private:
  void feedErrors(const Scheme &scheme, ArrayRef<float> weights,
                  Rows &rows) const;

  /// What an error in each column costs, once others have made up for it.
  std::vector<float> importance;
  /// The columns by ascending size, and in that order M, column by column.
  /// Both are empty without feedback.
  std::vector<int64_t> order;
  std::vector<float> feedback;
};

} // namespace qfuse

#endif // QFUSE_CALIBRATION_FEEDBACK_H
