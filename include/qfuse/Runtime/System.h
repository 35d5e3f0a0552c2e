//===- System.h - What the runtime needs from the OS ----------------------===//
//
// One file implements this for each operating system; the POSIX ones share a
// second.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_SYSTEM_H
#define QFUSE_RUNTIME_SYSTEM_H

#include <stddef.h> // NOLINT(modernize-deprecated-headers): freestanding.
#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding.

namespace qfuse::runtime {

/// Whole pages. `data` is null if there are none.
struct Pages {
  uint8_t *data = nullptr;
  size_t size = 0;
};

/// Zeroed, and backed only once they are touched.
Pages allocatePages(uint64_t size);

/// Maps a file read-only. Returns null, or why that failed.
const char *mapFile(const char *path, Pages &pages);

void releasePages(Pages pages);

/// Whether a path names nothing, or a plain file that is empty.
bool isVacant(const char *path);

using File = intptr_t;

/// Each of these returns null, or why it failed. A file is created only where
/// there is none, and for its owner alone; closing waits for the disk.
const char *createFile(const char *path, File &file);
const char *writeFile(File file, const uint8_t *bytes, int32_t size);
const char *closeFile(File file);
const char *renameFile(const char *from, const char *to);
void removeFile(const char *path);

/// Loads a shared library for the rest of the process. Returns null, or why
/// that failed. Only a GPU's object uses these two.
const char *openLibrary(const char *name, void *&library);
void *findSymbol(void *library, const char *name);

struct Thread {
  void (*main)(void *argument);
  void *argument;
  uintptr_t handle;
};

/// `thread` must stay where it is until it is joined.
bool startThread(Thread &thread);
void joinThread(Thread &thread);

/// Differs in a forked child, which has none of its parent's threads.
int64_t getProcessId();

/// The month counts from 1, and the weekday from 0 for Sunday.
struct LocalTime {
  uint16_t year, month, weekday, day, hour, minute, second, millisecond;
};
/// Chat templates may ask for the date.
LocalTime getLocalTime();

/// Sleeps if `word` still holds `value`. May return early.
void sleepWhile(const uint32_t &word, uint32_t value);
void wakeAll(const uint32_t &word);

} // namespace qfuse::runtime

#endif // QFUSE_RUNTIME_SYSTEM_H
