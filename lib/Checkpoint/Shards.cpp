//===- Shards.cpp - Which files of a folder hold its weights --------------===//
//
// A folder may hold a model twice: Mistral adds `consolidated.safetensors`, and
// diffusers variants such as `model.fp16.safetensors`. Converters also copy the
// index of their source, whose shards they did not write. Files with the usual
// names win, since those are what the model's own loader reads.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Checkpoint/Checkpoint.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Checkpoint/Json.h"
#include "qfuse/Support/Limits.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace qfuse;
using llvm::sys::path::filename;

static constexpr StringLiteral kEnding = ".safetensors",
                               kIndexEnding = ".safetensors.index.json";

namespace {

/// One file, or those that are numbered as in model-00001-of-00003.safetensors.
struct FileSet {
  bool isWhole() const { return files.size() >= count; }

  /// The name without its numbers and ending.
  StringRef stem;
  /// 0 if it is not numbered.
  uint32_t count;
  std::vector<StringRef> files;
};

} // namespace

static bool isUsual(StringRef stem) {
  return stem == "model" || stem == "diffusion_pytorch_model";
}

/// Whether the name alone shows a second copy beside the usual files.
static bool isCopy(StringRef stem) {
  auto [base, variant] = stem.split('.');
  return base == "consolidated" ||
         (isUsual(base) &&
          llvm::is_contained({"fp16", "bf16", "fp32", "ema", "non_ema"},
                             variant));
}

/// The sets with a usual name come first, and among those the whole ones.
static std::vector<FileSet> groupFiles(ArrayRef<std::string> files) {
  std::map<std::pair<StringRef, uint32_t>, std::vector<StringRef>> groups;
  for (StringRef file : files) {
    StringRef name = filename(file).drop_back(kEnding.size());
    auto [front, back] = name.rsplit("-of-");
    StringRef stem = front.rtrim("0123456789");
    uint32_t count = 0;
    if (stem != front && !back.consumeInteger(10, count)) {
      name = stem.rtrim("-_");
      name.consume_back(kEnding); // Qwen3.5's shards have it twice.
    }
    groups[{name, count}].push_back(file);
  }
  std::vector<FileSet> sets;
  sets.reserve(groups.size());
  for (auto &[key, members] : groups)
    sets.push_back({key.first, key.second, std::move(members)});
  std::ranges::sort(sets, {}, [](const FileSet &set) {
    return std::tuple(!isUsual(set.stem), !set.isWhole(), set.count, set.stem);
  });
  return sets;
}

static bool hasUsualSet(ArrayRef<FileSet> sets) {
  return !sets.empty() && isUsual(sets.front().stem);
}

/// From each tensor to its file in the folder.
static Expected<std::map<std::string, std::string>> readIndex(StringRef path) {
  QFUSE_ASSIGN(std::shared_ptr<InputFile> file, InputFile::open(path));
  if (file->size > kMaxJsonBytes)
    return fail("{0}: over {1:N} bytes", path, kMaxJsonBytes);
  QFUSE_TRY(refuseForeignFile(*file));
  QFUSE_ASSIGN(std::string text, file->readString(0, file->size));
  QFUSE_ASSIGN(SortedJson index, parseSortedJson(text, path));
  const SortedJson &map = index["weight_map"];
  if (!map.is_object())
    return fail("{0}: 'weight_map' is missing or not an object", path);

  std::map<std::string, std::string> places;
  for (const auto &entry : map.items()) {
    const auto *shard = entry.value().get_ptr<const std::string *>();
    if (!shard || !shard->ends_with(kEnding) || !staysInFolder(*shard))
      return fail("{0}: '{1}' maps to {2}, which is not a safetensors file in "
                  "this folder",
                  path, entry.key(), entry.value().dump());
    places.emplace_hint(places.end(), entry.key(), *shard);
  }
  return places;
}

/// Empty if the folder has none, or only that of a second copy.
static Expected<std::string> chooseIndex(StringRef folder, bool hasUsualFiles) {
  QFUSE_ASSIGN(std::vector<std::string> indices,
               listFiles(folder, kIndexEnding));
  auto stemOf = [](StringRef index) {
    return filename(index).drop_back(kIndexEnding.size());
  };
  bool hasUsualIndex = llvm::any_of(llvm::map_range(indices, stemOf), isUsual);
  llvm::erase_if(indices, [&](StringRef index) {
    return hasUsualIndex ? !isUsual(stemOf(index))
                         : hasUsualFiles && isCopy(stemOf(index));
  });
  if (indices.size() > 1)
    return fail("{0}: more than one shard index: {1}", folder,
                llvm::join(indices, ", "));
  return indices.empty() ? "" : indices.front();
}

Error Checkpoint::addIndexed(StringRef index, ArrayRef<std::string> files) {
  QFUSE_ASSIGN(auto places, readIndex(index));
  auto locate = [&](StringRef shard) {
    llvm::SmallString<128> file(path);
    llvm::sys::path::append(file, shard);
    return file.str().str();
  };
  std::set<StringRef> shards;
  for (const auto &[name, shard] : places)
    shards.insert(shard);

  // A download that is merely unfinished has no other whole set.
  std::vector<FileSet> sets = groupFiles(files);
  if (hasUsualSet(sets) && sets.front().isWhole() &&
      llvm::none_of(shards, [&](StringRef shard) {
        return llvm::sys::fs::exists(locate(shard));
      })) {
    notes.push_back(
        formatv("ignoring {0}, since none of its shards is here", index));
    return addUnindexed(files);
  }

  for (StringRef shard : shards) {
    QFUSE_ASSIGN(std::vector<Tensor> more, readSafetensors(locate(shard)));
    QFUSE_TRY(add(std::move(more)));
  }
  // A converter may have written as many shards as its source had.
  if (llvm::none_of(places, [&](auto &place) { return find(place.first); })) {
    notes.push_back(
        formatv("ignoring {0}, since none of its tensors is here", index));
    tensors.clear();
    return addUnindexed(files);
  }
  for (const auto &[name, shard] : places)
    if (!find(name))
      return fail("{0}: missing tensor '{1}', which {2} places here\nnote: "
                  "delete that index if it is left over from other weights",
                  locate(shard), name, filename(index));
  return Error::success();
}

Error Checkpoint::addUnindexed(ArrayRef<std::string> files) {
  std::vector<FileSet> sets = groupFiles(files);
  for (const FileSet &set : sets) {
    bool isSecond = hasUsualSet(sets) && &set != &sets.front();
    if (isSecond && (isCopy(set.stem) || (isUsual(set.stem) && !set.isWhole())))
      continue;
    if (!set.isWhole())
      return fail("{0}: only {1} of its {2} shards are here\nnote: finish the "
                  "download, or name one file to take just that",
                  set.files.front(), set.files.size(), set.count);
    std::vector<Tensor> all;
    for (StringRef file : set.files) {
      QFUSE_ASSIGN(std::vector<Tensor> more, readSafetensors(file));
      llvm::append_range(all, more);
    }
    // With other tensors it is a further module, such as a vision tower. Of two
    // sets of numbered shards, nothing tells which is meant.
    bool isRival = isUsual(set.stem) && sets.front().count != 0;
    if (isSecond && !isRival &&
        llvm::any_of(all, [&](const Tensor &one) { return find(one.name); }))
      continue;
    QFUSE_TRY(add(std::move(all)));
  }
  return Error::success();
}

Error Checkpoint::addShards() {
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(path, kEnding));
  std::vector<FileSet> sets = groupFiles(files);
  QFUSE_ASSIGN(std::string index, chooseIndex(path, hasUsualSet(sets)));
  QFUSE_TRY(index.empty() ? addUnindexed(files) : addIndexed(index, files));

  llvm::StringSet<> read;
  for (const auto &[name, tensor] : tensors)
    read.insert(tensor.file->path);
  for (const FileSet &set : sets) {
    for (StringRef file : set.files) {
      if (read.contains(file))
        continue;
      if (isCopy(set.stem))
        notes.push_back(
            formatv("ignoring {0}, a second copy of the weights", file));
      else
        warnings.push_back(formatv(
            "{0}: no tensor is taken from it, since the folder's weights are "
            "in other files\nnote: list it in the shard index, or name it to "
            "take just that",
            file));
    }
  }
  return Error::success();
}
