//===- Posix.h - Where the POSIX systems differ ---------------------------===//
//
// SystemPosix.cpp implements most of System.h. Each system's own file has the
// rest, and these.
//
//===----------------------------------------------------------------------===//

#ifndef QFUSE_RUNTIME_POSIX_H
#define QFUSE_RUNTIME_POSIX_H

namespace qfuse::runtime::posix {

/// O_CLOEXEC, O_CREAT | O_EXCL, O_NONBLOCK and MAP_ANONYMOUS.
extern const int kCloseOnExec, kCreateNew, kNonBlocking, kAnonymous;

int getErrno();

/// Reads the start of a file as a string; an empty one if it cannot.
void readText(const char *path, char *text, int capacity);

} // namespace qfuse::runtime::posix

#endif // QFUSE_RUNTIME_POSIX_H
