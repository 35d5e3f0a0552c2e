//===- Gpu.cpp - The GPUs, and their tiles --------------------------------===//

#include "qfuse/Target/GPU/Gpu.h"

#include "qfuse/ABI/Abi.h"

using namespace qfuse;

// clang-format off

// A workgroup reads all of its rows from L2, so more rows take more strips, to
// keep those reads below the weights'. The largest tile needs over 128 rows to
// give each multiprocessor a workgroup.
static constexpr WarpTile kCudaWide[] = {
    {.upTo = 2, .method = Method::Mma, .rows = 2, .warps = 8, .unroll = 4},
    {.upTo = 8, .method = Method::Mma, .rows = 8, .strips = 2, .warps = 8, .unroll = 2},
    {.upTo = 32, .method = Method::Mma, .rows = 16, .strips = 4, .warps = 8, .unroll = 2},
    {.upTo = 128, .method = Method::Mma, .rows = 64, .warps = 4, .stages = 4},
    {.method = Method::Mma, .rows = 64, .strips = 2, .warps = 8, .stages = 4},
};

// A narrow layer has few strips, so each workgroup takes only one, and its
// warps load more of K at once.
static constexpr WarpTile kCudaNarrow[] = {
    {.upTo = 2, .method = Method::Mma, .rows = 2, .warps = 8, .unroll = 8},
    {.upTo = 8, .method = Method::Mma, .rows = 8, .warps = 8, .unroll = 8},
    {.upTo = 64, .method = Method::Mma, .rows = 16, .warps = 8, .unroll = 4},
    {.method = Method::Mma, .rows = 64, .warps = 4, .stages = 4},
};

// From sm_90 on, clusters split K where the strips alone would leave
// multiprocessors idle: an H100 has 132.
static constexpr WarpTile kHopperWide[] = {
    {.upTo = 2, .method = Method::Mma, .rows = 2, .warps = 8, .unroll = 4},
    {.upTo = 8, .method = Method::Mma, .rows = 8, .strips = 2, .warps = 8, .unroll = 2, .spans = 2},
    {.upTo = 32, .method = Method::Mma, .rows = 16, .strips = 4, .warps = 8, .unroll = 2, .spans = 2},
    {.upTo = 128, .method = Method::Mma, .rows = 64, .warps = 4, .stages = 4},
    {.method = Method::Wgmma, .rows = 128, .warps = 8, .stages = 4},
    {.method = Method::Mma, .rows = 64, .strips = 2, .warps = 8, .stages = 4},
};

static constexpr WarpTile kHopperNarrow[] = {
    {.upTo = 2, .method = Method::Mma, .rows = 2, .warps = 8, .unroll = 4, .spans = 2},
    {.upTo = 8, .method = Method::Mma, .rows = 8, .warps = 8, .unroll = 4, .spans = 2},
    {.upTo = 64, .method = Method::Mma, .rows = 16, .warps = 8, .unroll = 4, .spans = 2},
    {.method = Method::Wgmma, .rows = 64, .warps = 4, .stages = 4},
    {.method = Method::Mma, .rows = 64, .warps = 4, .stages = 4},
};

static constexpr WarpTile kVulkanTiles[] = {
    {.upTo = 1, .method = Method::Bytes, .rows = 1, .warps = 8, .unroll = 4},
    {.upTo = 1, .rows = 1, .warps = 8, .unroll = 2},
    {.upTo = 16, .method = Method::Bytes, .rows = 4, .strips = 2, .warps = 8},
    {.upTo = 16, .rows = 4, .strips = 2, .warps = 8},
    {.method = Method::Matrix16, .rows = 64, .warps = 8, .stages = 1},
    {.method = Method::Matrix8, .rows = 64, .warps = 8, .stages = 1},
    {.method = Method::Bytes, .rows = 8, .strips = 2, .warps = 4, .stages = 1},
    {.rows = 8, .strips = 2, .warps = 4, .stages = 1},
};

// GeForce cards run both of CUDA's, and allow a workgroup only 99 KiB.
static constexpr GpuArchitecture kArchitectures[] = {
    {.name = "vulkan", .sharedBytes = 32 << 10,
     .wide = kVulkanTiles, .narrow = kVulkanTiles},
    {.name = "cuda-sm80", .chip = "sm_80", .features = "+ptx70",
     .capability = 80, .sharedBytes = 99 << 10,
     .wide = kCudaWide, .narrow = kCudaNarrow},
    {.name = "cuda-sm90", .chip = "sm_90", .features = "+ptx78",
     .capability = 90, .sharedBytes = 99 << 10,
     .wide = kHopperWide, .narrow = kHopperNarrow},
};

// clang-format on

ArrayRef<GpuArchitecture> qfuse::getGpuArchitectures() {
  return kArchitectures;
}

bool GpuArchitecture::canRun(const WarpTile &tile) const {
  if (isVulkan())
    return !tile.usesMma() && tile.threads() <= runtime::kVulkanThreads;
  if (tile.method == Method::Wgmma || tile.clusterSize() > 1)
    return capability >= 90;
  return tile.getFeatures() == 0;
}

SmallVector<WarpTile> GpuArchitecture::getTiles(Activations activations,
                                                bool isNarrow) const {
  if (activations != Activations::F32)
    return llvm::to_vector(isNarrow ? narrow : wide);
  return llvm::filter_to_vector(kVulkanTiles, [](const WarpTile &tile) {
    return tile.method == Method::Floats;
  });
}

int64_t WarpTile::getFeatures() const {
  switch (method) {
  case Method::Bytes:
    return runtime::kByteDots;
  case Method::Matrix8:
    return runtime::kMatrices8;
  case Method::Matrix16:
    return runtime::kMatrices16;
  case Method::Wgmma:
    return runtime::kWarpgroups;
  default:
    return 0;
  }
}
