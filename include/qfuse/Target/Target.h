//===- Target.h - What an instruction set can do --------------------------===//
//
// Shared code asks these tables what a target can do, never what it is called.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_TARGET_TARGET_H
#define QFUSE_TARGET_TARGET_H

#include "qfuse/Dialect/IR/Dialect.h"

namespace qfuse {

/// The fields of a `#qfuse.tile`, which documents them.
struct Tile {
  int64_t rows;
  int64_t strips = 1;
  Staging staging = Staging::None;
  int64_t repeat = 1, chains = 1, unroll = 1, prefetch = 0;

  TileAttr getAttr(mlir::MLIRContext *context) const {
    return TileAttr::get(context, rows, strips, staging, repeat, chains, unroll,
                         prefetch);
  }
};

/// The instruction behind `qfuse.dot`. An empty intrinsic means that the op's
/// portable definition is used.
struct DotInstruction {
  /// 32 if it sums four products; 16 if it sums two, and saturates.
  int64_t sumBits;
  StringRef intrinsic = {};
  /// Whether the intrinsic takes the running sums, or leaves the add to us.
  bool accumulates = false;
  /// Multiplies i16 pairs and adds each pair into an i32, for `qfuse.widen`.
  StringRef widenIntrinsic = {};
};

struct InstructionSet {
  /// As `--target` spells it.
  StringRef name;
  /// For LLVM.
  StringRef cpu, features;
  /// What the runtime must find in the CPU: CpuFeature bits.
  uint32_t requiredFeatures;

  /// 32-bit lanes per vector register, and how many registers there are.
  int64_t lanes, registers;
  DotInstruction dot;
  bool convertsF16;
  /// The inline assembly constraint that ties a vector to one register.
  StringRef pinConstraint;

  /// Loop nests by rising row count. The last stages a panel.
  ArrayRef<Tile> int8Tiles, f32Tiles;

  bool runsOnHost() const;
};

/// Instruction sets that share a weight layout, and so can share an object.
struct CpuFamily {
  /// The `--target` that stands for all of them.
  StringRef name;
  StringRef triple;
  int64_t stripChannels;
  /// Best first. The last runs on every CPU of the family.
  ArrayRef<InstructionSet> instructionSets;
};

struct Target {
  const CpuFamily *family;
  /// Best first.
  ArrayRef<InstructionSet> variants;

  /// Takes an instruction set, a family or "host".
  static Expected<Target> parse(StringRef name);

  /// From the module's `qfuse.target`; emits an error if there is none.
  static std::optional<Target> of(mlir::ModuleOp module);

  StringRef name() const {
    return variants.size() == 1 ? variants.front().name : family->name;
  }
};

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
};

/// Of every family.
SmallVector<StringRef> getInstructionSetNames();

const CpuFamily &getX86Family();

} // namespace qfuse

#endif // QFUSE_TARGET_TARGET_H
