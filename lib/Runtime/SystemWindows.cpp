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
int DeleteFileW(const char16_t *path);
int FlushFileBuffers(Handle file);
uint32_t GetCurrentProcessId();
int GetFileSizeEx(Handle file, uint64_t *size);
uint32_t GetLastError();
void GetLocalTime(qfuse::runtime::LocalTime *time);
void *GetProcAddress(void *library, const char *name);
void *LoadLibraryExA(const char *name, Handle file, uint32_t flags);
void *MapViewOfFile(Handle mapping, uint32_t access, uint32_t offsetHigh,
                    uint32_t offsetLow, size_t size);
int MoveFileExW(const char16_t *from, const char16_t *to, uint32_t flags);
int MultiByteToWideChar(uint32_t codePage, uint32_t flags, const char *text,
                        int length, char16_t *wide, int wideLength);
int UnmapViewOfFile(const void *address);
uint32_t WaitForSingleObject(Handle handle, uint32_t milliseconds);
int WaitOnAddress(const void *address, const void *value, size_t size,
                  uint32_t milliseconds);
void WakeByAddressAll(const void *address);
int WriteFile(Handle file, const void *bytes, uint32_t size, uint32_t *written,
              void *overlapped);
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

static constexpr Handle kNoFile = -1;
static constexpr uint32_t kForever = UINT32_MAX;
static constexpr uint32_t kFileNotFound = 2, kPathNotFound = 3;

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

Pages allocatePages(uint64_t size) { return map(kNoFile, size); }

void releasePages(Pages pages) {
  if (pages.data)
    UnmapViewOfFile(pages.data);
}

const char *openLibrary(const char *name, void *&library) {
  // The program's folder and the system's, but not the current one.
  constexpr uint32_t kSearchDefaultFolders = 0x1000;
  library = LoadLibraryExA(name, 0, kSearchDefaultFolders);
  return library ? nullptr : "Windows does not find it";
}

void *findSymbol(void *library, const char *name) {
  return GetProcAddress(library, name);
}

static const char *describeLastError() {
  switch (GetLastError()) {
  case kFileNotFound:
  case kPathNotFound:
    return "No such file or directory";
  case 5: // ERROR_ACCESS_DENIED
    return "Access is denied, or it is a directory";
  case 32: // ERROR_SHARING_VIOLATION
    return "Another process is writing it";
  case 112: // ERROR_DISK_FULL
    return "The disk is full";
  case 123: // ERROR_INVALID_NAME
  case 206: // ERROR_FILENAME_EXCED_RANGE
    return "The path is malformed or too long";
  case 1113: // ERROR_NO_UNICODE_TRANSLATION
    return "The path is not UTF-8";
  default:
    return "Windows cannot use it";
  }
}

namespace {
/// A path in UTF-16.
class WidePath {
public:
  // UTF-16 never takes more units than UTF-8.
  explicit WidePath(const char *path)
      : buffer(allocatePages((__builtin_strlen(path) + 1) * sizeof(char16_t))) {
    constexpr uint32_t kUtf8 = 65001, kRefuseInvalid = 8;
    auto *wide = reinterpret_cast<char16_t *>(buffer.data);
    if (wide && MultiByteToWideChar(kUtf8, kRefuseInvalid, path, -1, wide,
                                    int(buffer.size / sizeof(char16_t))))
      text = wide;
  }
  WidePath(const WidePath &) = delete;
  WidePath &operator=(const WidePath &) = delete;
  ~WidePath() { releasePages(buffer); }

  /// Null if the path is not UTF-8.
  const char16_t *text = nullptr;

private:
  Pages buffer;
};
} // namespace

static const char *explain(bool hasWorked) {
  return hasWorked ? nullptr : describeLastError();
}

static const char *openFile(const WidePath &path, Handle &file) {
  constexpr uint32_t kGenericRead = 0x80000000, kOpenExisting = 3;
  constexpr uint32_t kShareRead = 1, kShareDelete = 4;
  file = path.text
             ? CreateFileW(path.text, kGenericRead, kShareRead | kShareDelete,
                           nullptr, kOpenExisting, 0, 0)
             : kNoFile;
  return explain(file != kNoFile);
}

const char *mapFile(const char *path, Pages &pages) {
  Handle file = kNoFile;
  if (const char *problem = openFile(WidePath(path), file))
    return problem;
  uint64_t size = 0;
  bool isEmpty = GetFileSizeEx(file, &size) && size == 0;
  pages = size > 0 ? map(file, size) : Pages();
  CloseHandle(file);
  return pages.data || isEmpty ? nullptr : "Windows cannot map it";
}

bool isVacant(const char *path) {
  WidePath wide(path);
  Handle file = kNoFile;
  if (openFile(wide, file))
    return GetLastError() == kFileNotFound || GetLastError() == kPathNotFound;
  uint64_t size = 0;
  bool isEmpty = GetFileSizeEx(file, &size) && size == 0;
  CloseHandle(file);
  return isEmpty;
}

// Who may read the file follows from its folder, as is usual on Windows.
const char *createFile(const char *path, File &file) {
  constexpr uint32_t kGenericWrite = 0x40000000, kCreateNew = 1;
  WidePath wide(path);
  file = wide.text ? CreateFileW(wide.text, kGenericWrite, 0, nullptr,
                                 kCreateNew, 0, 0)
                   : kNoFile;
  return explain(file != kNoFile);
}

const char *writeFile(File file, const uint8_t *bytes, int32_t size) {
  uint32_t written = 0;
  return explain(WriteFile(file, bytes, size, &written, nullptr));
}

const char *closeFile(File file) {
  const char *problem = explain(FlushFileBuffers(file));
  CloseHandle(file);
  return problem;
}

const char *renameFile(const char *from, const char *to) {
  constexpr uint32_t kReplaceExisting = 1;
  WidePath source(from), target(to);
  return explain(source.text && target.text &&
                 MoveFileExW(source.text, target.text, kReplaceExisting));
}

void removeFile(const char *path) {
  if (WidePath wide(path); wide.text)
    DeleteFileW(wide.text);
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

LocalTime getLocalTime() {
  LocalTime now = {}; // It is laid out as SYSTEMTIME is.
  GetLocalTime(&now);
  return now;
}

void sleepWhile(const uint32_t &word, uint32_t value) {
  WaitOnAddress(&word, &value, sizeof(word), kForever);
}

void wakeAll(const uint32_t &word) { WakeByAddressAll(&word); }

} // namespace qfuse::runtime
