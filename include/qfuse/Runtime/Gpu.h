//===- Gpu.h - A model on a GPU ---------------------------------*- C++ -*-===//

#ifndef QFUSE_RUNTIME_GPU_H
#define QFUSE_RUNTIME_GPU_H

#include "qfuse/Runtime/Device.h"
#include "qfuse/Runtime/Pool.h"

namespace qfuse::runtime {

inline int64_t roundUpTo(int64_t size, int64_t unit) {
  return (size + unit - 1) / unit * unit;
}

/// Gathers commands in memory that it does not own.
class CommandList {
public:
  CommandList(const Device &device, void *memory, size_t size)
      : device(device), start(static_cast<uint8_t *>(memory)), next(start),
        limit(start + size) {}

  /// Takes the first of a program's kernels that suits the rows and the device.
  void launch(int64_t firstKernel, const uint64_t *words, int64_t count);
  void copy(const Allocation &to, int64_t toOffset, const Allocation &from,
            int64_t fromOffset, int64_t size);

  Commands get() const {
    return {reinterpret_cast<Command *>(start),
            reinterpret_cast<Command *>(next)};
  }
  /// The first thing that went wrong.
  qfuse_status status = QFUSE_OK;

private:
  void append(Command command, const void *words);

  const Device &device;
  uint8_t *start, *next, *limit;
};

/// The device's copy of some of the host's bytes.
struct Mirror {
  const uint8_t *start;
  Allocation copy;
};

/// The pages of a group, or a state. It lives in pages of its own, and has
/// several allocations if one would be too large.
struct Content {
  Pages memory;
  int64_t pieceBytes, pieceCount;

  Allocation *getPieces() { return reinterpret_cast<Allocation *>(this + 1); }
};

/// Lives at the start of its own pages, which are backed only where touched.
struct Backend {
  static constexpr int64_t kMaxMirrors = 1 << 14, kMaxContents = 1 << 16;
  static constexpr size_t kCommandBytes = 16 << 20, kRecordedBytes = 2 << 20;
  /// Decoding needs one recording for each number of sequences.
  static constexpr int64_t kRecordings = 16;

  /// A forked child lacks its parent's threads in the driver, and would wait
  /// for them forever. So it never calls the driver, even to release.
  bool isInherited() const { return process != getProcessId(); }
  qfuse_status checkProcess() const;

  /// With an error that gives both sizes if there is no room.
  qfuse_status allocateOnDevice(int64_t size, const char *purpose,
                                Allocation &allocation);
  /// Makes `io` and `staging` at least so large, and `workspace`.
  qfuse_status reserve(int64_t ioBytes, int64_t workspaceBytes);
  /// Gives back what is far more than the next call is likely to need.
  void trim();
  void forgetRecordings();

  qfuse_status upload(const Allocation &to, int64_t offset, const uint8_t *from,
                      int64_t size);
  qfuse_status uploadWeights();
  /// 0 if the bytes have no mirror.
  uint64_t findMirrored(const uint8_t *bytes) const;
  qfuse_status addMirror(const uint8_t *start, int64_t size,
                         const char *purpose);
  /// Of a page or a state; 0 for null.
  uint64_t locateContent(const uint8_t *content);

  CommandList startCommands() {
    return {*device, commandMemory, kCommandBytes};
  }
  /// Short work is recorded once, and replayed whenever it comes again. Long
  /// work is cut, so that it can be cancelled and no watchdog takes it for a
  /// hang.
  qfuse_status submit(const CommandList &list, const EntryCall &call);

  Pages memory;
  Weights *weights;
  Device *device;
  int64_t process;
  /// Guards all that follows, and the device. The mirrors of the weights come
  /// first, and never change.
  Signal turn;
  /// `io` has a call's inputs and outputs, at their offsets in `staging`.
  Allocation io, staging, workspace;
  /// Where the running entry's launches go.
  CommandList *commands;
  int64_t weightMirrors, mirrorCount, uses;
  Mirror mirrors[kMaxMirrors];
  Content *contents[kMaxContents];
  struct Recorded {
    Recording recording;
    int64_t size, lastUse;
    alignas(Command) uint8_t commands[kRecordedBytes];
  } recordings[kRecordings];
  alignas(Command) uint8_t commandMemory[kCommandBytes];
};

/// One layer's product, on the device's memory.
struct LayerCall {
  uint64_t x, y;
  int64_t rows;
  bool outputIsF32;
  /// Room for `countPreparedBytes` in each row.
  uint64_t prepared;
};
inline int64_t countPreparedBytes(const LayerRun &run) {
  return getGpu().kernels[run.kernel].preparedBytes;
}
void launchLayer(const Backend &backend, const LayerIndex::Layer &layer,
                 const LayerCall &call, CommandList &list);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_GPU_H
