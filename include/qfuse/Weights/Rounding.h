//===- Rounding.h - From floats to the nearest codes ----------------------===//

#ifndef QFUSE_WEIGHTS_ROUNDING_H
#define QFUSE_WEIGHTS_ROUNDING_H

#include "qfuse/Formats/Codec.h"

namespace qfuse {

/// Quantizes the `values` of `rows` in place, as `codec`'s own writer would.
/// Codes are rounded against the scales and offsets as those will be stored.
Error roundToNearest(const Codec &codec, const Scheme &scheme, int64_t k,
                     Rows &rows);

} // namespace qfuse

#endif // QFUSE_WEIGHTS_ROUNDING_H
