//===- GpuEntries.cpp - Running an entry on a GPU -------------------------===//
//
// A call is one copy to the device, the launches that the entry's host code
// lists, and one copy back. Positions and page tables travel in the first copy,
// so each decoding step lists the same commands as the last, and replays its
// recording.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Cache.h"
#include "qfuse/Runtime/Gpu.h"

namespace qfuse::runtime {

/// Each buffer starts at a multiple of this.
static constexpr int64_t kBufferAlignment = 256;

// NOLINTBEGIN(readability-identifier-naming): kLaunchSymbol, kOnDeviceSymbol.
extern "C" void qfuse_launch(Backend *backend, int64_t kernel,
                             const uint64_t *words, int64_t count) {
  backend->commands->launch(kernel, words, count);
}

extern "C" uint64_t qfuse_on_device(Backend *backend, const uint8_t *bytes,
                                    int64_t size) {
  qfuse_status &status = backend->commands->status;
  if (status == QFUSE_OK && !backend->findMirrored(bytes))
    status = backend->addMirror(bytes, size, "a constant");
  return backend->findMirrored(bytes);
}
// NOLINTEND(readability-identifier-naming)

namespace {
/// Writes a `Batch` and all that it points to, with the device's addresses.
/// Without memory it only counts the bytes.
class BatchWriter {
public:
  BatchWriter(Backend &backend, uint8_t *host, uint64_t address)
      : backend(backend), host(host), address(address) {}

  int64_t write(const Batch &batch, int64_t rows);

private:
  int64_t take(int64_t bytes) {
    return (end += roundUpTo(bytes, 8)) - roundUpTo(bytes, 8);
  }
  void put(int64_t offset, uint64_t word) {
    if (host)
      __builtin_memcpy(host + offset, &word, sizeof(word));
  }
  void putBytes(int64_t offset, const void *bytes, int64_t size) {
    if (host)
      __builtin_memcpy(host + offset, bytes, size);
  }
  uint64_t writeSegment(const Segment &segment);

  Backend &backend;
  uint8_t *host;
  uint64_t address;
  int64_t end = 0;
};
} // namespace

uint64_t BatchWriter::writeSegment(const Segment &segment) {
  int64_t length = segment.past + segment.rows;
  int64_t entries = countPages(length) * getLanguage().groupCount;
  int64_t start = take(sizeof(segment)), pages = take(8 * entries);
  putBytes(start, &segment, sizeof(segment));
  put(start + offsetof(Segment, pages), address + pages);
  for (int64_t entry = 0; host && entry < entries; ++entry)
    put(pages + 8 * entry, backend.locateContent(segment.pages[entry]));
  uint8_t isPlain = 1;
  for (int64_t slot = 0; slot < length; ++slot)
    isPlain &= uint8_t(segment.visible[slot] != 0);
  int64_t visible = isPlain ? 0 : take(length);
  putBytes(visible, segment.visible, isPlain ? 0 : length);
  put(start + offsetof(Segment, visible), isPlain ? 0 : address + visible);
  return address + start;
}

int64_t BatchWriter::write(const Batch &batch, int64_t rows) {
  using Row = Batch::Row;
  take(offsetof(Batch, rows) + rows * sizeof(Row));
  putBytes(0, &batch, offsetof(Batch, rows));
  uint64_t segment = 0;
  for (int64_t index = 0; index < rows; ++index) {
    const Row &row = batch.rows[index];
    if (index == row.segment->firstRow)
      segment = writeSegment(*row.segment);
    auto start = int64_t(offsetof(Batch, rows) + index * sizeof(Row));
    put(start + offsetof(Row, segment), segment);
    put(start + offsetof(Row, stateIn), backend.locateContent(row.stateIn));
    put(start + offsetof(Row, stateOut), backend.locateContent(row.stateOut));
  }
  return end;
}

/// A batch grows with its contexts. It takes a power of two, so that a recorded
/// copy of it serves for long.
static int64_t countBatchBytes(Backend &backend, const Buffer &batch) {
  int64_t needed =
      BatchWriter(backend, nullptr, 0)
          .write(*static_cast<const Batch *>(batch.data), batch.rows);
  int64_t size = 1 << 12;
  while (size < needed)
    size *= 2;
  return size;
}

static qfuse_status runOnDevice(Backend &backend, const EntryCall &call,
                                Bindings &bindings) {
  // The inputs come first, then the outputs that the host wants, then the rest.
  Buffer &batch = bindings[kBatch];
  if (batch.data)
    batch.readBytes = countBatchBytes(backend, batch);
  int64_t offsets[kSlotCount] = {}, ends[3] = {}, end = 0;
  for (int64_t part = 0; part < 3; ends[part++] = end) {
    for (int64_t slot = 0; slot < kSlotCount; ++slot) {
      const Buffer &buffer = bindings[slot];
      if (part != (buffer.writtenBytes == 0 ? 0 : buffer.data ? 1 : 2))
        continue;
      offsets[slot] = end;
      end +=
          roundUpTo(buffer.readBytes + buffer.writtenBytes, kBufferAlignment);
    }
  }
  const EntryCode &code = getGpu().entries[call.entry];
  const EntryCode *chooser =
      call.chooses ? &getGpu().entries[getGpu().chooser] : nullptr;
  int64_t chunks = call.rows > 0 ? (call.rows - 1) / kChunkRows + 1 : 1,
          size = 0;
  if (__builtin_mul_overflow(chunks, code.workspaceBytes, &size) ||
      __builtin_add_overflow(size, call.moreBytes, &size))
    size = INT64_MAX;
  if (chooser && chooser->workspaceBytes > size)
    size = chooser->workspaceBytes;
  if (qfuse_status status = backend.reserve(end, size))
    return status;

  const void *hosts[kSlotCount];
  auto toPointer = [](uint64_t address) {
    return __builtin_bit_cast(const void *, address);
  };
  for (int64_t slot = 0; slot < kSlotCount; ++slot) {
    Buffer &buffer = bindings[slot];
    uint8_t *staged = backend.staging.host + offsets[slot];
    uint64_t address = backend.io.address + offsets[slot];
    if (slot == kBatch && buffer.data)
      BatchWriter(backend, staged, address)
          .write(*static_cast<const Batch *>(buffer.data), buffer.rows);
    else if (buffer.readBytes != 0)
      __builtin_memcpy(staged, buffer.data, buffer.readBytes);
    hosts[slot] = buffer.data;
    buffer.data = toPointer(address);
  }
  bindings[kWeights] = {backend.weights->data};
  bindings[kWorkspace] = {toPointer(backend.workspace.address)};

  CommandList list = backend.startCommands();
  list.copy(backend.io, 0, backend.staging, 0, ends[0]);
  backend.commands = &list;
  // Generated code only hands its pool back to the runtime.
  auto *pool = reinterpret_cast<Pool *>(&backend);
  code.function(pool, &bindings);
  if (chooser) {
    bindings[kFirstTensor] = bindings[kLogits];
    chooser->function(pool, &bindings);
  }
  backend.commands = nullptr;
  list.copy(backend.staging, ends[0], backend.io, ends[0], ends[1] - ends[0]);
  qfuse_status status = backend.submit(list, call);
  for (int64_t slot = 0; slot < kSlotCount; ++slot) {
    Buffer &buffer = bindings[slot];
    buffer.data = hosts[slot];
    if (status == QFUSE_OK && buffer.data && buffer.writtenBytes != 0)
      __builtin_memcpy(const_cast<void *>(buffer.data),
                       backend.staging.host + offsets[slot],
                       buffer.writtenBytes);
  }
  return status;
}

qfuse_status runEntry(Backend &backend, const EntryCall &call,
                      Bindings &bindings) {
  if (qfuse_status status = backend.checkProcess())
    return status;
  Lock lock(backend.turn);
  qfuse_status status = runOnDevice(backend, call, bindings);
  backend.trim();
  return status;
}

} // namespace qfuse::runtime
