//===- OwnText.h - Letting a model write its calibration text -------------===//

#ifndef QFUSE_CALIBRATION_OWNTEXT_H
#define QFUSE_CALIBRATION_OWNTEXT_H

#include "qfuse/Calibration/FloatModel.h"

namespace qfuse {

/// Samples `count` windows from the model's own distribution, with fixed seeds.
Expected<std::vector<Window>> writeOwnText(const FloatModel &model,
                                           int64_t count, int64_t length);

} // namespace qfuse

#endif // QFUSE_CALIBRATION_OWNTEXT_H
