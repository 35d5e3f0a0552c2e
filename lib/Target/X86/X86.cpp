//===- X86.cpp - The x86-64 instruction sets ------------------------------===//

#include "qfuse/Target/Target.h"

#include "qfuse/ABI/Cpu.h"

using namespace qfuse;
using enum Staging;

// clang-format off

// vpdpbusd has a latency of 4 or 5, so few rows need several chains each. Eight
// rows outrun a panel until its staging has some dozens of rows to pay for it.
// There, 32 registers hold 6 x 4 sums, four vectors of codes and the activations.
static constexpr Tile kAvx512Int8[] = {
    {.rows = 1, .chains = 4, .unroll = 16, .prefetch = 8192},
    {.rows = 2, .chains = 4, .unroll = 16, .prefetch = 8192, .l2Bits = 2},
    {.rows = 4, .chains = 2, .unroll = 16, .prefetch = 8192, .l2Bits = 6},
    {.rows = 6, .unroll = 16, .prefetch = 8192, .l2Bits = 8},
    {.rows = 8, .repeat = 6, .unroll = 16, .prefetch = 8192, .l2Bits = 8},
    {.rows = 6, .strips = 4, .staging = Panel, .unroll = 2, .prefetch = 2048, .tail = 2},
};
// A table's shorts take longer to decode than bytes, so staging pays sooner.
static constexpr Tile kAvx512Shorts[] = {
    {.rows = 1, .chains = 4, .unroll = 8, .prefetch = 8192},
    {.rows = 2, .chains = 4, .unroll = 8, .prefetch = 8192},
    {.rows = 4, .chains = 2, .unroll = 8, .prefetch = 8192, .l2Bits = 8},
    {.rows = 8, .repeat = 2, .unroll = 8, .prefetch = 8192, .l2Bits = 8},
    {.rows = 6, .strips = 4, .staging = Panel, .unroll = 2, .prefetch = 2048, .tail = 2},
};
static constexpr Tile kAvx512F32[] = {
    {.rows = 1, .chains = 4, .unroll = 4, .prefetch = 8192, .l2Bits = 8},
    {.rows = 4, .chains = 2, .prefetch = 8192, .l2Bits = 8},
    {.rows = 8, .prefetch = 8192, .l2Bits = 32},
    {.rows = 6, .strips = 4, .staging = Panel, .prefetch = 2048, .tail = 2},
};

// Zen 4 multiplies one register per cycle, and unpacks in the pipes that this
// leaves free. So it never pays to stage.
static constexpr Tile kZen4Int8[] = {
    kAvx512Int8[0], kAvx512Int8[1], kAvx512Int8[2], kAvx512Int8[3],
    {.rows = 8, .unroll = 16, .prefetch = 8192, .l2Bits = 8},
};

// A Golden Cove server core keeps more reads in flight into L2 than into L1, and
// more of two streams than of one.
static constexpr Tile kGoldenCoveInt8[] = {
    {.rows = 1, .strips = 2, .chains = 2, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 2, .strips = 2, .chains = 2, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 4, .strips = 2, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 6, .strips = 2, .unroll = 8, .prefetch = 4096, .l2Bits = 8},
    {.rows = 8, .strips = 2, .repeat = 6, .unroll = 8, .prefetch = 4096, .l2Bits = 8},
    kAvx512Int8[5],
};

// An Ice Lake server core reads four streams a fifth faster than one. It also
// runs short of loads unless each activation serves two strips.
static constexpr Tile kIceLakeInt8[] = {
    {.rows = 1, .strips = 4, .chains = 2, .unroll = 16, .prefetch = 1024},
    {.rows = 2, .strips = 4, .chains = 2, .unroll = 16, .prefetch = 2048},
    {.rows = 4, .strips = 4, .unroll = 8, .prefetch = 1024},
    {.rows = 6, .strips = 2, .unroll = 8, .prefetch = 2048},
    {.rows = 8, .strips = 2, .repeat = 6, .unroll = 8, .prefetch = 2048},
    kAvx512Int8[5],
};
static constexpr Tile kIceLakeShorts[] = {
    {.rows = 1, .strips = 4, .unroll = 8, .prefetch = 1024},
    {.rows = 2, .strips = 4, .unroll = 8, .prefetch = 1024},
    {.rows = 4, .strips = 2, .unroll = 8, .prefetch = 2048},
    {.rows = 8, .strips = 2, .repeat = 2, .unroll = 8, .prefetch = 2048},
    kAvx512Shorts[4],
};
// FP8 is bound by its decoding, and gains nothing from more than two streams.
static constexpr int64_t kByteWidth[] = {8};
static constexpr Tile kIceLakeFp8[] = {
    {.rows = 1, .strips = 2, .chains = 2, .unroll = 8, .prefetch = 2048},
    {.rows = 2, .strips = 2, .unroll = 8, .prefetch = 2048},
    kIceLakeShorts[2], kIceLakeShorts[3], kIceLakeShorts[4],
};

// Every CPU with AMX has Golden Cove's cores or their heirs. The totals of 16
// rows by one strip stay in registers. bf16 is rescaled half as often for each
// load, so it is bound by loads, and shares each between two products. Vectors
// are faster up to 24 rows of int8 and 8 of bf16.
static constexpr Tile kAmxInt8[] = {
    kGoldenCoveInt8[0], kGoldenCoveInt8[1], kGoldenCoveInt8[2], kGoldenCoveInt8[3],
    {.rows = 8, .strips = 2, .repeat = 3, .unroll = 8, .prefetch = 4096, .l2Bits = 8},
    {.rows = 16, .staging = Panel, .repeat = 4, .prefetch = 2048},
};
static constexpr Tile kAmxBF16[] = {
    kAvx512F32[0], kAvx512F32[1], kAvx512F32[2],
    {.rows = 32, .strips = 2, .staging = Panel, .repeat = 2, .prefetch = 2048, .tail = 16},
};

// vpaddw takes one cycle, so no row needs a second chain. The strips and the
// prefetch follow Golden Cove's, and have not been swept on Skylake.
static constexpr Tile kAvx512BwInt8[] = {
    {.rows = 1, .strips = 2, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 2, .strips = 2, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 4, .strips = 2, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 6, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    {.rows = 8, .repeat = 6, .unroll = 16, .prefetch = 4096, .l2Bits = 8},
    kAvx512Int8[5],
};

// A strip is two vectors, and 16 registers hold at most 6 x 2 sums. Eight rows
// do not fit, so they share one unpacked block between tiles.
static constexpr Tile kAvx2Int8[] = {
    {.rows = 1, .unroll = 16, .prefetch = 8192},
    {.rows = 2, .unroll = 8, .prefetch = 8192},
    {.rows = 4, .staging = Staging::Block, .repeat = 6, .unroll = 8, .prefetch = 4096, .l2Bits = 8, .tail = 1},
    {.rows = 6, .staging = Panel, .repeat = 4, .unroll = 16, .prefetch = 2048, .tail = 2},
};
static constexpr Tile kAvx2F32[] = {
    {.rows = 1, .chains = 4, .prefetch = 8192},
    {.rows = 4, .staging = Staging::Block, .repeat = 2, .prefetch = 2048},
    {.rows = 6, .staging = Panel, .repeat = 4, .prefetch = 2048, .tail = 2},
};

// Zen 3 streams best with a shorter prefetch distance.
static constexpr Tile kZen3Int8[] = {
    {.rows = 1, .unroll = 16, .prefetch = 2048},
    {.rows = 2, .unroll = 8, .prefetch = 2048},
    {.rows = 4, .staging = Staging::Block, .repeat = 6, .prefetch = 2048, .tail = 1},
    {.rows = 6, .staging = Panel, .repeat = 4, .unroll = 8, .prefetch = 2048, .tail = 2},
};

// Zen 3 also reads four streams faster than one. These are the widths that were
// measured to gain from that.
static constexpr int64_t kZen3StreamedWidths[] = {4, 8};
static constexpr Tile kZen3StreamedInt8[] = {
    {.rows = 1, .strips = 4, .unroll = 16, .prefetch = 384},
    kZen3Int8[1], kZen3Int8[2], kZen3Int8[3],
};

static constexpr Tile kIceLakeAvx2Int8[] = {
    {.rows = 1, .strips = 4, .unroll = 16, .prefetch = 1024},
    kAvx2Int8[1], kAvx2Int8[2], kAvx2Int8[3],
};

// AVX-VNNI has AVX2's 16 registers and vpdpbusd's latency, and takes Golden
// Cove's prefetch. Four chains would spill where a code has several planes.
static constexpr Tile kAvxVnniInt8[] = {
    {.rows = 1, .chains = 2, .unroll = 16, .prefetch = 8192, .l2Bits = 8},
    {.rows = 2, .chains = 2, .unroll = 8, .prefetch = 8192},
    {.rows = 4, .repeat = 6, .unroll = 8, .prefetch = 8192, .l2Bits = 8},
    {.rows = 6, .staging = Panel, .repeat = 4, .unroll = 4, .prefetch = 2048, .tail = 2},
};

static constexpr PermuteInstructions kAvx512Permute = {
    .bytes = "llvm.x86.avx512.pshuf.b.512",
    .floats = "llvm.x86.avx512.permvar.sf.512",
    .shorts = "llvm.x86.avx512.permvar.hi.512"};
static constexpr PermuteInstructions kAvx2Permute = {
    .bytes = "llvm.x86.avx2.pshuf.b",
    .floats = "llvm.x86.avx2.permps"};

// A strip is four vectors.
static constexpr Tile kBaseline[] = {
    {.rows = 1, .prefetch = 2048},
    {.rows = 2, .staging = Staging::Block, .repeat = 4, .prefetch = 2048},
    {.rows = 2, .staging = Panel, .repeat = 4, .prefetch = 2048},
};

// Generic CPU names, since tuning for a real one lets LLVM bunch up the
// prefetches that the generator has spread out. Without fast-dpwssd, LLVM splits
// vpdpwssd into a product and a sum.
static constexpr InstructionSet kAvx512 =
    {.name = "x86-64-avx512", .cpu = "x86-64-v4", .features = "+avx512vnni,+fast-dpwssd",
     .requiredFeatures = runtime::kX86V3 | runtime::kX86V4 | runtime::kX86Avx512Vnni,
     .lanes = 16, .registers = 32,
     .dot = {.products = 4, .intrinsic = "llvm.x86.avx512.vpdpbusd.512",
             .accumulates = true, .shortIntrinsic = "llvm.x86.avx512.vpdpwssd.512"},
     .permute = kAvx512Permute,
     .convertsF16 = true, .mergesBits = true, .pinConstraint = "=v,0",
     .int8Tiles = kAvx512Int8, .f32Tiles = kAvx512F32, .shortTiles = kAvx512Shorts};

static constexpr InstructionSet kAmx = [] {
  InstructionSet isa = kAvx512;
  isa.name = "x86-64-amx";
  isa.features = "+avx512vnni,+fast-dpwssd,+amx-tile,+amx-int8,+amx-bf16";
  isa.requiredFeatures |= runtime::kX86Amx;
  isa.hasAmx = true;
  isa.panelBytes = 1 << 20;
  isa.int8Tiles = kAmxInt8;
  isa.bf16Tiles = kAmxBF16;
  return isa;
}();

static constexpr InstructionSet kX86InstructionSets[] = {
    kAmx,
    kAvx512,
    {.name = "x86-64-avx512bw", .cpu = "x86-64-v4",
     .requiredFeatures = runtime::kX86V3 | runtime::kX86V4,
     .lanes = 16, .registers = 32,
     .dot = {.products = 2, .intrinsic = "llvm.x86.avx512.pmaddubs.w.512",
             .shortIntrinsic = "llvm.x86.avx512.pmaddw.d.512"},
     .permute = kAvx512Permute,
     .convertsF16 = true, .mergesBits = true, .pinConstraint = "=v,0",
     .int8Tiles = kAvx512BwInt8, .f32Tiles = kAvx512F32},
    {.name = "x86-64-avxvnni", .cpu = "x86-64-v3", .features = "+avxvnni,+fast-dpwssd",
     .requiredFeatures = runtime::kX86V3 | runtime::kX86AvxVnni,
     .lanes = 8, .registers = 16,
     .dot = {.products = 4, .intrinsic = "llvm.x86.avx512.vpdpbusd.256",
             .accumulates = true, .shortIntrinsic = "llvm.x86.avx512.vpdpwssd.256"},
     .permute = kAvx2Permute,
     .convertsF16 = true, .pinConstraint = "=x,0",
     .int8Tiles = kAvxVnniInt8, .f32Tiles = kAvx2F32},
    {.name = "x86-64-avx2", .cpu = "x86-64-v3",
     .requiredFeatures = runtime::kX86V3, .qemuCpu = "Haswell",
     .lanes = 8, .registers = 16,
     .dot = {.products = 2, .intrinsic = "llvm.x86.avx2.pmadd.ub.sw",
             .shortIntrinsic = "llvm.x86.avx2.pmadd.wd"},
     .permute = kAvx2Permute,
     .convertsF16 = true, .pinConstraint = "=x,0",
     .int8Tiles = kAvx2Int8, .f32Tiles = kAvx2F32},
    {.name = "x86-64-baseline", .cpu = "x86-64",
     .requiredFeatures = 0, .qemuCpu = "Nehalem",
     .lanes = 4, .registers = 16,
     .dot = {.products = 2, .shortIntrinsic = "llvm.x86.sse2.pmadd.wd"},
     .pinConstraint = "=x,0",
     .int8Tiles = kBaseline, .f32Tiles = kBaseline},
};

// Zen 4 issues vdpbf16ps as fast as an FMA, for twice the products. In LLVM's
// model of Sapphire Rapids it takes as long as two.
static constexpr InstructionSet kAvx512Bf16 = [] {
  InstructionSet isa = kAvx512;
  isa.name = "x86-64-avx512bf16";
  isa.features = "+avx512vnni,+fast-dpwssd,+avx512bf16";
  isa.requiredFeatures |= runtime::kX86Avx512Bf16;
  isa.dot.pairIntrinsic = "llvm.x86.avx512bf16.dpbf16ps.512";
  return isa;
}();

static constexpr CpuModel kX86Models[] = {
    {"alderlake", "x86-64-avxvnni"},
    {"emeraldrapids", "x86-64-amx"},
    {"emeraldrapids", "x86-64-avx512", kGoldenCoveInt8},
    {"haswell", "x86-64-avx2"},
    {"icelake-server", "x86-64-avx512", kIceLakeInt8, kIceLakeFp8, kByteWidth},
    {"icelake-server", "x86-64-avx512", kIceLakeInt8, kIceLakeShorts},
    {"icelake-server", "x86-64-avx2", kIceLakeAvx2Int8},
    {"sapphirerapids", "x86-64-amx"},
    {"sapphirerapids", "x86-64-avx512", kGoldenCoveInt8},
    {"skylake-avx512", "x86-64-avx512bw"},
    {"znver3", "x86-64-avx2", kZen3StreamedInt8, {}, kZen3StreamedWidths},
    {"znver3", "x86-64-avx2", kZen3Int8},
    {"znver4", "x86-64-avx512bf16", kZen4Int8},
    {"znver4", "x86-64-avx512", kZen4Int8},
    {"znver5", "x86-64-avx512bf16"},
};
// clang-format on

const CpuFamily &qfuse::getX86Family() {
  static constexpr CpuFamily kFamily = {.name = "x86-64",
                                        .arch = llvm::Triple::x86_64,
                                        .stripChannels = 16,
                                        .instructionSets = kX86InstructionSets,
                                        .extensions = {&kAvx512Bf16, 1},
                                        .models = kX86Models};
  return kFamily;
}
