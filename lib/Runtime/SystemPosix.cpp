//===- SystemPosix.cpp - Memory, files and threads on POSIX ---------------===//
//
// Declares what it takes from libc, so that no sysroot is needed to build it.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Runtime/Posix.h"
#include "qfuse/Runtime/System.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int open(const char *path, int flags, ...);
int close(int descriptor);
char *dlerror();
void *dlopen(const char *name, int flags);
void *dlsym(void *library, const char *name);
int getpid();
long read(int descriptor, void *bytes, size_t size);
long write(int descriptor, const void *bytes, size_t size);
int ftruncate(int descriptor, long size);
int fsync(int descriptor);
int rename(const char *from, const char *to);
int unlink(const char *path);
long lseek(int descriptor, long offset, int whence);
void *mmap(void *address, size_t size, int protection, int flags,
           int descriptor, long offset);
int munmap(void *address, size_t size);
int pthread_create(uintptr_t *thread, const void *attributes,
                   void *(*main)(void *), void *argument);
int pthread_join(uintptr_t thread, void **result);
char *strerror(int error);
long time(long *now);
int *localtime_r(const long *now, int *fields);
}
// NOLINTEND(readability-identifier-naming)

namespace qfuse::runtime {

static constexpr int kReadOnly = 0, kReadWrite = 2, kSeekEnd = 2;
static constexpr int kNoSuchFile = 2, kInterrupted = 4;
static constexpr int kRead = 1, kWrite = 2, kPrivate = 2;

static Pages map(size_t size, int protection, int flags, int descriptor) {
  void *data = mmap(nullptr, size, protection, kPrivate | flags, descriptor, 0);
  if (reinterpret_cast<intptr_t>(data) == -1)
    return {};
  return {static_cast<uint8_t *>(data), size};
}

const char *openLibrary(const char *name, void *&library) {
  constexpr int kBindNow = 2;
  library = dlopen(name, kBindNow);
  return library ? nullptr : dlerror();
}

void *findSymbol(void *library, const char *name) {
  return dlsym(library, name);
}

Pages allocatePages(uint64_t size) {
  return map(size, kRead | kWrite, posix::kAnonymous, -1);
}

const char *mapFile(const char *path, Pages &pages) {
  // Opening a pipe would wait for a writer.
  int descriptor =
      open(path, kReadOnly | posix::kCloseOnExec | posix::kNonBlocking);
  if (descriptor < 0)
    return strerror(posix::getErrno());
  // A folder opens too, and only reading it says what is wrong.
  char first = 0;
  long size =
      read(descriptor, &first, 1) < 0 ? -1 : lseek(descriptor, 0, kSeekEnd);
  pages = size > 0 ? map(size, kRead, 0, descriptor) : Pages();
  const char *problem =
      pages.data || size == 0 ? nullptr : strerror(posix::getErrno());
  close(descriptor);
  return problem;
}

void posix::readText(const char *path, char *text, int capacity) {
  int descriptor = open(path, kReadOnly | kCloseOnExec);
  long size = descriptor < 0 ? 0 : read(descriptor, text, capacity - 1);
  text[size > 0 ? size : 0] = '\0';
  if (descriptor >= 0)
    close(descriptor);
}

void releasePages(Pages pages) {
  if (pages.data)
    munmap(pages.data, pages.size);
}

bool isVacant(const char *path) {
  int descriptor = open(path, kReadWrite | posix::kCloseOnExec);
  if (descriptor < 0)
    return posix::getErrno() == kNoSuchFile;
  // A device is empty too, but cannot be truncated.
  bool isEmpty =
      lseek(descriptor, 0, kSeekEnd) == 0 && ftruncate(descriptor, 0) == 0;
  close(descriptor);
  return isEmpty;
}

static const char *explain(long result) {
  return result < 0 ? strerror(posix::getErrno()) : nullptr;
}

const char *createFile(const char *path, File &file) {
  file = open(path, kReadWrite | posix::kCreateNew | posix::kCloseOnExec, 0600);
  return explain(file);
}

const char *writeFile(File file, const uint8_t *bytes, int32_t size) {
  for (const uint8_t *end = bytes + size; bytes < end;) {
    long written = write(int(file), bytes, end - bytes);
    if (written >= 0)
      bytes += written;
    else if (posix::getErrno() != kInterrupted)
      return explain(written);
  }
  return nullptr;
}

const char *closeFile(File file) {
  const char *problem = explain(fsync(int(file)));
  close(int(file));
  return problem;
}

const char *renameFile(const char *from, const char *to) {
  return explain(rename(from, to));
}

void removeFile(const char *path) { unlink(path); }

bool startThread(Thread &thread) {
  auto main = [](void *opaque) -> void * {
    auto *self = static_cast<Thread *>(opaque);
    self->main(self->argument);
    return nullptr;
  };
  return pthread_create(&thread.handle, nullptr, main, &thread) == 0;
}

void joinThread(Thread &thread) { pthread_join(thread.handle, nullptr); }

int64_t getProcessId() { return getpid(); }

LocalTime getLocalTime() {
  // Every `struct tm` starts with these, and none is as large as the array.
  enum : uint8_t { kSecond, kMinute, kHour, kDay, kMonth, kYear, kWeekday };
  alignas(8) int fields[32] = {};
  long now = time(nullptr);
  localtime_r(&now, fields);
  return {uint16_t(1900 + fields[kYear]), uint16_t(1 + fields[kMonth]),
          uint16_t(fields[kWeekday]),     uint16_t(fields[kDay]),
          uint16_t(fields[kHour]),        uint16_t(fields[kMinute]),
          uint16_t(fields[kSecond]),      0};
}

} // namespace qfuse::runtime
