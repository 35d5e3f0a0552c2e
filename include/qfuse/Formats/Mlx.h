//===- Mlx.h - What MLX's three kinds of config share ---------------------===//

#ifndef QFUSE_FORMATS_MLX_H
#define QFUSE_FORMATS_MLX_H

#include "qfuse/Formats/Format.h"

namespace qfuse {

constexpr int64_t kMlxWidths[] = {2, 3, 4, 5, 6, 8};
constexpr int64_t kMlxGroups[] = {32, 64, 128};

/// A config with these defaults, and no rules yet. Refuses any `mode` of `keys`
/// but affine.
QuantConfig startMlxConfig(Keys &keys, StringRef bitsKey, StringRef groupKey);

/// The rule that gives a config's defaults; it goes last.
Rule getMlxDefaults(const QuantConfig &config);

} // namespace qfuse

#endif // QFUSE_FORMATS_MLX_H
