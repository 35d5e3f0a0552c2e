//===- GridSearch.h - Choosing a group's scale and offset -----------------===//

#ifndef QFUSE_WEIGHTS_GRIDSEARCH_H
#define QFUSE_WEIGHTS_GRIDSEARCH_H

#include "qfuse/Weights/Rounding.h"

namespace qfuse {

/// The grid that just covers `values`, as the format's own writer chooses it.
Grid spanValues(const Codec &codec, const Scheme &scheme,
                ArrayRef<float> values);

/// A grid with a smaller weighted sum of squared errors, or else that one.
Grid searchGrid(const Codec &codec, const Scheme &scheme,
                ArrayRef<float> values, ArrayRef<float> importance);

} // namespace qfuse

#endif // QFUSE_WEIGHTS_GRIDSEARCH_H
