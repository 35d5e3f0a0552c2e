//===- Files.cpp - Reading in slices --------------------------------------===//

#include "qfuse/Support/Files.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;

static std::set<std::string> &getOpened() {
  static std::set<std::string> paths;
  return paths;
}

const std::set<std::string> &InputFile::listOpened() { return getOpened(); }

Expected<std::shared_ptr<InputFile>> InputFile::open(StringRef path) {
  fs::file_status status;
  if (std::error_code code = fs::status(path, status))
    return fail("{0}: {1}", path, code.message());
  if (!fs::is_regular_file(status))
    return fail("{0}: not a regular file", path);
  Expected<fs::file_t> handle = fs::openNativeFileForRead(path);
  if (!handle)
    return fail("{0}: {1}", path, toString(handle.takeError()));
  getOpened().insert(path.str());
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

Error InputFile::forEachSlice(uint64_t offset, uint64_t bytes,
                              function_ref<void(StringRef)> use) const {
  for (uint64_t done = 0; done < bytes; done += kSliceBytes) {
    uint64_t count = std::min<uint64_t>(kSliceBytes, bytes - done);
    QFUSE_ASSIGN(std::string slice, readString(offset + done, count));
    use(slice);
  }
  return Error::success();
}

Expected<std::string> qfuse::readFile(StringRef path) {
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  return file->readString(0, file->size);
}

Expected<TemporaryFolder> TemporaryFolder::create() {
  llvm::SmallString<128> path;
  if (std::error_code code = fs::createUniqueDirectory("qfuse", path))
    return fail("{0}: cannot make a temporary folder: {1}\nnote: TMPDIR names "
                "another place",
                path, code.message());
  return TemporaryFolder(path);
}

TemporaryFolder::~TemporaryFolder() {
  if (!path.empty())
    (void)fs::remove_directories(path);
}

Expected<std::string> TemporaryFolder::write(StringRef name,
                                             StringRef contents) const {
  if (Error error = llvm::writeToOutput(locate(name), [&](raw_ostream &out) {
        out << contents;
        return Error::success();
      }))
    return error;
  return locate(name);
}
