//===- X86.cpp - The x86-64 instruction sets ------------------------------===//

#include "qfuse/Target/Target.h"

#include "qfuse/Runtime/Cpu.h"

using namespace qfuse;
using enum Staging;

// clang-format off

// 32 registers hold 6 x 4 sums, four vectors of codes and the activations.
// vpdpbusd has a latency of 4 or 5, so few rows need several chains each.
static constexpr Tile kAvx512Int8[] = {
    {.rows = 1, .chains = 4, .unroll = 16, .prefetch = 8192},
    {.rows = 2, .chains = 4, .unroll = 16, .prefetch = 8192},
    {.rows = 4, .chains = 2, .unroll = 16, .prefetch = 8192},
    {.rows = 8, .unroll = 16, .prefetch = 8192},
    {.rows = 6, .strips = 4, .staging = Panel, .unroll = 2, .prefetch = 2048},
};
static constexpr Tile kAvx512F32[] = {
    {.rows = 1, .chains = 4, .unroll = 16, .prefetch = 8192},
    {.rows = 4, .chains = 2, .prefetch = 8192},
    {.rows = 8, .prefetch = 8192},
    {.rows = 6, .strips = 4, .staging = Panel, .prefetch = 2048},
};

// A strip is two vectors, and 16 registers hold at most 6 x 2 sums. Eight rows
// do not fit, so they share one unpacked block between two tiles.
static constexpr Tile kAvx2Int8[] = {
    {.rows = 1, .unroll = 16, .prefetch = 2048},
    {.rows = 2, .unroll = 8, .prefetch = 2048},
    {.rows = 4, .staging = Block, .repeat = 2, .prefetch = 2048},
    {.rows = 6, .staging = Panel, .repeat = 4, .unroll = 4, .prefetch = 2048},
};
static constexpr Tile kAvx2F32[] = {
    {.rows = 1, .chains = 4, .prefetch = 2048},
    {.rows = 4, .staging = Block, .repeat = 2, .prefetch = 2048},
    {.rows = 6, .staging = Panel, .repeat = 4, .prefetch = 2048},
};

// A strip is four vectors.
static constexpr Tile kBaseline[] = {
    {.rows = 1, .prefetch = 2048},
    {.rows = 2, .staging = Block, .repeat = 4, .prefetch = 2048},
    {.rows = 2, .staging = Panel, .repeat = 4, .prefetch = 2048},
};

// Generic CPU names, since tuning for a real one lets LLVM bunch up the
// prefetches that the generator has spread out.
static constexpr InstructionSet kInstructionSets[] = {
    {.name = "x86-64-avx512", .cpu = "x86-64-v4", .features = "+avx512vnni",
     .requiredFeatures = runtime::kX86V3 | runtime::kX86V4Vnni,
     .lanes = 16, .registers = 32,
     .dot = {.products = 4, .intrinsic = "llvm.x86.avx512.vpdpbusd.512",
             .accumulates = true},
     .permute = {.bytes = "llvm.x86.avx512.pshuf.b.512", .tableBytes = 64,
                 .floats = "llvm.x86.avx512.permvar.sf.512"},
     .convertsF16 = true, .mergesBits = true, .pinConstraint = "=v,0",
     .int8Tiles = kAvx512Int8, .f32Tiles = kAvx512F32},
    {.name = "x86-64-avx2", .cpu = "x86-64-v3",
     .requiredFeatures = runtime::kX86V3, .qemuCpu = "Haswell",
     .lanes = 8, .registers = 16,
     .dot = {.products = 2, .intrinsic = "llvm.x86.avx2.pmadd.ub.sw",
             .widenIntrinsic = "llvm.x86.avx2.pmadd.wd",
             .widenMultiplies = true},
     .permute = {.bytes = "llvm.x86.avx2.pshuf.b", .tableBytes = 32,
                 .floats = "llvm.x86.avx2.permps"},
     .convertsF16 = true, .pinConstraint = "=x,0",
     .int8Tiles = kAvx2Int8, .f32Tiles = kAvx2F32},
    {.name = "x86-64-baseline", .cpu = "x86-64",
     .requiredFeatures = 0, .qemuCpu = "Nehalem",
     .lanes = 4, .registers = 16,
     .dot = {.products = 2},
     .pinConstraint = "=x,0",
     .int8Tiles = kBaseline, .f32Tiles = kBaseline},
};

// clang-format on

const CpuFamily &qfuse::getX86Family() {
  static constexpr CpuFamily kFamily = {.name = "x86-64",
                                        .arch = llvm::Triple::x86_64,
                                        .stripChannels = 16,
                                        .instructionSets = kInstructionSets};
  return kFamily;
}
