//===- Checkpoint.cpp - The tensors of a file or folder -------------------===//

#include "qfuse/Checkpoint/Checkpoint.h"

#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Support/Limits.h"
#include "qfuse/Support/Names.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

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

bool qfuse::staysInFolder(StringRef name) {
  return !name.starts_with("/") &&
         name.find_first_of(StringRef("\\:\0", 3)) == StringRef::npos &&
         !llvm::is_contained(llvm::split(name, '/'), "..");
}

Error Checkpoint::add(std::vector<Tensor> more) {
  if (tensors.size() + more.size() > kMaxTensors)
    return fail("{0}: over {1:N} tensors", path, kMaxTensors);
  for (Tensor &tensor : more) {
    if (const Tensor *twin = find(tensor.name))
      return tensor.reject("is also in " + twin->file->path +
                           "\nnote: name one file to take just that");
    tensors.emplace(tensor.name, std::move(tensor));
  }
  return Error::success();
}

Expected<Checkpoint> Checkpoint::open(StringRef path) {
  Checkpoint checkpoint{path.str(), {}};
  if (fs::is_directory(path)) {
    QFUSE_TRY(refuseForeignFolder(path));
    QFUSE_TRY(checkpoint.addShards());
  } else {
    QFUSE_ASSIGN(std::vector<Tensor> tensors, readSafetensors(path));
    QFUSE_TRY(checkpoint.add(std::move(tensors)));
  }
  QFUSE_TRY(refuseAdapter(checkpoint));
  QFUSE_TRY(checkpoint.dropWrappers());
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
