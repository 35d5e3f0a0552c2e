//===- Device.h - A GPU, on one of the host's threads ---------------------===//

#ifndef QFUSE_SIMULATOR_DEVICE_H
#define QFUSE_SIMULATOR_DEVICE_H

#include "qfuse/Simulator/Hooks.h"

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace qfuse::simulator {

/// Addresses are no host pointers, and allocations lie far apart. New memory
/// is all ones, which as any float is NaN.
class GlobalMemory {
public:
  uint64_t allocate(size_t size);
  bool free(uint64_t address) { return allocations.erase(address) != 0; }
  /// Null unless all of the bytes lie within one allocation.
  uint8_t *find(uint64_t address, size_t size);
  size_t bytesInUse() const;

  /// While this is set, it counts by allocation the bytes that blocks access.
  /// A block pays once for each sector, as if its own cache kept all.
  std::optional<std::map<uint64_t, uint64_t>> traffic;
  static constexpr uint64_t kSectorBytes = 32, kSpacing = uint64_t(1) << 40;

private:
  std::map<uint64_t, std::vector<uint8_t>> allocations;
  uint64_t next = uint64_t(1) << 60;
};

struct Launch {
  const Kernel *kernel;
  unsigned blocks, threads, sharedBytes;
  std::vector<uint64_t> arguments;
};

/// Returns what the kernel did wrong, if anything. One launch runs at a time.
std::string runLaunch(const Launch &launch, GlobalMemory &memory);

/// The hook for simulated kernels.
void execute(uint32_t instruction, uint64_t *values);

/// D = A * B + C, given the operands of a warp's lanes.
void multiplyMatrices(std::span<uint64_t *const, 32> lanes, bool isBf16);

/// The same for one warp's share of a wgmma. `read` takes an address in shared
/// memory. Returns what is wrong with the descriptor, if anything.
std::string multiplyByDescriptor(std::span<uint64_t *const, 32> lanes,
                                 bool isBf16,
                                 const std::function<uint16_t(uint64_t)> &read);

} // namespace qfuse::simulator

#endif // QFUSE_SIMULATOR_DEVICE_H
