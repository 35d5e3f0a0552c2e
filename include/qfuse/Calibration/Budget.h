//===- Budget.h - What each width would cost, as IR -----------------------===//

#ifndef QFUSE_CALIBRATION_BUDGET_H
#define QFUSE_CALIBRATION_BUDGET_H

#include "qfuse/Driver/Compilation.h"

namespace qfuse {

/// Writes the options' way of rounding into a compilation that was just opened.
/// For a budget it also measures the layers, and adds the `qfuse.budget` and
/// each `qfuse.sensitivity`.
Error prepareRounding(Compilation &compilation);

} // namespace qfuse

#endif // QFUSE_CALIBRATION_BUDGET_H
