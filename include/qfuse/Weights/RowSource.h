//===- RowSource.h - Where weights come from ------------------------------===//

#ifndef QFUSE_WEIGHTS_ROWSOURCE_H
#define QFUSE_WEIGHTS_ROWSOURCE_H

#include "qfuse/Formats/Codec.h"
#include "qfuse/Weights/Layer.h"

namespace qfuse {

/// Gives `count` rows of one member of a layer, from row `first` on.
using RowSource = std::function<Expected<Rows>(
    const Layer &layer, size_t member, int64_t first, int64_t count)>;

/// All of a tensor, unless it holds a NaN or an infinity.
Expected<std::vector<float>> readFiniteFloats(const Tensor &tensor);

using ArraySource = std::function<Expected<std::vector<float>>(const Array &)>;
/// Gives those of `arrays`, which say how they are stored. `checkpoint` may be
/// null.
ArraySource readStoredArrays(const Checkpoint *checkpoint,
                             std::vector<Array> arrays);
/// Gains near 1.
ArraySource makeRandomArrays(uint64_t seed);

/// The codec that a module's float tensors are rounded for, or null; and how.
const Codec *findRoundingCodec(mlir::Operation *module);
RoundingMethod getRoundingMethod(mlir::Operation *module);

/// Reads a layer's own `values`, or else its tensors, which it rounds if the
/// module says so, with no calibration. `checkpoint` may be null.
RowSource readStoredRows(const Checkpoint *checkpoint, Log &log);

/// `source`, which then also gives the layers that have `heads`.
RowSource readHeadsThrough(RowSource source);

/// Plausible weights that depend only on the seed, the name and the row.
RowSource makeRandomRows(uint64_t seed);

/// Whether readStoredRows has something to read for `layer`.
bool isStored(const Layer &layer);

/// Calls `body` with all rows of one member, a few megabytes at a time and in
/// whole strips.
Error forEachBatch(const RowSource &source, const Layer &layer, size_t member,
                   function_ref<Error(const Rows &)> body);

/// Row `row` of `rows` as the real numbers that it stands for.
void dequantizeRow(const Scheme &scheme, const Rows &rows, int64_t row,
                   MutableArrayRef<double> weights);

/// All of `rows`, each rounded once to f32.
std::vector<float> dequantizeRows(const Scheme &scheme, int64_t k,
                                  const Rows &rows);

} // namespace qfuse

#endif // QFUSE_WEIGHTS_ROWSOURCE_H
