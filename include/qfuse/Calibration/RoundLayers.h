//===- RoundLayers.h - Rounding each layer by its inputs ------------------===//

#ifndef QFUSE_CALIBRATION_ROUNDLAYERS_H
#define QFUSE_CALIBRATION_ROUNDLAYERS_H

#include "qfuse/Calibration/Calibration.h"

namespace qfuse {

/// Runs the windows through the model step by step, and gives `keep` each layer
/// of `schemes` when it is rounded. All must be layers that the model
/// multiplies by.
Error roundLayers(const FloatModel &model, ArrayRef<Window> windows,
                  const Schemes &schemes, const Codec &codec,
                  RoundingMethod method,
                  function_ref<Error(StringRef name, const Rows &)> keep);

} // namespace qfuse

#endif // QFUSE_CALIBRATION_ROUNDLAYERS_H
