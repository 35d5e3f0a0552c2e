//===- Foreign.cpp - What people take for a checkpoint --------------------===//

#include "qfuse/Checkpoint/Foreign.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace qfuse;

static constexpr StringLiteral kPickle =
    "a pickle, which qfuse never opens, since that can run code\nnote: convert "
    "it to safetensors where you trust it";
static constexpr StringLiteral kGguf =
    "a GGUF file\nnote: name it as the input";
static constexpr StringLiteral kAdapter =
    "an adapter\nnote: --lora takes it, beside a base model that has a folder "
    "of its own";
static constexpr StringLiteral kWebPage =
    "a web page\nnote: download the raw file instead";

/// Empty for anything else.
static StringRef identify(StringRef start) {
  // These start with the length of their header, which may look like anything.
  bool isSafetensors =
      start.substr(4).starts_with(StringLiteral::withInnerNUL("\0\0\0\0{"));
  if (isSafetensors)
    return "";
  if (start.starts_with("version https://git-lfs"))
    return "a Git LFS pointer\nnote: 'git lfs pull' fetches the file";
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\2") ||
      start.starts_with("\x80\4") || start.starts_with("\x80\5"))
    return kPickle;
  if (start.starts_with("GGUF"))
    return kGguf;
  if (start.starts_with_insensitive("<!doctype") || start.starts_with("<html"))
    return kWebPage;
  if (start.ltrim('\0').empty())
    return "empty, or starts with zeros\nnote: finish its download";
  return "";
}

Error qfuse::refuseForeignFile(const InputFile &file) {
  QFUSE_ASSIGN(std::string start,
               file.readString(0, std::min<uint64_t>(file.size, 32)));
  StringRef kind = identify(start);
  return kind.empty() ? Error::success()
                      : fail("{0}: this is {1}", file.path, kind);
}

/// aria2 gives a file its full size and name from the start.
static constexpr StringRef kUnfinishedEndings[] = {
    "aria2", "crdownload", "incomplete", "part", "partial"};

static Error refuseDownload(StringRef sign) {
  return fail("{0}: a download is unfinished\nnote: finish it, or delete "
              "this file if it is left over",
              sign);
}

Error qfuse::refuseDownloadOf(StringRef path) {
  for (StringRef ending : kUnfinishedEndings)
    if (std::string sign = (path + "." + ending).str();
        llvm::sys::fs::exists(sign))
      return refuseDownload(sign);
  return Error::success();
}

Error qfuse::refuseForeignFolder(StringRef folder) {
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(folder, ""));
  bool hasSafetensors = llvm::any_of(
      files, [](StringRef file) { return file.ends_with(".safetensors"); });
  for (StringRef file : files) {
    StringRef name = llvm::sys::path::filename(file);
    auto [stem, ending] = name.rsplit('.');
    if (stem.contains(".safetensors") &&
        llvm::is_contained(kUnfinishedEndings, ending))
      return refuseDownload(file);
    // As PEFT, mlx-lm and diffusers name theirs.
    if (llvm::is_contained({"bin", "safetensors"}, ending) &&
        llvm::is_contained(
            {"adapter_model", "adapters", "pytorch_lora_weights"}, stem))
      return fail("{0}: this is {1}", file, kAdapter);
    bool isPickle =
        llvm::is_contained({"bin", "ckpt", "pkl", "pt", "pth"}, ending) &&
        stem != "training_args";
    if (!hasSafetensors && ending == "gguf")
      return fail("{0}: this is {1}", file, kGguf);
    if (!hasSafetensors && isPickle)
      return fail("{0}: this is {1}\nnote: name a config file to plan or "
                  "compile with no weights",
                  file, kPickle);
  }
  return Error::success();
}

bool qfuse::isAdapterName(StringRef name) {
  return llvm::any_of(llvm::split(name, '.'), [](StringRef component) {
    return llvm::is_contained({"lora_A", "lora_B", "lora_a", "lora_b",
                               "lora_down", "lora_up", "lora_embedding_A",
                               "lora_embedding_B"},
                              component);
  });
}

Error qfuse::refuseAdapter(const Checkpoint &checkpoint) {
  // An adapter may hold a few whole layers, such as a head. A model with
  // adapters built in has a matrix for every few of their factors.
  int64_t factors = 0, matrices = 0;
  for (const auto &[name, tensor] : checkpoint.tensors)
    if (tensor.shape.size() >= 2)
      ++(isAdapterName(name) ? factors : matrices);
  return factors > 8 * matrices
             ? fail("{0}: this is {1}", checkpoint.path, kAdapter)
             : Error::success();
}
