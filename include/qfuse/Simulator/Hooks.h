//===- Hooks.h - How simulated kernels reach the simulator ----------------===//
//
// The compiler takes the LLVM IR that would become PTX, replaces what only a
// GPU can do by calls of one hook, and links the result into a library for the
// host. That library takes the PTX's place in the object, and the simulator
// takes the driver's.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_SIMULATOR_HOOKS_H
#define QFUSE_SIMULATOR_HOOKS_H

#include <cstdint>

namespace qfuse::simulator {

constexpr char kLibraryName[] = "libqfuse-cuda-simulator.so";

/// Each takes its instruction's operands from `values`, zero-extended, and
/// leaves its results there.
enum class Instruction : uint8_t {
  /// An address, its space, a size and an alignment, to a host pointer.
  Access,
  ThreadId,
  BlockId,
  /// To, from, and how many of the 16 bytes to read.
  CopyAsync,
  CommitCopies,
  WaitForCopies,
  /// A shared address and a rank, to that block's address in kClusterSpace.
  MapToBlock,
  ArriveInCluster,
  FenceForWgmma,
  // A warp does the rest together.
  SyncCluster,
  SyncBlock,
  SyncWarp,
  ShuffleIndex,
  ShuffleXor,
  LoadMatrices,
  MmaF16,
  MmaBf16,
  /// N, four registers of A, the descriptor of B, and then N / 2 sums.
  WgmmaF16,
  WgmmaBf16,
  /// Not a hook: the function has returned.
  Exit,
};
constexpr int kWgmmaOperands = 6, kMaxValues = kWgmmaOperands + 64;

constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3, kClusterSpace = 7;
/// Where dynamic shared memory starts.
constexpr uint64_t kSharedBase = 0x10000;

using Hook = void (*)(uint32_t instruction, uint64_t *values);
/// The library's variable of that type.
constexpr char kHookSymbol[] = "qfuse_hook";

/// The library exports one under each kernel's name.
struct Kernel {
  void (*run)(const uint64_t *arguments);
  int64_t arguments, maxThreads, clusterSize;
};

} // namespace qfuse::simulator

#endif // QFUSE_SIMULATOR_HOOKS_H
