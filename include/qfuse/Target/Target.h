//===- Target.h - What an instruction set can do --------------------------===//
//
// Shared code asks these tables what a target can do, never what it is called.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TARGET_TARGET_H
#define QFUSE_TARGET_TARGET_H

#include "qfuse/Dialect/Dialect.h"
#include "llvm/TargetParser/Triple.h"

namespace qfuse {

/// The fields of a `#qfuse.tile`, which documents them.
struct Tile {
  int64_t rows;
  int64_t strips = 1;
  Staging staging = Staging::None;
  int64_t repeat = 1, chains = 1, unroll = 1, prefetch = 0, l2Bits = 0,
          tail = 0;

  /// The most rows that this tile is chosen for. A kernel's last tile takes any
  /// number.
  int64_t maxRows() const { return rows * repeat; }

  static Tile of(TileAttr tile) {
    return {tile.getRows(),     tile.getStrips(), tile.getStaging(),
            tile.getRepeat(),   tile.getChains(), tile.getUnroll(),
            tile.getPrefetch(), tile.getL2Bits(), tile.getTail()};
  }
  TileAttr getAttr(mlir::MLIRContext *context) const {
    return TileAttr::get(context, rows, strips, staging, repeat, chains, unroll,
                         prefetch, l2Bits, tail);
  }
};

/// A CPU's or a GPU's tiles, as a `qfuse.kernel` lists them.
template <typename Tiles>
mlir::ArrayAttr listTiles(const Tiles &tiles, mlir::MLIRContext *context) {
  return mlir::ArrayAttr::get(context,
                              llvm::map_to_vector(tiles, [&](const auto &tile) {
                                return mlir::Attribute(tile.getAttr(context));
                              }));
}

/// The instructions behind `qfuse.dot` and its kin. An empty intrinsic means
/// that the op's portable definition is used.
struct DotInstruction {
  /// How many products go into each sum: 4 into an i32, or 2 or 1 into an i16.
  int64_t products;
  /// Whether it reads the codes as signed.
  bool isSigned = false;
  StringRef intrinsic = {};
  /// Whether the intrinsic takes the running sums, or leaves the add to us.
  bool accumulates = false;
  /// Whether it can take its values from one lane of a register.
  bool byLane = false;
  /// Whether it is WebAssembly's, which takes the values, codes of at most 7
  /// bits, and then the running sums.
  bool isRelaxed = false;

  /// For `qfuse.widen`, where it is no product of shorts with ones.
  StringRef widenIntrinsic = {};

  /// For `qfuse.matrix_dot`, which is generated only if there is one.
  StringRef matrixIntrinsic = {};
  /// For `qfuse.pair_dot` of bf16, and of shorts. `accumulates` also holds for
  /// the latter.
  StringRef pairIntrinsic = {}, shortIntrinsic = {};

  int64_t sumBits() const { return products == 4 ? 32 : 16; }
};

/// The intrinsics behind `qfuse.permute`, which take a table and the codes.
struct PermuteInstructions {
  /// Each run of 16 codes picks from its own 16 bytes of a register.
  StringRef bytes = {};
  /// Picks from one register of floats, or byte by byte from all of them.
  StringRef floats = {};
  bool floatsByBytes = false;
  /// Picks from one register of shorts.
  StringRef shorts = {};
};

struct InstructionSet {
  /// As `--target` spells it.
  StringRef name;
  /// LLVM's names. Without `tuneCpu`, code is scheduled for `cpu`.
  StringRef cpu, features, tuneCpu;
  /// What the runtime must find in the CPU: CpuFeature bits.
  uint32_t requiredFeatures;
  /// The oldest of qemu's CPUs with those features; empty if none has them.
  StringRef qemuCpu;

  /// 32-bit lanes per vector register, and how many registers there are.
  int64_t lanes, registers;
  DotInstruction dot;
  PermuteInstructions permute = {};
  bool convertsF16 = false, shiftsBytes = false, fmaByLane = false;
  /// Whether one instruction takes some bits from each of two registers.
  bool mergesBits = false;
  /// Whether no program can have subnormal floats flushed to zero.
  bool keepsSubnormals = false;
  /// Whether panels can be multiplied with the `amx` dialect.
  bool hasAmx = false;
  /// The most that a staged panel may take, so that it stays in L2 beside the
  /// activations.
  int64_t panelBytes = 256 << 10;
  /// The inline assembly constraint that ties a vector to one register.
  StringRef pinConstraint;

  /// Loop nests by rising row count, for any CPU. Without tiles of their own,
  /// bf16 activations take those of f32, and shorts those of int8.
  ArrayRef<Tile> int8Tiles, f32Tiles, bf16Tiles = {}, shortTiles = {};

  /// Whether rounding a layer's inputs to bf16 lets it use faster instructions.
  bool gainsFromBF16(const Scheme &scheme) const {
    return hasAmx ? scheme.fitsBF16()
                  : !dot.pairIntrinsic.empty() && scheme.isDenseBF16();
  }

  /// Whether a table is faster as shorts than as floats. FP8 decodes no faster
  /// that way, and shifts each short by its own count. So it needs the
  /// instruction sets that permute shorts and accumulate their products.
  bool gainsFromShorts(const Scheme &scheme) const {
    return scheme.fitsShorts() && !dot.shortIntrinsic.empty() &&
           (scheme.bits < 8 || (!permute.shorts.empty() && dot.accumulates));
  }

  bool runsOnHost() const;
};

/// What `--cpu` knows of one CPU with one instruction set. A CPU's first row in
/// the table has its best set.
struct CpuModel {
  /// As LLVM spells it.
  StringRef name;
  StringRef instructionSet;
  /// Tiles that were measured to beat the instruction set's on this CPU; empty
  /// to use those. No CPU has its own for floats.
  ArrayRef<Tile> int8Tiles = {}, shortTiles = {};
  /// The code widths that this row is for; empty for all. A CPU's first row
  /// that fits is taken.
  ArrayRef<int64_t> widths = {};
};

/// Instruction sets that share a weight layout, and so can share an object.
struct CpuFamily {
  /// The `--target` that stands for all of them.
  StringRef name;
  llvm::Triple::ArchType arch;
  int64_t stripChannels;
  /// Best first. The last runs on every CPU of the family.
  ArrayRef<InstructionSet> instructionSets;
  /// Sets that round differently, or that pay on only some of the CPUs that
  /// have them. They are never chosen at run time, so each is an object's only
  /// variant.
  ArrayRef<InstructionSet> extensions = {};
  ArrayRef<CpuModel> models;

  auto allSets() const {
    return llvm::concat<const InstructionSet>(instructionSets, extensions);
  }

  bool isHost() const;
};

struct GpuArchitecture;

struct Target {
  /// For a GPU this is the host's, unless a triple names another.
  const CpuFamily *family;
  /// Best first; none for a GPU.
  ArrayRef<InstructionSet> variants;
  const GpuArchitecture *gpu = nullptr;

  /// Takes an instruction set, a family, a GPU or "host".
  static Expected<Target> parse(StringRef name);

  /// From the module's `qfuse.target`; emits an error if there is none.
  static std::optional<Target> of(mlir::ModuleOp module);

  /// The same, with no error.
  static std::optional<Target> find(mlir::ModuleOp module);

  /// Whether the module names a target, and that is a GPU.
  static bool isGpu(mlir::ModuleOp module);

  StringRef name() const;
  int64_t stripChannels() const;
};

/// The first row for the CPU of that name, which has its best instruction set.
Expected<const CpuModel *> findCpuModel(StringRef name);
/// Null if this CPU has no description.
const CpuModel *findHostModel();

/// The instruction set of generated code.
struct CodeTarget {
  /// What the code is shaped for.
  const InstructionSet *shape;
  /// What it may use: `shape`, or the family's baseline under emulation.
  const InstructionSet *machine;

  bool isEmulated() const { return shape != machine; }

  /// From the function's `qfuse.isa` and the module's `qfuse.emulated`; emits
  /// an error if the former is missing or unknown.
  static std::optional<CodeTarget> of(mlir::Operation *function);
  static CodeTarget of(mlir::ModuleOp module, const CpuFamily &family,
                       const InstructionSet &shape);
};

/// Whether the module's `qfuse.emulated` lists an instruction set or a GPU.
bool isEmulated(mlir::ModuleOp module, StringRef name);
void setEmulated(mlir::ModuleOp module, ArrayRef<StringRef> names);

/// The names of every family's instruction sets, and of the GPUs.
SmallVector<StringRef> getInstructionSetNames();

ArrayRef<const CpuFamily *> getCpuFamilies();
const CpuFamily &getX86Family();
const CpuFamily &getAArch64Family();
const CpuFamily &getWasmFamily();

} // namespace qfuse

#endif // QFUSE_TARGET_TARGET_H
