//===- Cuda.cpp - NVIDIA's GPUs, and their tiles --------------------------===//

#include "qfuse/Target/CUDA/Cuda.h"

using namespace qfuse;

// clang-format off

// A workgroup reads all of its rows from L2, so more rows take more strips, to
// keep those reads below the weights'. The largest tile needs over 128 rows to
// give each multiprocessor a workgroup.
static constexpr GpuRegime kWide[] = {
    {2, {.rows = 2, .warps = 8, .unroll = 4}},
    {8, {.rows = 8, .strips = 2, .warps = 8, .unroll = 2}},
    {32, {.rows = 16, .strips = 4, .warps = 8, .unroll = 2}},
    {128, {.rows = 64, .warps = 4, .stages = 4}},
    {0, {.rows = 64, .strips = 2, .warps = 8, .stages = 4}},
};

// A narrow layer has few strips, so each workgroup takes only one, and its
// warps load more of K at once.
static constexpr GpuRegime kNarrow[] = {
    {2, {.rows = 2, .warps = 8, .unroll = 8}},
    {8, {.rows = 8, .warps = 8, .unroll = 8}},
    {64, {.rows = 16, .warps = 8, .unroll = 4}},
    {0, {.rows = 64, .warps = 4, .stages = 4}},
};

// GeForce cards run both of these and allow a workgroup only 99 KiB, so that is
// the limit.
static constexpr GpuArchitecture kArchitectures[] = {
    {.name = "cuda-sm80", .chip = "sm_80", .features = "+ptx70",
     .capability = 80, .sharedBytes = 99 << 10,
     .wide = kWide, .narrow = kNarrow},
    {.name = "cuda-sm90", .chip = "sm_90", .features = "+ptx78",
     .capability = 90, .sharedBytes = 99 << 10,
     .wide = kWide, .narrow = kNarrow},
};

// clang-format on

ArrayRef<GpuArchitecture> qfuse::getCudaArchitectures() {
  return kArchitectures;
}
