//===- Digests.cpp - A checkpoint against its manifest --------------------===//

#include "qfuse/Commands/Commands.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SHA256.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;

static Expected<std::string> hash(const InputFile &file, uint64_t offset,
                                  uint64_t size) {
  llvm::SHA256 hasher;
  QFUSE_TRY(file.forEachSlice(offset, size,
                              [&](StringRef slice) { hasher.update(slice); }));
  return llvm::toHex(hasher.final(), /*LowerCase=*/true);
}

/// Null if there is no such file. People leave out licences and model cards.
static Expected<std::shared_ptr<InputFile>> openListed(StringRef folder,
                                                       StringRef name) {
  if (!staysInFolder(name))
    return fail("{0}: the manifest lists '{1}', which is not in this folder",
                folder, name);
  std::string file = (folder + "/" + name).str();
  if (!fs::exists(file) && !name.ends_with(".safetensors"))
    return nullptr;
  return InputFile::open(file);
}

Error qfuse::verifyDigests(ArrayRef<Digest> digests,
                           const Checkpoint &checkpoint, Log &log,
                           raw_ostream &out) {
  std::string folder = checkpoint.getFolder();
  std::vector<std::string> mismatches, extras;
  llvm::StringSet<> listed;
  int64_t files = 0;
  std::optional<Progress> progress(std::in_place, "hashing", digests.size());
  for (const Digest &digest : digests) {
    std::string subject, found;
    if (digest.isFile) {
      QFUSE_ASSIGN(std::shared_ptr<InputFile> file,
                   openListed(folder, digest.name));
      if (!file) {
        log.warning(folder + ": missing '" + digest.name +
                    "', which the manifest lists");
        continue;
      }
      ++files;
      subject = file->path + ": it";
      QFUSE_ASSIGN(found, hash(*file, 0, file->size));
    } else {
      auto [module, part] = StringRef(digest.name).rsplit('.');
      QFUSE_ASSIGN(Tensor tensor, checkpoint.get(module, part));
      listed.insert(tensor.name);
      subject = tensor.file->path + ": '" + tensor.name + "'";
      QFUSE_ASSIGN(found, hash(*tensor.file, tensor.offset, tensor.bytes));
    }
    if (!StringRef(found).equals_insensitive(digest.sha256))
      mismatches.push_back(
          formatv("{0} has the SHA-256 {1}, but the manifest has {2}", subject,
                  found, digest.sha256));
    progress->advance();
  }
  progress.reset();
  if (!mismatches.empty()) {
    constexpr size_t kShown = 8;
    return fail("{0}\nnote: {1} in all; only 'qfuse verify' checks digests",
                llvm::join(ArrayRef(mismatches).take_front(kShown), "\nnote: "),
                counted(std::ssize(mismatches), "wrong digest"));
  }

  out << formatv("the digests of {0} and {1} match; those of modules are "
                 "unverified\n",
                 counted(files, "file"), counted(listed.size(), "tensor"));
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (!listed.contains(name))
      extras.push_back(name);
  if (!extras.empty())
    out << "tensors that the manifest does not list:\n";
  for (const FoldedName &name : foldNames(extras))
    out << "  " << printable(name.text) << "\n";
  out << "\n";
  return Error::success();
}
