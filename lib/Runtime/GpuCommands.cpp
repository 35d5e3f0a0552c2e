//===- GpuCommands.cpp - Listing a GPU's work, and replaying it -----------===//

#include "qfuse/Runtime/Gpu.h"

namespace qfuse::runtime {

/// Work of more rows seldom comes twice, and takes long enough to be cut into
/// submissions of so many commands.
static constexpr int64_t kMaxRecordedRows = 64, kCommandsPerSubmission = 32;

void CommandList::append(Command command, const void *words) {
  size_t size = sizeof(command) + 8 * command.wordCount;
  if (size > size_t(limit - next)) {
    status = fail(QFUSE_NO_RESOURCES, "too many launches for one call");
    return;
  }
  __builtin_memcpy(next, &command, sizeof(command));
  __builtin_memcpy(next + sizeof(command), words, size - sizeof(command));
  next += size;
}

void CommandList::launch(int64_t firstKernel, const uint64_t *words,
                         int64_t count) {
  auto rows = int64_t(words[0]), columns = int64_t(words[1]);
  if (rows == 0)
    return;
  const DeviceKernel *kernel = getGpu().kernels + firstKernel;
  while (rows > kernel->maxRows || (kernel->features & ~device.features) != 0)
    ++kernel;
  int64_t down = (rows - 1) / kernel->tileRows + 1,
          across =
              ((columns - 1) / kernel->tileColumns + 1) * kernel->clusterSize;
  if (rows > INT32_MAX / 2 || down > (INT32_MAX - kWorkgroupsPerLine) / across)
    status = fail(QFUSE_INVALID_ARGUMENT, Number(rows).text(),
                  " rows are too many for one launch");
  else
    append({kernel - getGpu().kernels, down * across, count}, words);
}

void CommandList::copy(const Allocation &to, int64_t toOffset,
                       const Allocation &from, int64_t fromOffset,
                       int64_t size) {
  Copy words = {to.handle, uint64_t(toOffset), from.handle,
                uint64_t(fromOffset), uint64_t(size)};
  if (size != 0)
    append({Command::kCopy, 0, sizeof(words) / 8}, &words);
}

void Backend::forgetRecordings() {
  for (Recorded &own : recordings) {
    forget(*device, own.recording);
    own.size = own.lastUse = 0;
  }
}

static qfuse_status replayOrRecord(Backend &backend, Commands commands,
                                   int64_t size) {
  Backend::Recorded *oldest = backend.recordings;
  for (Backend::Recorded &own : backend.recordings) {
    if (own.size == size &&
        __builtin_memcmp(own.commands, commands.first, size) == 0) {
      own.lastUse = ++backend.uses;
      return replay(*backend.device, own.recording);
    }
    oldest = own.lastUse < oldest->lastUse ? &own : oldest;
  }
  forget(*backend.device, oldest->recording);
  oldest->size = 0;
  if (qfuse_status status =
          record(*backend.device, commands, oldest->recording))
    return status;
  __builtin_memcpy(oldest->commands, commands.first, size);
  oldest->size = size;
  oldest->lastUse = ++backend.uses;
  return replay(*backend.device, oldest->recording);
}

qfuse_status Backend::submit(const CommandList &list, const EntryCall &call) {
  Commands all = list.get();
  size_t size = uintptr_t(all.end) - uintptr_t(all.first);
  bool isRecorded = call.rows <= kMaxRecordedRows && size <= kRecordedBytes;
  qfuse_status status = list.status;
  for (Commands some = {all.first, all.first};
       status == QFUSE_OK && some.end != all.end;) {
    if (call.cancel && call.cancel(call.cancelContext))
      return fail(QFUSE_CANCELLED, call.caller, " was cancelled");
    if (isRecorded)
      return replayOrRecord(*this, all, int64_t(size));
    some.first = some.end;
    for (int64_t count = 0;
         count < kCommandsPerSubmission && some.end != all.end; ++count)
      some.end = some.end->getNext();
    status = run(*device, some);
  }
  return status;
}

} // namespace qfuse::runtime
