//===- CheckpointFolder.cpp - Replacing a checkpoint ----------------------===//

#include "qfuse/Commands/CheckpointFolder.h"

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Formats/Format.h"
#include "qfuse/Support/Authorship.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SHA256.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;

/// In the metadata, a file's digest is under this and its path.
static constexpr StringLiteral kFileKey = "sha256:";

static std::string digest(StringRef contents) {
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(contents)),
                     /*LowerCase=*/true);
}

/// Not through InputFile, which would make an input of an old output. Empty if
/// the file cannot be read.
static std::unique_ptr<llvm::MemoryBuffer> peek(const Twine &path) {
  if (fs::is_regular_file(path))
    if (auto buffer = llvm::MemoryBuffer::getFile(
            path, /*IsText=*/false, /*RequiresNullTerminator=*/false))
      return std::move(*buffer);
  return llvm::MemoryBuffer::getMemBuffer("");
}

/// The files that qfuse wrote into `folder`, and that nobody has edited since.
static std::vector<std::string> listOwnFiles(StringRef folder) {
  std::string weights = (folder + "/" + kWeightsName).str();
  std::unique_ptr<llvm::MemoryBuffer> buffer = peek(weights);
  StringRef bytes = buffer->getBuffer();
  std::vector<std::string> names;
  if (bytes.size() < 8 || findAuthorship(weights) != Authorship::Own)
    return names;
  auto add = [&](StringRef member, const SortedJson &entry) {
    if (member == "__metadata__")
      for (const auto &item : entry.items())
        if (StringRef name = item.key();
            name.consume_front(kFileKey) && staysInFolder(name) &&
            item.value() == digest(peek(folder + "/" + name)->getBuffer()))
          names.push_back(name.str());
    return Error::success();
  };
  // What a damaged header does not vouch for takes --force.
  llvm::consumeError(parseMembers(
      bytes.substr(8, llvm::support::endian::read64le(bytes.data())), weights,
      add));
  return names;
}

static bool wouldBeRead(StringRef path) {
  StringRef name = llvm::sys::path::filename(path);
  if (name.contains(".safetensors") || isReadByLoaders(name))
    return true;
  if (!name.ends_with(".json") || isInput(path))
    return false;
  std::optional<Json> root =
      llvm::expectedToOptional(parseJson(peek(path)->getBuffer(), path));
  return root && rankConfig(*root);
}

Expected<Metadata> qfuse::replaceFolder(StringRef folder,
                                        const FolderContents &contents,
                                        OutputFiles &files) {
  auto locate = [&](StringRef name) { return (folder + "/" + name).str(); };
  QFUSE_TRY(files.checkReplacing(locate(kWeightsName)));
  std::set<std::string> old;
  for (const std::string &name : listOwnFiles(folder)) {
    files.adopt(locate(name));
    old.insert(name);
  }
  if (fs::exists(folder)) {
    QFUSE_ASSIGN(std::vector<std::string> found, listFiles(folder, ""));
    for (StringRef path : llvm::make_filter_range(found, wouldBeRead))
      old.insert(llvm::sys::path::filename(path).str());
  }
  for (const std::string &name : old)
    if (name != kWeightsName && !contents.contains(name))
      QFUSE_TRY(files.remove(locate(name)));

  Metadata metadata;
  for (const auto &[name, text] : contents) {
    QFUSE_TRY(files.write(locate(name), text));
    metadata[(kFileKey + name).str()] = digest(text);
  }
  return metadata;
}
