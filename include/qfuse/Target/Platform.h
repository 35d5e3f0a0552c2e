//===- Platform.h - The systems that objects are written for --------------===//

#ifndef QFUSE_TARGET_PLATFORM_H
#define QFUSE_TARGET_PLATFORM_H

#include "qfuse/Target/Target.h"

namespace qfuse {

/// An operating system on one CPU family. It decides the object's format and
/// its runtime, and nothing about kernels or weights.
struct Platform {
  /// With the oldest version that the runtime works on.
  StringRef triple;
  /// The link line is `compiler app.c NAME.o linkFlags`.
  StringRef compiler, linkFlags;

  /// Takes any spelling of a triple, with that version or a later one.
  static Expected<const Platform *> parse(StringRef triple);
  /// Linux, where the family has that.
  static const Platform &getUsual(const CpuFamily &family);
  /// From the module's `qfuse.triple`.
  static Expected<const Platform *> of(mlir::ModuleOp module,
                                       const Target &target);

  llvm::Triple getTriple() const { return llvm::Triple(triple); }
  /// qfuse links WebAssembly itself, so that has no link line.
  bool isWasm() const { return getTriple().isWasm(); }
  const CpuFamily &getFamily() const;
  /// Whether this process could load its objects.
  bool isHost() const;
  /// Fails if the target's code cannot run here.
  Error check(const Target &target) const;

  std::string getLinkLine(StringRef inputs, const Target &target) const;
};

} // namespace qfuse

#endif // QFUSE_TARGET_PLATFORM_H
