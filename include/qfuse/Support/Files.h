//===- Files.h - Reading in slices ----------------------------------------===//

#ifndef QFUSE_SUPPORT_FILES_H
#define QFUSE_SUPPORT_FILES_H

#include "qfuse/Support/Error.h"
#include "llvm/Support/FileSystem.h"

#include <memory>
#include <set>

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

  /// The paths that this process has opened. They are its inputs, whichever
  /// reader came upon them.
  static const std::set<std::string> &listOpened();

  Error read(uint64_t offset, MutableArrayRef<uint8_t> bytes) const;
  Expected<std::string> readString(uint64_t offset, uint64_t bytes) const;

  /// How much to read at once of something that may not fit in memory.
  static constexpr int64_t kSliceBytes = 4 << 20;
  /// Gives `use` the `bytes` from `offset` on, one slice at a time.
  Error forEachSlice(uint64_t offset, uint64_t bytes,
                     function_ref<void(StringRef)> use) const;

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

} // namespace qfuse

#endif // QFUSE_SUPPORT_FILES_H
