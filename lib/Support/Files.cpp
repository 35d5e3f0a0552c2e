//===- Files.cpp - Reading in slices, writing all or nothing --------------===//

#include "qfuse/Support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

using namespace qfuse;
namespace fs = llvm::sys::fs;

Expected<std::shared_ptr<InputFile>> InputFile::open(StringRef path) {
  fs::file_status status;
  if (std::error_code code = fs::status(path, status))
    return fail("{0}: {1}", path, code.message());
  if (!fs::is_regular_file(status))
    return fail("{0}: not a regular file", path);
  Expected<fs::file_t> handle = fs::openNativeFileForRead(path);
  if (!handle)
    return fail("{0}: {1}", path, toString(handle.takeError()));
  return std::make_shared<InputFile>(path.str(), *handle, status.getSize());
}

InputFile::~InputFile() { (void)fs::closeFile(handle); }

Error InputFile::read(uint64_t offset, MutableArrayRef<uint8_t> bytes) const {
  while (!bytes.empty()) {
    Expected<size_t> count = fs::readNativeFileSlice(
        handle, {reinterpret_cast<char *>(bytes.data()), bytes.size()}, offset);
    if (!count)
      return fail("{0}: {1}", path, toString(count.takeError()));
    if (*count == 0)
      return fail("{0}: truncated: the file ends before byte {1}", path,
                  offset + bytes.size());
    offset += *count;
    bytes = bytes.drop_front(*count);
  }
  return Error::success();
}

Expected<std::string> InputFile::readString(uint64_t offset,
                                            uint64_t bytes) const {
  std::string text(bytes, '\0');
  QFUSE_TRY(read(offset, {reinterpret_cast<uint8_t *>(text.data()), bytes}));
  return text;
}

Expected<std::string> qfuse::readFile(StringRef path) {
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  return file->readString(0, file->size);
}

Expected<TemporaryFolder> TemporaryFolder::create() {
  llvm::SmallString<128> path;
  if (std::error_code code = fs::createUniqueDirectory("qfuse", path))
    return fail("cannot make a temporary folder: {0}", code.message());
  return TemporaryFolder(path);
}

TemporaryFolder::~TemporaryFolder() {
  if (!path.empty())
    (void)fs::remove_directories(path);
}

Expected<std::string> TemporaryFolder::write(StringRef name,
                                             StringRef contents) const {
  OutputFiles files;
  QFUSE_TRY(files.write(locate(name), contents));
  QFUSE_TRY(files.commit());
  return locate(name);
}

OutputFiles::~OutputFiles() {
  for (auto &[path, file] : pending)
    llvm::consumeError(file.discard());
}

Error OutputFiles::write(StringRef path,
                         function_ref<Error(llvm::raw_fd_ostream &)> body) {
  if (path == "-")
    return body(llvm::outs());
  auto cannotWrite = [&](StringRef why) {
    return fail("{0}: cannot write: {1}", path, why);
  };
  StringRef folder = llvm::sys::path::parent_path(path);
  if (!folder.empty())
    if (std::error_code code = fs::create_directories(folder))
      return cannotWrite(code.message());
  // Renaming over a folder would fail too late, and over a device do harm.
  if (fs::exists(path) && !fs::is_regular_file(path))
    return cannotWrite("it is not a regular file");

  llvm::SmallString<128> model(folder);
  llvm::sys::path::append(model, ".qfuse-%%%%%%%%.partial");
  Expected<fs::TempFile> file = fs::TempFile::create(model);
  if (!file)
    return cannotWrite(toString(file.takeError()));
  pending.emplace_back(path.str(), std::move(*file));

  llvm::raw_fd_ostream stream(pending.back().second.FD, /*shouldClose=*/false);
  Error error = body(stream);
  stream.flush();
  if (std::error_code code = stream.error()) {
    stream.clear_error();
    llvm::consumeError(std::move(error));
    return cannotWrite(code.message());
  }
  return error;
}

Error OutputFiles::write(StringRef path, StringRef contents) {
  return write(path, [&](llvm::raw_fd_ostream &out) {
    out << contents;
    return Error::success();
  });
}

Error OutputFiles::commit() {
  if (pending.empty())
    return Error::success();
  // Two commands that write the same files take turns, and the last one wins
  // whole. A file system with no locks leaves that to the weights' fingerprint.
  StringRef last = pending.back().first;
  StringRef parent = llvm::sys::path::parent_path(last);
  int folder = ::open(parent.empty() ? "." : parent.str().c_str(), O_RDONLY);
  llvm::scope_exit unlock([&] { ::close(folder); });
  if (pending.size() > 1 && ::flock(folder, LOCK_EX | LOCK_NB) != 0 &&
      errno == EWOULDBLOCK) {
    Log(llvm::errs()).note(last + ": waiting for the lock on its folder");
    ::flock(folder, LOCK_EX);
  }
  while (!pending.empty()) {
    auto [path, file] = std::move(pending.front());
    pending.pop_front();
    if (Error error = file.keep(path))
      return fail("{0}: cannot write: {1}", path, toString(std::move(error)));
  }
  return Error::success();
}
