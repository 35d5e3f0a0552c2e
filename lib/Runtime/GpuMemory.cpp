//===- GpuMemory.cpp - Weights, pages and buffers on a GPU ----------------===//

#include "qfuse/Runtime/Gpu.h"

namespace qfuse::runtime {

/// Large copies go through the host's staging memory in such pieces.
static constexpr int64_t kTransferBytes = 16 << 20;
/// A call's own memory is kept for the next one up to this size.
static constexpr int64_t kKeptBytes = 256 << 20;
/// The host knows a content by an address that no process has: this bit, and
/// then its number above its offset. Pointers that are tagged in their top byte
/// come only from a heap, and none is ever copied to or from.
static constexpr uintptr_t kContentBit = uintptr_t(1) << 62;
static constexpr int kOffsetBits = 44;

static qfuse_status checkRoom(Device &device, int64_t size,
                              const char *purpose) {
  DeviceMemory room = measureMemory(device);
  if (size <= room.free)
    return QFUSE_OK;
  return fail(QFUSE_NO_RESOURCES, purpose, " needs ", Number(size).text(),
              " bytes, and ", device.name, " has ", Number(room.free).text(),
              " free of ", Number(room.total).text());
}

qfuse_status Backend::allocateOnDevice(int64_t size, const char *purpose,
                                       Allocation &allocation) {
  if (qfuse_status status = checkRoom(*device, size, purpose))
    return status;
  if (size > device->largestAllocation)
    return fail(QFUSE_NO_RESOURCES, purpose, " needs ", Number(size).text(),
                " bytes in one piece, and ", device->name, " allows ",
                Number(device->largestAllocation).text());
  return allocate(*device, size, /*isOnHost=*/false, allocation);
}

// Recordings name these buffers, so they go when one does.
qfuse_status Backend::reserve(int64_t ioBytes, int64_t workspaceBytes) {
  qfuse_status status = QFUSE_OK;
  if (ioBytes > io.size || ioBytes > staging.size) {
    forgetRecordings();
    release(*device, io);
    release(*device, staging);
    int64_t size = 1 << 20;
    while (size < ioBytes)
      size = size < kKeptBytes ? 2 * size : ioBytes;
    status = allocateOnDevice(size, "the call", io);
    if (status == QFUSE_OK)
      status = allocate(*device, size, /*isOnHost=*/true, staging);
  }
  if (status == QFUSE_OK && workspaceBytes > workspace.size) {
    forgetRecordings();
    release(*device, workspace);
    status = allocateOnDevice(workspaceBytes, "the workspace", workspace);
  }
  return status;
}

void Backend::trim() {
  const LanguageTables *language = qfuse_tables.language;
  int64_t usual =
      language ? getGpu().entries[language->entry].workspaceBytes : 0;
  bool dropsWorkspace = workspace.size > kKeptBytes && workspace.size > usual;
  if (dropsWorkspace || io.size > kKeptBytes)
    forgetRecordings();
  if (dropsWorkspace)
    release(*device, workspace);
  if (io.size > kKeptBytes) {
    release(*device, io);
    release(*device, staging);
  }
}

static qfuse_status copyNow(Backend &backend, const Allocation &to,
                            int64_t toOffset, const Allocation &from,
                            int64_t fromOffset, int64_t size) {
  // An entry may be listing its own commands meanwhile.
  alignas(Command) uint8_t memory[sizeof(Command) + sizeof(Copy)];
  CommandList list(*backend.device, memory, sizeof(memory));
  list.copy(to, toOffset, from, fromOffset, size);
  return run(*backend.device, list.get());
}

/// Calls `move` with memory on the host, and each piece's offset and size.
template <typename Move>
static qfuse_status transfer(Backend &backend, int64_t size, Move move) {
  int64_t piece = size < kTransferBytes ? size : kTransferBytes;
  // During an entry, the staging memory holds its inputs.
  Allocation own = {};
  qfuse_status status = backend.commands ? allocate(*backend.device, piece,
                                                    /*isOnHost=*/true, own)
                                         : backend.reserve(piece, 0);
  for (int64_t done = 0; status == QFUSE_OK && done < size; done += piece)
    status = move(own.host ? own : backend.staging, done,
                  size - done < piece ? size - done : piece);
  release(*backend.device, own);
  return status;
}

qfuse_status Backend::upload(const Allocation &to, int64_t offset,
                             const uint8_t *from, int64_t size) {
  return transfer(*this, size,
                  [&](const Allocation &host, int64_t done, int64_t count) {
                    __builtin_memcpy(host.host, from + done, count);
                    return copyNow(*this, to, offset + done, host, 0, count);
                  });
}

//===----------------------------------------------------------------------===//
// Weights and constants
//===----------------------------------------------------------------------===//

qfuse_status Backend::addMirror(const uint8_t *start, int64_t size,
                                const char *purpose) {
  if (mirrorCount == kMaxMirrors)
    return fail(QFUSE_NO_RESOURCES, "too many constants for a GPU");
  Allocation copy = {};
  qfuse_status status = allocateOnDevice(size, purpose, copy);
  if (status == QFUSE_OK)
    status = upload(copy, 0, start, size);
  if (status == QFUSE_OK)
    mirrors[mirrorCount++] = {start, copy};
  else
    release(*device, copy);
  return status;
}

uint64_t Backend::findMirrored(const uint8_t *bytes) const {
  for (const Mirror *own = mirrors;
       own < mirrors + weightMirrors || own < mirrors + mirrorCount; ++own)
    if (uintptr_t offset = uintptr_t(bytes) - uintptr_t(own->start);
        offset < uintptr_t(own->copy.size))
      return own->copy.address + offset;
  return 0;
}

/// Kernels reach a stack's members from its first, so no cut may part them.
static bool continuesStack(int64_t number) {
  const LayerRun *run = qfuse_tables.runs + number;
  return number > 0 && run->firstNumber >= 0 &&
         __builtin_strcmp(run->prefix, run[-1].prefix) == 0 &&
         __builtin_strcmp(run->suffix, run[-1].suffix) == 0;
}

qfuse_status Backend::uploadWeights() {
  const WeightsHeader &header = qfuse_tables.header;
  auto size = int64_t(header.fileBytes - header.dataOffset);
  qfuse_status status = checkRoom(*device, size, "the model");
  int64_t start = 0, cut = 0;
  for (int64_t number = 0;
       status == QFUSE_OK && number <= qfuse_tables.runCount; ++number) {
    bool isEnd = number == qfuse_tables.runCount;
    if (!isEnd && continuesStack(number))
      continue;
    int64_t next = isEnd ? size : qfuse_tables.runs[number].offset;
    if (next - start > device->largestAllocation && cut > start) {
      status = addMirror(weights->data + start, cut - start, "a layer");
      start = cut;
    }
    cut = next;
  }
  if (status == QFUSE_OK && size > start)
    status = addMirror(weights->data + start, size - start, "a layer");
  weightMirrors = mirrorCount;
  return status;
}

//===----------------------------------------------------------------------===//
// Pages and states
//===----------------------------------------------------------------------===//

namespace {
/// The allocation is null for the host's memory.
struct Location {
  const Allocation *allocation;
  int64_t offset;
};
} // namespace

static Content *&findContent(Backend &backend, const uint8_t *bytes) {
  return backend.contents[(uintptr_t(bytes) - kContentBit) >> kOffsetBits];
}

static Location locate(Backend &backend, const uint8_t *bytes) {
  if ((uintptr_t(bytes) - kContentBit) >> kOffsetBits >= Backend::kMaxContents)
    return {};
  Content &content = *findContent(backend, bytes);
  auto offset = int64_t(uintptr_t(bytes) % (uintptr_t(1) << kOffsetBits));
  return {content.getPieces() + offset / content.pieceBytes,
          offset % content.pieceBytes};
}

uint64_t Backend::locateContent(const uint8_t *content) {
  Location place = locate(*this, content);
  return place.allocation ? place.allocation->address + place.offset : 0;
}

static void releasePieces(Backend &backend, Content &content) {
  for (int64_t piece = 0; piece < content.pieceCount; ++piece)
    if (!backend.isInherited())
      release(*backend.device, content.getPieces()[piece]);
  releasePages(content.memory);
}

qfuse_status allocateContent(Backend &backend, int64_t count, int64_t unitBytes,
                             Pages &result) {
  if (qfuse_status status = backend.checkProcess())
    return status;
  Lock lock(backend.turn);
  int64_t size = count * unitBytes, number = 0;
  if (qfuse_status status = checkRoom(*backend.device, size, "the cache"))
    return status;
  while (number < Backend::kMaxContents && backend.contents[number])
    ++number;
  int64_t units = backend.device->largestAllocation / unitBytes;
  int64_t pieceBytes = (units < 1       ? 1
                        : units < count ? units
                                        : count) *
                       unitBytes;
  int64_t pieces = (size - 1) / pieceBytes + 1;
  Pages memory =
      number < Backend::kMaxContents
          ? allocatePages(sizeof(Content) + pieces * sizeof(Allocation))
          : Pages();
  if (!memory.data)
    return fail(QFUSE_NO_RESOURCES, "too many caches and states");
  auto &content = *reinterpret_cast<Content *>(memory.data);
  content = {memory, pieceBytes, pieces};
  for (int64_t piece = 0; piece < pieces; ++piece) {
    if (qfuse_status status = backend.allocateOnDevice(
            piece + 1 < pieces ? pieceBytes : size - piece * pieceBytes,
            "the cache", content.getPieces()[piece])) {
      releasePieces(backend, content);
      return status;
    }
  }
  backend.contents[number] = &content;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed.
  result = {reinterpret_cast<uint8_t *>(kContentBit +
                                        (uintptr_t(number) << kOffsetBits)),
            size_t(size)};
  return QFUSE_OK;
}

void releaseContent(Backend &backend, Pages content) {
  if (!content.data)
    return;
  Lock lock(backend.turn);
  Content *&own = findContent(backend, content.data);
  releasePieces(backend, *own);
  own = nullptr;
}

qfuse_status copyContent(Backend &backend, uint8_t *to, const uint8_t *from,
                         int64_t size) {
  if (qfuse_status status = backend.checkProcess())
    return status;
  Lock lock(backend.turn);
  Location target = locate(backend, to), source = locate(backend, from);
  if (!source.allocation)
    return backend.upload(*target.allocation, target.offset, from, size);
  if (target.allocation)
    return copyNow(backend, *target.allocation, target.offset,
                   *source.allocation, source.offset, size);
  return transfer(
      backend, size, [&](const Allocation &host, int64_t done, int64_t count) {
        qfuse_status status = copyNow(backend, host, 0, *source.allocation,
                                      source.offset + done, count);
        __builtin_memcpy(to + done, host.host, count);
        return status;
      });
}

} // namespace qfuse::runtime
