//===- Device.h - What the runtime needs from a GPU's API -------*- C++ -*-===//
//
// One file implements this for CUDA, and one for Vulkan. Callers take turns.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_DEVICE_H
#define QFUSE_RUNTIME_DEVICE_H

#include "qfuse/Runtime/Backend.h"

namespace qfuse::runtime {

inline const GpuTables &getGpu() { return *qfuse_tables.gpu; }

/// What every API's own device starts with.
struct Device {
  const char *variant;
  char name[280];
  /// The DeviceFeature bits that its kernels may use.
  int64_t features;
  int64_t largestAllocation;
};

/// `variant` is empty for the best, and `number` negative for the default. If
/// this sets `device`, the caller must close it, even after a failure.
qfuse_status openDevice(const char *variant, int64_t number, Device *&device);
void closeDevice(Device &device);

struct Allocation {
  /// For kernels, for copies, and the API's own.
  uint64_t address, handle, memory;
  /// Null for the device's memory.
  uint8_t *host;
  int64_t size;
};

/// Memory on the host is cached, and the device can copy from and to it.
qfuse_status allocate(Device &device, int64_t size, bool isOnHost,
                      Allocation &allocation);
/// Accepts an empty one, and leaves it empty.
void release(Device &device, Allocation &allocation);

struct DeviceMemory {
  int64_t free, total;
};
DeviceMemory measureMemory(Device &device);

/// One step of the device's work, which starts when the one before has ended.
/// Its words follow it.
struct Command {
  static constexpr int64_t kCopy = -1;

  const uint64_t *getWords() const {
    return reinterpret_cast<const uint64_t *>(this + 1);
  }
  const Command *getNext() const {
    return reinterpret_cast<const Command *>(getWords() + wordCount);
  }

  /// A kernel's number, or kCopy.
  int64_t kernel;
  int64_t workgroups, wordCount;
};

/// The words of a copy. `to` and `from` are handles.
struct Copy {
  uint64_t to, toOffset, from, fromOffset, size;
};

struct Commands {
  const Command *first, *end;
};

/// Commands in a form that the device can run again and again.
struct Recording {
  uint64_t handle;
  /// For the words that do not fit their launch.
  Allocation words;
};

/// These wait until the device has finished.
qfuse_status run(Device &device, Commands commands);
qfuse_status replay(Device &device, const Recording &recording);
/// The caller must forget the recording, even after a failure.
qfuse_status record(Device &device, Commands commands, Recording &recording);
/// Accepts an empty one, and leaves it empty.
void forget(Device &device, Recording &recording);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_DEVICE_H
