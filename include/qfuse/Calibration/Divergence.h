//===- Divergence.h - How far one model's logits are from another's -------===//

#ifndef QFUSE_CALIBRATION_DIVERGENCE_H
#define QFUSE_CALIBRATION_DIVERGENCE_H

#include "qfuse/Calibration/FloatModel.h"

namespace qfuse {

/// Sums over tokens.
struct Agreement {
  /// Adds the logits of each of the windows' tokens, from the reference and
  /// from the model.
  void add(ArrayRef<Window> windows, ArrayRef<float> expected,
           ArrayRef<float> found);

  double getDivergence() const {
    return std::max(divergence / double(tokens), 0.0);
  }
  double getTopTokenShare() const {
    return double(sameTopTokens) / double(tokens);
  }
  double getPerplexity() const { return std::exp(loss / double(scored)); }

  /// `scored` leaves out each window's last, which no token follows.
  int64_t tokens = 0, scored = 0, sameTopTokens = 0;
  double divergence = 0, loss = 0;
};

/// Takes out the little text that layers are measured on, since each of them
/// runs the rest of the model over it.
std::vector<Window> takeTrialWindows(std::vector<Window> &windows);

/// Gives `report` the model's KL divergence for each of `layers`, when that one
/// alone has the `trial` weights.
Error measureLayers(const FloatModel &model, ArrayRef<Window> windows,
                    ArrayRef<const Layer *> layers, const WeightSource &trial,
                    function_ref<Error(const Layer &, double)> report);

} // namespace qfuse

#endif // QFUSE_CALIBRATION_DIVERGENCE_H
