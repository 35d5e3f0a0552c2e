//===- ActOrder.h - Groups that are scattered along K ---------------------===//
//
// Act-order quantizes the columns by importance, so a tensor gives each one's
// group. Sorting the columns by it makes every group contiguous again.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_FORMATS_ACTORDER_H
#define QFUSE_FORMATS_ACTORDER_H

#include "qfuse/Formats/Codec.h"

namespace qfuse {

/// Adds to `reading` what the group indices in `LAYER.PART` say. The config's
/// word is not taken for it: writers store them whether or not they shuffle.
Error describeOrder(const Checkpoint &checkpoint, StringRef layer,
                    StringRef part, Reading &reading);

/// Sorts the codes of `rows` by those indices, if there are any.
Error applyOrder(const RowRequest &request, StringRef part, Rows &rows);

} // namespace qfuse

#endif // QFUSE_FORMATS_ACTORDER_H
