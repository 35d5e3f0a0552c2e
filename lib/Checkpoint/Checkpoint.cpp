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

/// Gemma 4 stores arrays of its own beside some layers' weights. With an
/// underscore for their last dot, they no longer count as those layers' parts.
static void setApart(MutableArrayRef<Tensor> tensors,
                     ArrayRef<StringRef> endings) {
  for (Tensor &tensor : tensors)
    if (llvm::any_of(endings,
                     [&](StringRef end) { return tensor.name.ends_with(end); }))
      tensor.name[tensor.name.rfind('.')] = '_';
}

/// Early converters swapped the names of a tower's two MLP layers. The one that
/// goes up has the MLP's width as its rows.
static void mendSwappedMlps(GgufFile &tower) {
  SortedJson width =
      tower.keys.value("clip.vision.feed_forward_length", SortedJson());
  auto up =
      std::ranges::find(tower.tensors, "v.blk.0.ffn_up.weight", &Tensor::name);
  if (up == tower.tensors.end() || up->shape.size() != 2 ||
      width == up->shape[0] || width != up->shape[1])
    return;
  for (Tensor &tensor : tower.tensors) {
    auto [module, part] = StringRef(tensor.name).rsplit('.');
    if (module.consume_back(".ffn_up"))
      tensor.name = (module + ".ffn_down." + part).str();
    else if (module.consume_back(".ffn_down"))
      tensor.name = (module + ".ffn_up." + part).str();
  }
}

Error Checkpoint::addGguf() {
  QFUSE_ASSIGN(GgufFile file, readGguf(path));
  for (const auto &entry : file.keys.items())
    if (entry.key().starts_with("prism.hadamard."))
      return fail("{0}: '{1}' asks for a rotation of the activations, which "
                  "qfuse does not read from GGUF",
                  path, entry.key());
  // GGUF drops axes of 1, which tell a convolution from a layer and a layer
  // from an array.
  for (Tensor &tensor : file.tensors) {
    if ((tensor.name.ends_with(".ssm_conv1d.weight") ||
         tensor.name.ends_with(".shortconv.conv.weight")) &&
        tensor.shape.size() == 2)
      tensor.shape.insert(tensor.shape.begin() + 1, 1);
    if ((tensor.name.ends_with(".ffn_gate_inp_shexp.weight") ||
         tensor.name.ends_with(".attn_gate.weight") ||
         tensor.name == "cls.output.weight" ||
         tensor.name == "token_types.weight") &&
        tensor.shape.size() == 1)
      tensor.shape.insert(tensor.shape.begin(), 1);
  }
  if (file.keys.value("general.architecture", SortedJson()) == "gemma4")
    setApart(file.tensors, {".ffn_gate_inp.scale", ".ffn_down_exps.scale"});
  metadata = std::make_shared<const SortedJson>(std::move(file.keys));
  return add(std::move(file.tensors));
}

Error Checkpoint::addTower(StringRef file) {
  QFUSE_ASSIGN(GgufFile tower, readGguf(file));
  if (!tower.keys.contains("clip.vision.block_count"))
    return fail("{0}: --mmproj takes a vision tower, and this file holds none",
                file);
  SortedJson keys = *metadata;
  for (const auto &entry : tower.keys.items())
    if (entry.key().starts_with("clip."))
      keys[entry.key()] = entry.value();
  metadata = std::make_shared<const SortedJson>(std::move(keys));
  // The second frame's convolution needs a name that is a module's.
  for (Tensor &tensor : tower.tensors)
    if (tensor.name == "v.patch_embd.weight.1")
      tensor.name = "v.patch_embd_1.weight";
  // No forward pass takes audio.
  llvm::erase_if(tower.tensors, [](const Tensor &tensor) {
    return tensor.name.starts_with("a.") || tensor.name.starts_with("mm.a.");
  });
  setApart(tower.tensors,
           {".input_min", ".input_max", ".output_min", ".output_max"});
  mendSwappedMlps(tower);
  return add(std::move(tower.tensors));
}

Expected<Checkpoint> Checkpoint::open(StringRef path) {
  Checkpoint checkpoint{path.str(), {}};
  if (fs::is_directory(path)) {
    QFUSE_TRY(refuseForeignFolder(path));
    QFUSE_TRY(checkpoint.addShards());
  } else if (isGguf(path)) {
    QFUSE_TRY(checkpoint.addGguf());
  } else {
    QFUSE_TRY(refuseDownloadOf(path));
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
