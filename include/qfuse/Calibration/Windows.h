//===- Windows.h - Text as tokens -----------------------------------------===//

#ifndef QFUSE_CALIBRATION_WINDOWS_H
#define QFUSE_CALIBRATION_WINDOWS_H

#include "qfuse/Checkpoint/Checkpoint.h"

namespace qfuse {

/// A sequence of its own, which starts with an empty context.
using Window = std::vector<int32_t>;

/// Cuts a text file into windows of `length` tokens and a shorter last one,
/// each with any BOS. This runs the Python package, which has the tokenizers.
Expected<std::vector<Window>> readWindows(StringRef file,
                                          const Checkpoint &checkpoint,
                                          int64_t length, int64_t vocabulary);

/// Takes up to `count` windows out of `windows`, from evenly spaced places.
std::vector<Window> takeEvenly(std::vector<Window> &windows, size_t count);

int64_t countTokens(ArrayRef<Window> windows);

} // namespace qfuse

#endif // QFUSE_CALIBRATION_WINDOWS_H
