//===- SystemWindows.cpp - The runtime on Windows -------------------------===//
//
// Declares what it takes from kernel32 and, for waiting, from Windows 8's
// synchronization library, so that no SDK is needed to build it.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/System.h"

using Handle = intptr_t;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int CloseHandle(Handle handle);
Handle CreateFileMappingW(Handle file, void *security, uint32_t protection,
                          uint32_t sizeHigh, uint32_t sizeLow,
                          const char16_t *name);
Handle CreateFileW(const char16_t *path, uint32_t access, uint32_t sharing,
                   void *security, uint32_t creation, uint32_t flags,
                   Handle model);
Handle CreateThread(void *security, size_t stackSize, uint32_t (*main)(void *),
                    void *argument, uint32_t flags, uint32_t *id);
Handle GetCurrentProcess();
uint32_t GetCurrentProcessId();
int GetFileSizeEx(Handle file, uint64_t *size);
uint32_t GetLastError();
int GetProcessAffinityMask(Handle process, uint64_t *own, uint64_t *system);
void *MapViewOfFile(Handle mapping, uint32_t access, uint32_t offsetHigh,
                    uint32_t offsetLow, size_t size);
int MultiByteToWideChar(uint32_t codePage, uint32_t flags, const char *text,
                        int length, char16_t *wide, int wideLength);
int UnmapViewOfFile(const void *address);
uint32_t WaitForSingleObject(Handle handle, uint32_t milliseconds);
int WaitOnAddress(const void *address, const void *value, size_t size,
                  uint32_t milliseconds);
void WakeByAddressAll(const void *address);
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

static constexpr Handle kNoFile = -1;
static constexpr uint32_t kForever = UINT32_MAX;

/// Without a file, the view is of fresh memory.
static Pages map(Handle file, size_t size) {
  constexpr uint32_t kPageReadOnly = 2, kPageReadWrite = 4;
  constexpr uint32_t kMapWrite = 2, kMapRead = 4;
  bool isMemory = file == kNoFile;
  Handle mapping = CreateFileMappingW(file, nullptr,
                                      isMemory ? kPageReadWrite : kPageReadOnly,
                                      size >> 32, uint32_t(size), nullptr);
  if (!mapping)
    return {};
  void *data = MapViewOfFile(mapping, isMemory ? kMapWrite : kMapRead, 0, 0, 0);
  CloseHandle(mapping); // The view keeps it alive.
  return data ? Pages{static_cast<uint8_t *>(data), size} : Pages();
}

Pages allocatePages(size_t size) { return map(kNoFile, size); }

void releasePages(Pages pages) {
  if (pages.data)
    UnmapViewOfFile(pages.data);
}

static const char *describeLastError() {
  switch (GetLastError()) {
  case 2: // ERROR_FILE_NOT_FOUND
  case 3: // ERROR_PATH_NOT_FOUND
    return "No such file or directory";
  case 5: // ERROR_ACCESS_DENIED
    return "Access is denied, or it is a directory";
  case 32: // ERROR_SHARING_VIOLATION
    return "Another process is writing it";
  case 123: // ERROR_INVALID_NAME
  case 206: // ERROR_FILENAME_EXCED_RANGE
    return "The path is malformed or too long";
  case 1113: // ERROR_NO_UNICODE_TRANSLATION
    return "The path is not UTF-8";
  default:
    return "Windows cannot open it";
  }
}

/// Returns null, or why that failed.
static const char *openFile(const char *path, Handle &file) {
  constexpr uint32_t kUtf8 = 65001, kRefuseInvalid = 8;
  constexpr uint32_t kGenericRead = 0x80000000, kOpenExisting = 3;
  constexpr uint32_t kShareRead = 1, kShareDelete = 4;
  // UTF-16 never takes more units than UTF-8.
  size_t length = __builtin_strlen(path) + 1;
  Pages buffer = allocatePages(length * sizeof(char16_t));
  if (!buffer.data)
    return "Out of memory";
  auto *wide = reinterpret_cast<char16_t *>(buffer.data);
  file = MultiByteToWideChar(kUtf8, kRefuseInvalid, path, -1, wide, int(length))
             ? CreateFileW(wide, kGenericRead, kShareRead | kShareDelete,
                           nullptr, kOpenExisting, 0, 0)
             : kNoFile;
  const char *problem = file == kNoFile ? describeLastError() : nullptr;
  releasePages(buffer);
  return problem;
}

const char *mapFile(const char *path, Pages &pages) {
  Handle file = kNoFile;
  if (const char *problem = openFile(path, file))
    return problem;
  uint64_t size = 0;
  bool isEmpty = GetFileSizeEx(file, &size) && size == 0;
  pages = size > 0 ? map(file, size) : Pages();
  CloseHandle(file);
  return pages.data || isEmpty ? nullptr : "Windows cannot map it";
}

bool startThread(Thread &thread) {
  auto main = [](void *opaque) -> uint32_t {
    auto *self = static_cast<Thread *>(opaque);
    self->main(self->argument);
    return 0;
  };
  thread.handle = CreateThread(nullptr, 0, main, &thread, 0, nullptr);
  return thread.handle != 0;
}

void joinThread(Thread &thread) {
  WaitForSingleObject(Handle(thread.handle), kForever);
  CloseHandle(Handle(thread.handle));
}

int64_t getProcessId() { return GetCurrentProcessId(); }

int32_t countCpus() {
  uint64_t own = 0, system = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &system);
  return own != 0 ? __builtin_popcountll(own) : 1;
}

void sleepWhile(const uint32_t &word, uint32_t value) {
  WaitOnAddress(&word, &value, sizeof(word), kForever);
}

void wakeAll(const uint32_t &word) { WakeByAddressAll(&word); }

} // namespace qfuse::runtime
