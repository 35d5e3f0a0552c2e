//===- Gpu.h - The GPUs, and their tiles ------------------------*- C++ -*-===//

#ifndef QFUSE_TARGET_GPU_GPU_H
#define QFUSE_TARGET_GPU_GPU_H

#include "qfuse/Dialect/Dialect.h"
#include "qfuse/Quant/FragmentLayout.h"

namespace qfuse {

/// Below this N, wide tiles make too few workgroups to occupy every
/// multiprocessor.
constexpr int64_t kNarrowChannels = 4096;
/// No tile is wider. Where a launch has several products, each starts at a
/// multiple of so many columns.
constexpr int64_t kMaxTileChannels = 256;
/// The function of the entry behind `runtime::GpuTables::chooser`.
constexpr StringLiteral kChooserName = "qfuse.choose";

/// The fields of a `#qfuse.warp_tile`, which documents them.
struct WarpTile {
  int64_t upTo = 0;
  Method method = Method::Floats;
  int64_t rows, strips = 1, warps, unroll = 1, stages = 0, spans = 1;

  static WarpTile of(WarpTileAttr tile) {
    return {tile.getUpTo(),   tile.getMethod(), tile.getRows(),
            tile.getStrips(), tile.getWarps(),  tile.getUnroll(),
            tile.getStages(), tile.getSpans()};
  }
  WarpTileAttr getAttr(mlir::MLIRContext *context) const {
    return WarpTileAttr::get(context, upTo, method, rows, strips, warps, unroll,
                             stages, spans);
  }

  int64_t threads() const { return warps * kWarpLanes; }
  bool usesMma() const {
    return method == Method::Mma || method == Method::Wgmma;
  }
  /// The workgroups that share a tile of a product, each with a part of K.
  int64_t clusterSize() const { return usesMma() ? spans : 1; }
  bool usesMatrices() const {
    return method == Method::Matrix8 || method == Method::Matrix16;
  }
  /// Bits of `runtime::DeviceFeature`.
  int64_t getFeatures() const;

  bool operator==(const WarpTile &) const = default;
};

/// What LLVM must compile a kernel with `wgmma` for. No later GPU runs that.
constexpr StringLiteral kWgmmaChip = "sm_90a", kWgmmaFeatures = "+ptx80";

/// For jobs that multiply nothing.
constexpr WarpTile kPlainTile = {.rows = 1, .warps = 8};

struct GpuArchitecture {
  /// As `--target` spells it.
  StringRef name;
  /// LLVM's names for an NVIDIA GPU and its features; empty for Vulkan.
  StringRef chip, features;
  /// The least compute capability that runs its PTX, as 10 * major + minor.
  int64_t capability;
  /// The shared memory that one workgroup may have on every such GPU.
  int64_t sharedBytes;
  /// The tiles for N from and below kNarrowChannels, in the order in which a
  /// launch tries them. Each is in its largest form: wide codes get fewer
  /// strips, step groups or stages.
  ArrayRef<WarpTile> wide, narrow;

  bool isVulkan() const { return chip.empty(); }
  /// The name of its runtime.
  StringRef getApi() const { return isVulkan() ? "vulkan" : "cuda"; }
  bool canRun(const WarpTile &tile) const;
  /// With f32 activations, every GPU takes the tiles of `floats`.
  SmallVector<WarpTile> getTiles(Activations activations, bool isNarrow) const;
};

ArrayRef<GpuArchitecture> getGpuArchitectures();

} // namespace qfuse

#endif // QFUSE_TARGET_GPU_GPU_H
