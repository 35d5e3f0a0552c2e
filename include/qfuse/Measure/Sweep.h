//===- Sweep.h - The tiles that could serve a GPU's kernel ------*- C++ -*-===//

#ifndef QFUSE_MEASURE_SWEEP_H
#define QFUSE_MEASURE_SWEEP_H

#include "qfuse/Driver/Compilation.h"
#include "qfuse/Measure/LoneLayer.h"
#include "qfuse/Target/GPU/Gpu.h"

namespace qfuse {

/// The launches that one tile serves: those above the rows of the range before,
/// up to `upTo`, or with 0 all the rest.
struct RowRange {
  int64_t upTo;
  /// The rows to time, and the fewest and the most to check.
  int64_t timed, fewest, most;
  /// The first is the one that this device would take anyway.
  SmallVector<WarpTile> candidates;
};

/// The candidates are the usual tiles and those that differ from one in a
/// single size. A round tries one for each range at once, in one object.
class Sweep {
public:
  /// The compilation must be laid out. `features` are the device's.
  static Expected<Sweep> create(Compilation &compilation, const Layer &layer,
                                int64_t features);

  size_t countRounds() const;
  /// For each range; one that has run out of candidates takes its first.
  SmallVector<WarpTile> getChoices(size_t round) const;
  /// Adds the usual tiles that a device needs if it cannot run the choices.
  SmallVector<WarpTile> complete(ArrayRef<WarpTile> choices) const;
  Expected<LoneLayer> lower(ArrayRef<WarpTile> choices) const;

  KernelOp kernel;
  SmallVector<RowRange, 4> ranges;

private:
  Layer layer;
  const GpuArchitecture *gpu = nullptr;
};

} // namespace qfuse

#endif // QFUSE_MEASURE_SWEEP_H
