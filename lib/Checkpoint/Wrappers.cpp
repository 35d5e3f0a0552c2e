//===- Wrappers.cpp - Names as trainers respell them ----------------------===//
//
// A model that is saved from inside a wrapper has the wrapper's attributes in
// its names: `module.model.layers.0._orig_mod.mlp`. They are dropped only where
// that reveals a language model, since other models' names are not known.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Checkpoint/Checkpoint.h"

#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

/// Of torch.compile, activation checkpointing and FSDP, which wrap any module.
static constexpr StringRef kMarkers[] = {
    "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"};

static std::string dropMarkers(StringRef name) {
  if (llvm::none_of(kMarkers, [&](StringRef m) { return name.contains(m); }))
    return name.str();
  SmallVector<StringRef> components;
  name.split(components, '.');
  for (StringRef marker : kMarkers)
    llvm::erase(components, marker);
  return llvm::join(components, ".");
}

/// What stands before a language model's own root, if `name` is in the first of
/// its blocks.
static std::optional<StringRef> findPrefix(StringRef name) {
  size_t block = name.find("layers.0.");
  if (block == StringRef::npos)
    return std::nullopt;
  StringRef path = name.take_front(block);
  for (StringRef root :
       {"model.language_model.", "language_model.model.", "model."})
    if (StringRef prefix = path;
        prefix.consume_back(root) && (prefix.empty() || prefix.ends_with(".")))
      return prefix;
  // A model without a head has no root to tell where the wrapper ends.
  return path.empty() || path == "module." ? std::optional(path) : std::nullopt;
}

std::string Checkpoint::unwrap(StringRef name) const {
  if (!wrapper)
    return name.str();
  std::string plain = dropMarkers(name);
  // A wrapper's prefix may be `model.`, with which plain names start too.
  auto next = tensors.lower_bound(plain);
  bool isPlain = next != tensors.end() && next->first.starts_with(plain);
  return isPlain || !plain.starts_with(*wrapper)
             ? plain
             : plain.substr(wrapper->size());
}

Error Checkpoint::dropWrappers() {
  std::optional<std::string> prefix;
  std::string example;
  for (auto next = tensors.begin(); !prefix && next != tensors.end(); ++next) {
    example = next->first;
    prefix = findPrefix(dropMarkers(example));
  }
  if (!prefix)
    return Error::success();
  bool hasMarkers = false;
  for (const std::string &name : llvm::make_first_range(tensors)) {
    std::string plain = dropMarkers(name);
    hasMarkers |= plain != name;
    // Then the language model is one module of a larger model.
    if (!plain.starts_with(*prefix))
      prefix->clear();
  }
  if (prefix->empty() && !hasMarkers)
    return Error::success();

  wrapper = prefix;
  notes.push_back(formatv("{0} was saved inside a wrapper; reading '{1}' as "
                          "'{2}', and the other names likewise",
                          path, example, unwrap(example)));
  std::vector<Tensor> renamed;
  for (auto &[name, tensor] : std::exchange(tensors, {})) {
    renamed.push_back(std::move(tensor));
    renamed.back().name = unwrap(name);
  }
  return add(std::move(renamed));
}
