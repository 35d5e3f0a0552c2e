//===- Files.h - Reading in slices, writing all or nothing ----------------===//

#ifndef QFUSE_SUPPORT_FILES_H
#define QFUSE_SUPPORT_FILES_H

#include "qfuse/Support/Error.h"
#include "llvm/Support/FileSystem.h"

#include <list>
#include <memory>

namespace qfuse {

/// A file that is read in slices. Unlike a mapping, what was read does not
/// stay resident, so memory does not grow with the file.
class InputFile {
public:
  static Expected<std::shared_ptr<InputFile>> open(StringRef path);
  InputFile(std::string path, llvm::sys::fs::file_t handle, uint64_t size)
      : path(std::move(path)), size(size), handle(handle) {}
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;
  ~InputFile();

  Error read(uint64_t offset, MutableArrayRef<uint8_t> bytes) const;
  Expected<std::string> readString(uint64_t offset, uint64_t bytes) const;

  const std::string path;
  const uint64_t size;

private:
  llvm::sys::fs::file_t handle;
};

Expected<std::string> readFile(StringRef path);

/// A new folder, which is removed again with all that is in it.
class TemporaryFolder {
public:
  static Expected<TemporaryFolder> create();
  TemporaryFolder(TemporaryFolder &&other) noexcept
      : path(std::exchange(other.path, "")) {}
  ~TemporaryFolder();

  std::string locate(StringRef name) const { return (path + "/" + name).str(); }
  /// Returns the file's path.
  Expected<std::string> write(StringRef name, StringRef contents) const;

private:
  explicit TemporaryFolder(StringRef path) : path(path) {}

  std::string path;
};

/// Files that appear together or not at all. Each is written beside its
/// destination, and only commit() replaces what was there.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Makes missing folders. The path "-" is stdout, which is written at once.
  Error write(StringRef path, function_ref<Error(llvm::raw_fd_ostream &)> body);
  Error write(StringRef path, StringRef contents);
  /// Takes turns with other processes in the last file's folder.
  Error commit();

private:
  std::list<std::pair<std::string, llvm::sys::fs::TempFile>> pending;
};

} // namespace qfuse

#endif // QFUSE_SUPPORT_FILES_H
