//===- AArch64.cpp - The AArch64 instruction sets -------------------------===//

#include "qfuse/Target/Target.h"

#include "qfuse/ABI/Cpu.h"

using namespace qfuse;
using enum Staging;

// clang-format off

// A strip is two of the 32 registers. sdot reads activations by lane, from one
// register per row, so 8 rows take 16 sums, 8 activations and the codes.
static constexpr Tile kDotProd[] = {
    {.rows = 1, .unroll = 16, .prefetch = 1024},
    {.rows = 2, .unroll = 16, .prefetch = 1024},
    {.rows = 4, .unroll = 8, .prefetch = 1024},
    {.rows = 8, .unroll = 8, .prefetch = 1024},
    {.rows = 8, .staging = Panel, .repeat = 8, .unroll = 4, .prefetch = 1024},
};

// smmla needs a pair of rows, so one row takes sdot. smmla also leaves half the
// time in which to hide the rescaling, so a panel takes 6 rows, whose totals
// stay in registers.
static constexpr Tile kI8mm[] = {
    {.rows = 1, .unroll = 16, .prefetch = 1024},
    {.rows = 2, .unroll = 16, .prefetch = 1024},
    {.rows = 4, .unroll = 8, .prefetch = 1024},
    {.rows = 8, .unroll = 8, .prefetch = 1024},
    {.rows = 6, .staging = Panel, .repeat = 8, .unroll = 16, .prefetch = 1024},
};

// smlal and smlal2 keep two registers of 16-bit sums for each one of codes,
// which are widened into a third.
static constexpr Tile kNeonInt8[] = {
    {.rows = 1, .unroll = 8, .prefetch = 1024},
    {.rows = 2, .unroll = 8, .prefetch = 1024},
    {.rows = 4, .staging = Block, .repeat = 2, .unroll = 2, .prefetch = 1024},
    {.rows = 4, .staging = Panel, .repeat = 8, .unroll = 2, .prefetch = 1024},
};

static constexpr Tile kF32[] = {
    {.rows = 1, .chains = 4, .prefetch = 1024},
    {.rows = 2, .chains = 2, .prefetch = 1024},
    {.rows = 4, .prefetch = 1024},
    {.rows = 8, .staging = Block, .prefetch = 1024},
    {.rows = 8, .staging = Panel, .repeat = 8, .prefetch = 1024},
};

static constexpr PermuteInstructions kTbl = {
    .bytes = "llvm.aarch64.neon.tbl1",
    .floats = "llvm.aarch64.neon.tbl4", .floatsByBytes = true};

// A real CPU's name would bring features that the runtime does not check for.
static constexpr InstructionSet kArmInstructionSets[] = {
    {.name = "aarch64-i8mm", .cpu = "generic", .features = "+dotprod,+i8mm",
     .tuneCpu = "neoverse-v2",
     .requiredFeatures = runtime::kArmDotProd | runtime::kArmI8mm,
     .qemuCpu = "max",
     .lanes = 4, .registers = 32,
     .dot = {.products = 4, .isSigned = true,
             .intrinsic = "llvm.aarch64.neon.sdot",
             .accumulates = true, .byLane = true,
             .matrixIntrinsic = "llvm.aarch64.neon.smmla"},
     .permute = kTbl,
     .convertsF16 = true, .shiftsBytes = true, .fmaByLane = true,
     .mergesBits = true, .pinConstraint = "=w,0",
     .int8Tiles = kI8mm, .f32Tiles = kF32},
    {.name = "aarch64-dotprod", .cpu = "generic", .features = "+dotprod",
     .tuneCpu = "neoverse-n1",
     .requiredFeatures = runtime::kArmDotProd, .qemuCpu = "neoverse-n1",
     .lanes = 4, .registers = 32,
     .dot = {.products = 4, .isSigned = true,
             .intrinsic = "llvm.aarch64.neon.sdot",
             .accumulates = true, .byLane = true},
     .permute = kTbl,
     .convertsF16 = true, .shiftsBytes = true, .fmaByLane = true,
     .mergesBits = true, .pinConstraint = "=w,0",
     .int8Tiles = kDotProd, .f32Tiles = kF32},
    {.name = "aarch64-neon", .cpu = "generic",
     .features = "+fix-cortex-a53-835769",
     .requiredFeatures = 0, .qemuCpu = "cortex-a53",
     .lanes = 4, .registers = 32,
     .dot = {.products = 1, .isSigned = true,
             .widenIntrinsic = "llvm.aarch64.neon.saddlp"},
     .permute = kTbl,
     .convertsF16 = true, .shiftsBytes = true, .fmaByLane = true,
     .mergesBits = true, .pinConstraint = "=w,0",
     .int8Tiles = kNeonInt8, .f32Tiles = kF32},
};

static constexpr CpuModel kArmModels[] = {
    {"apple-m1", "aarch64-dotprod"}, {"apple-m2", "aarch64-i8mm"},
    {"cortex-a53", "aarch64-neon"},  {"cortex-a55", "aarch64-dotprod"},
    {"neoverse-n1", "aarch64-dotprod"}, {"neoverse-v2", "aarch64-i8mm"},
};
// clang-format on

const CpuFamily &qfuse::getAArch64Family() {
  static constexpr CpuFamily kFamily = {.name = "aarch64",
                                        .arch = llvm::Triple::aarch64,
                                        .stripChannels = 8,
                                        .instructionSets = kArmInstructionSets,
                                        .models = kArmModels};
  return kFamily;
}
