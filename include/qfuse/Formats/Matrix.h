//===- Matrix.h - Codes in rows, with a scale per tile --------------------===//
//
// Most newer formats store a layer like this, and differ in their names for the
// tensors. Such a codec only has to say which tensor is which.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_FORMATS_MATRIX_H
#define QFUSE_FORMATS_MATRIX_H

#include "qfuse/Formats/Codec.h"

namespace qfuse {

/// A tensor that multiplies, or that divides.
struct Multiplier {
  Tensor tensor;
  bool divides = false;
  /// If it has one value for each of several fused layers: their rows.
  SmallVector<int64_t, 3> fusedRows = {};
};

struct Matrix {
  /// With one code in each I8 or F8 element, or two E2M1 codes in each U8.
  static Expected<Matrix> of(const Tensor &codes, const Tensor &scales);

  /// I8 holds one code per byte, in two's complement. Any other dtype is a
  /// little-endian bit stream in each row.
  Tensor codes;
  int64_t n = 0, k = 0;
  /// Those that the shapes allow.
  SmallVector<int64_t, 1> widths;
  Table table;
  /// [row tiles, groups], or [N], or one value. A tile's rows are all, one or
  /// a power of two. U8 stands for E8M0.
  Multiplier scales;
  /// One value for the whole matrix.
  std::optional<Multiplier> factor = {};
  /// [K], by which the input is multiplied.
  std::optional<Tensor> gains = {};

  /// Sets `fusedRows` where the layer joins several, such as q, k and v, that
  /// have each kept their one scale.
  Error findFusedRows(const Checkpoint &checkpoint, StringRef layer);

  Expected<StoredLayer> describe() const;
  Error read(const RowRequest &request, Rows &rows) const;

  /// The two halves of `read`, for a format that packs its codes otherwise.
  Expected<std::vector<uint8_t>> readCodes(const RowRequest &request) const;
  Error readScales(const RowRequest &request, Rows &rows) const;
  /// From a tensor in the scales' shape, each requested row's values.
  Expected<std::vector<float>> readTiles(const RowRequest &request,
                                         const Tensor &tiles) const;
};

using LocateMatrix = Expected<Matrix>(const Checkpoint &, StringRef layer);

/// A codec's two functions, for one that needs no more.
template <LocateMatrix Locate>
Expected<StoredLayer> describeMatrix(const Checkpoint &checkpoint,
                                     StringRef layer) {
  QFUSE_ASSIGN(Matrix matrix, Locate(checkpoint, layer));
  return matrix.describe();
}

template <LocateMatrix Locate>
Error readMatrix(const RowRequest &request, Rows &rows) {
  QFUSE_ASSIGN(Matrix matrix, Locate(request.checkpoint, request.layer));
  return matrix.read(request, rows);
}

} // namespace qfuse

#endif // QFUSE_FORMATS_MATRIX_H
