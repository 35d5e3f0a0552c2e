//===- Wasm.cpp - WebAssembly's instruction sets --------------------------===//

#include "qfuse/Target/Target.h"

using namespace qfuse;
using enum Staging;

// clang-format off

// A strip is four vectors. The engine allocates the registers, of which x86 has
// 16, and WebAssembly cannot prefetch.
static constexpr Tile kWasmInt8[] = {
    {.rows = 1, .unroll = 4},
    {.rows = 2, .staging = Staging::Block, .repeat = 4},
    {.rows = 2, .staging = Panel, .repeat = 4, .unroll = 8},
};
static constexpr Tile kWasmF32[] = {
    {.rows = 1},
    {.rows = 2, .staging = Staging::Block, .repeat = 4},
    {.rows = 2, .staging = Panel, .repeat = 4},
};

// An engine makes the relaxed product vpdpbusd or sdot where it can. Pins keep
// the order of the products, which LLVM would turn depth first for its stack.
static constexpr InstructionSet kWasmInstructionSets[] = {
    {.name = "wasm32-relaxed", .cpu = "generic",
     .features = "+simd128,+atomics,+relaxed-simd",
     .lanes = 4, .registers = 16,
     .dot = {.products = 4, .intrinsic = "llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed",
             .isRelaxed = true, .shortIntrinsic = "llvm.wasm.dot"},
     .permute = {.bytes = "llvm.wasm.relaxed.swizzle"}, .keepsSubnormals = true, .pinConstraint = "=r,0",
     .int8Tiles = kWasmInt8, .f32Tiles = kWasmF32},
    {.name = "wasm32-simd", .cpu = "generic", .features = "+simd128,+atomics",
     .lanes = 4, .registers = 16,
     .dot = {.products = 2, .shortIntrinsic = "llvm.wasm.dot"},
     .permute = {.bytes = "llvm.wasm.swizzle"}, .keepsSubnormals = true, .pinConstraint = "=r,0",
     .int8Tiles = kWasmInt8, .f32Tiles = kWasmF32},
};
// clang-format on

const CpuFamily &qfuse::getWasmFamily() {
  static constexpr CpuFamily kFamily = {.name = "wasm32",
                                        .arch = llvm::Triple::wasm32,
                                        .stripChannels = 16,
                                        .instructionSets =
                                            kWasmInstructionSets};
  return kFamily;
}
