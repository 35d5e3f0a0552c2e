//===- TileSearch.h - The tiles that could serve a CPU's kernel -----------===//

#ifndef QFUSE_MEASURE_TILESEARCH_H
#define QFUSE_MEASURE_TILESEARCH_H

#include "qfuse/Target/KernelPlan.h"

namespace qfuse {

/// A kernel's tiles with some of them changed. Each change shows at its own
/// number of rows, so one object tries them all.
struct TileTrial {
  struct Change {
    size_t index;
    int64_t rows;
  };

  SmallVector<Tile> tiles;
  SmallVector<Change> changes;
};

/// The rows at which one of a kernel's tiles is timed.
int64_t chooseTimedRows(ArrayRef<Tile> tiles, size_t index);

/// Tries each tile that differs from one of `tiles` in a single choice, and
/// that takes the same rows. Only the tiles whose bit is in `open` change.
std::vector<TileTrial> listNeighbourTrials(const KernelPlan &plan,
                                           ArrayRef<Tile> tiles, uint64_t open);

/// Tries to move the number of rows from which a panel is staged.
std::vector<TileTrial> listCrossoverTrials(ArrayRef<Tile> tiles);

} // namespace qfuse

#endif // QFUSE_MEASURE_TILESEARCH_H
