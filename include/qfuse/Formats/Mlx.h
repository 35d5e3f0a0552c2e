//===- Mlx.h - What MLX's three kinds of config share ---------------------===//

#ifndef QFUSE_FORMATS_MLX_H
#define QFUSE_FORMATS_MLX_H

#include "qfuse/Formats/Format.h"

namespace qfuse {

constexpr int64_t kMlxWidths[] = {2, 3, 4, 5, 6, 8};
constexpr int64_t kMlxGroups[] = {32, 64, 128};

/// Gives `config` its codec and defaults, and returns the rule for those, which
/// goes last.
Rule readMlxDefaults(Keys &keys, StringRef bitsKey, StringRef groupKey,
                     QuantConfig &config);

} // namespace qfuse

#endif // QFUSE_FORMATS_MLX_H
