//===- Cuda.h - NVIDIA's GPUs, and their tiles ----------------------------===//

#ifndef QFUSE_TARGET_CUDA_CUDA_H
#define QFUSE_TARGET_CUDA_CUDA_H

#include "qfuse/Dialect/Dialect.h"
#include "qfuse/Quant/FragmentLayout.h"

namespace qfuse {

/// Below this N, wide tiles make too few workgroups to occupy every
/// multiprocessor.
constexpr int64_t kNarrowChannels = 4096;

/// The fields of a `#qfuse.warp_tile`, which documents them.
struct WarpTile {
  int64_t rows, strips = 1, warps, unroll = 1, stages = 0;

  static WarpTile of(WarpTileAttr tile) {
    return {tile.getRows(), tile.getStrips(), tile.getWarps(), tile.getUnroll(),
            tile.getStages()};
  }
  WarpTileAttr getAttr(mlir::MLIRContext *context) const {
    return WarpTileAttr::get(context, rows, strips, warps, unroll, stages);
  }
};

struct GpuRegime {
  /// The most rows that this tile is used for; 0 for any number.
  int64_t maxRows;
  /// The largest form of the tile. Wide codes get fewer strips, step groups or
  /// stages.
  WarpTile tile;
};

struct GpuArchitecture {
  /// As `--target` spells it.
  StringRef name;
  /// LLVM's names for the GPU and its features.
  StringRef chip, features;
  /// The least compute capability that runs its PTX, as 10 * major + minor.
  int64_t capability;
  /// The shared memory that one workgroup may have on every such GPU.
  int64_t sharedBytes;
  /// The tiles for N from and below kNarrowChannels, by rising row count.
  ArrayRef<GpuRegime> wide, narrow;
};

ArrayRef<GpuArchitecture> getCudaArchitectures();

} // namespace qfuse

#endif // QFUSE_TARGET_CUDA_CUDA_H
