//===- Checkpoint.cpp - The tensors of a file or folder -------------------===//

#include "qfuse/Checkpoint/Checkpoint.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Support/Limits.h"
#include "qfuse/Support/Names.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace qfuse;
namespace fs = llvm::sys::fs;

Expected<std::vector<std::string>> qfuse::listFiles(StringRef folder,
                                                    StringRef ending) {
  std::vector<std::string> paths;
  std::error_code code;
  for (fs::directory_iterator entry(folder, code), end; !code && entry != end;
       entry.increment(code)) {
    StringRef name = llvm::sys::path::filename(entry->path());
    // macOS leaves a "._NAME" beside each file that it copies.
    if (name.ends_with(ending) && !name.starts_with("."))
      paths.push_back(entry->path());
  }
  if (code)
    return fail("{0}: {1}", folder, code.message());
  llvm::sort(paths);
  return paths;
}

static Error addFile(Checkpoint &checkpoint, StringRef path) {
  QFUSE_ASSIGN(std::vector<Tensor> tensors, readSafetensors(path));
  if (checkpoint.tensors.size() + tensors.size() > kMaxTensors)
    return fail("{0}: over {1:N} tensors", checkpoint.path, kMaxTensors);
  for (Tensor &tensor : tensors) {
    if (const Tensor *twin = checkpoint.find(tensor.name))
      return tensor.reject("is also in " + twin->file->path);
    checkpoint.tensors.emplace(tensor.name, std::move(tensor));
  }
  return Error::success();
}

bool qfuse::staysInFolder(StringRef name) {
  return !name.starts_with("/") &&
         name.find_first_of(StringRef("\\:\0", 3)) == StringRef::npos &&
         !llvm::is_contained(llvm::split(name, '/'), "..");
}

static Error addShards(Checkpoint &checkpoint, StringRef indexPath) {
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(indexPath));
  if (file->size > kMaxJsonBytes)
    return fail("{0}: over {1:N} bytes", indexPath, kMaxJsonBytes);
  QFUSE_TRY(refuseForeignFile(*file));
  QFUSE_ASSIGN(std::string text, file->readString(0, file->size));
  QFUSE_ASSIGN(SortedJson index, parseSortedJson(text, indexPath));
  const SortedJson &map = index["weight_map"];
  if (!map.is_object())
    return fail("{0}: 'weight_map' is missing or not an object", indexPath);

  std::set<std::string> opened;
  for (const auto &entry : map.items()) {
    const auto *shard = entry.value().get_ptr<const std::string *>();
    if (!shard || !shard->ends_with(".safetensors") || !staysInFolder(*shard))
      return fail("{0}: '{1}' maps to {2}, which is not a safetensors file in "
                  "this folder",
                  indexPath, entry.key(), entry.value().dump());
    llvm::SmallString<128> path(checkpoint.path);
    llvm::sys::path::append(path, *shard);
    if (opened.insert(*shard).second)
      QFUSE_TRY(addFile(checkpoint, path));
    const Tensor *tensor = checkpoint.find(entry.key());
    if (!tensor || tensor->file->path != path)
      return fail("{0}: missing tensor '{1}', which {2} places here", path,
                  entry.key(), llvm::sys::path::filename(indexPath));
  }
  return Error::success();
}

/// With no index, only names such as model-00001-of-00003.safetensors tell that
/// a shard is missing.
static Error checkNumbering(ArrayRef<std::string> files) {
  std::map<std::pair<StringRef, uint32_t>, std::vector<StringRef>> sets;
  for (StringRef file : files) {
    auto [front, back] = file.rsplit("-of-");
    StringRef stem = front.rtrim("0123456789");
    uint32_t count = 0;
    if (stem != front && !back.consumeInteger(10, count) && !back.contains('/'))
      sets[{stem, count}].push_back(file);
  }
  for (const auto &[set, shards] : sets)
    if (shards.size() < set.second)
      return fail("{0}: only {1} of its {2} shards are here\nnote: finish the "
                  "download, or name one file to take just that",
                  shards.front(), shards.size(), set.second);
  return Error::success();
}

Expected<Checkpoint> Checkpoint::open(StringRef path) {
  Checkpoint checkpoint{path.str(), {}};
  if (!fs::is_directory(path)) {
    QFUSE_TRY(addFile(checkpoint, path));
    return checkpoint;
  }
  QFUSE_TRY(refuseForeignFolder(path));
  QFUSE_ASSIGN(std::vector<std::string> indices,
               listFiles(path, ".safetensors.index.json"));
  if (indices.size() > 1)
    return fail("{0}: more than one shard index: {1}", path,
                llvm::join(indices, ", "));
  if (!indices.empty()) {
    QFUSE_TRY(addShards(checkpoint, indices.front()));
    return checkpoint;
  }
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(path, ".safetensors"));
  QFUSE_TRY(checkNumbering(files));
  for (const std::string &file : files)
    QFUSE_TRY(addFile(checkpoint, file));
  return checkpoint;
}

std::string Checkpoint::getFolder() const {
  if (fs::is_directory(path))
    return path;
  StringRef parent = llvm::sys::path::parent_path(path);
  return parent.empty() ? "." : parent.str();
}

const Tensor *Checkpoint::find(StringRef name) const {
  auto found = tensors.find(std::string_view(name));
  return found == tensors.end() ? nullptr : &found->second;
}

std::string qfuse::getTensorName(StringRef layer, StringRef part) {
  return (withoutMemberIndex(layer) +
          (part.empty() || part.starts_with("_") ? "" : ".") + part)
      .str();
}

bool Checkpoint::has(StringRef layer, StringRef part) const {
  return find(getTensorName(layer, part)) != nullptr;
}

Expected<Tensor> Checkpoint::get(StringRef layer, StringRef part) const {
  const Tensor *tensor = find(getTensorName(layer, part));
  if (!tensor)
    return fail("{0}: missing tensor '{1}'", path, getTensorName(layer, part));
  if (withoutMemberIndex(layer) == layer)
    return *tensor;
  NameTemplate member = NameTemplate::ofExpert(layer);
  if (!member.isStack() || tensor->shape.empty() ||
      member.numbers.front() >= tensor->shape.front())
    return tensor->reject("has shape " + printShape(tensor->shape) +
                          ", which has no room for '" + layer + "'");
  return tensor->slice(member.numbers.front());
}
