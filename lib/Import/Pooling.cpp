//===- Pooling.cpp - How a checkpoint makes embeddings --------------------===//

#include "qfuse/Import/Pooling.h"

#include "qfuse/ABI/Abi.h"
#include "qfuse/Checkpoint/Keys.h"
#include "llvm/Support/Path.h"

using namespace qfuse;

/// Older releases have a switch for each of `runtime::kPoolingNames`.
static constexpr StringRef kPoolingSwitches[] = {
    "cls_token",           "max_tokens", "mean_tokens", "mean_sqrt_len_tokens",
    "weightedmean_tokens", "lasttoken"};

/// Calls `read` with the file's keys, if there is such a file.
static Error readIfThere(const Twine &path, function_ref<void(Keys)> read) {
  if (!llvm::sys::fs::exists(path))
    return Error::success();
  QFUSE_ASSIGN(Document document, Document::load(path.str()));
  KeyLedger ledger(document.path);
  read(Keys(ledger, document.root));
  return ledger.takeError();
}

static void readModes(Keys keys, Pooling &pooling) {
  std::vector<std::string> &modes = pooling.modes;
  if (const Json *named = keys.peek("pooling_mode"))
    modes = named->is_array() ? keys.strings("pooling_mode")
                              : std::vector{keys.string("pooling_mode")};
  else
    for (auto [name, key] : llvm::zip(runtime::kPoolingNames, kPoolingSwitches))
      if (keys.boolean(("pooling_mode_" + key).str(), false))
        modes.emplace_back(name);
  if (modes.empty())
    modes = {"mean"};
  for (StringRef mode : modes)
    if (!llvm::is_contained(runtime::kPoolingNames, mode))
      keys.reject("pooling_mode",
                  "has '" + mode + "', which qfuse does not know");
  if (!keys.boolean("include_prompt", true) && !pooling.prompt.empty())
    keys.reject("include_prompt", "is false, which qfuse does not support "
                                  "with a default prompt");
}

static Error readModules(const std::string &folder, Pooling &pooling) {
  std::string path = folder + "/modules.json";
  if (!llvm::sys::fs::exists(path))
    return Error::success();
  QFUSE_ASSIGN(std::string text, readFile(path));
  QFUSE_ASSIGN(Json root, parseJson("{\"modules\": " + text + "}", path));
  KeyLedger ledger(path);
  for (Keys module : Keys(ledger, root).objects("modules")) {
    std::string type = module.string("type"), own = module.string("path", "");
    StringRef kind = StringRef(type).rsplit('.').second;
    std::string config = formatv("{0}/{1}/config.json", folder, own);
    if (kind == "Pooling" && pooling.modes.empty() && !pooling.normalizes) {
      if (!staysInFolder(own) || !llvm::sys::fs::exists(config))
        return fail(
            "{0}: it lists a pooling, but {1}/config.json is not beside "
            "it",
            path, own);
      QFUSE_TRY(readIfThere(
          config, [&](const Keys &keys) { readModes(keys, pooling); }));
    } else if (kind == "Normalize") {
      pooling.normalizes = true;
    } else if (kind != "Transformer") {
      module.reject("type", "is '" + type + "', which qfuse does not support");
    }
  }
  return ledger.takeError();
}

/// GGUF does not say whether to normalize, and llama.cpp's server does.
static Pooling readGgufPooling(const SortedJson &keys) {
  SortedJson name = keys.value("general.architecture", SortedJson());
  SortedJson type = keys.value(
      (name.is_string() ? name.get<std::string>() : "") + ".pooling_type",
      SortedJson());
  for (auto [number, mode] :
       {std::pair(1, "mean"), {2, "cls"}, {3, "lasttoken"}})
    if (type == number)
      return {.modes = {mode}, .normalizes = true};
  return {};
}

Expected<Pooling> Pooling::read(const Checkpoint *checkpoint,
                                StringRef config) {
  if (checkpoint && checkpoint->metadata)
    return readGgufPooling(*checkpoint->metadata);
  Pooling pooling;
  if (!checkpoint && llvm::sys::path::filename(config) != "config.json")
    return pooling;
  std::string folder =
      checkpoint ? checkpoint->getFolder() : (config.drop_back(11) + ".").str();
  bool lowers = false;
  QFUSE_TRY(readIfThere(folder + "/tokenizer_config.json", [&](Keys keys) {
    lowers = keys.boolean("do_lower_case", false);
    keys.refuseOtherThan("truncation_side", {"right"});
    // A tokenizer with no limit has 1e30.
    if (const Json *most = keys.peek("model_max_length");
        most && most->is_number() && *most >= 1 && *most < INT32_MAX)
      pooling.maxTokens = most->get<int64_t>();
  }));
  QFUSE_TRY(readIfThere(folder + "/sentence_bert_config.json", [&](Keys keys) {
    pooling.maxTokens =
        keys.integer("max_seq_length", 1, INT32_MAX, pooling.maxTokens);
    keys.object("modality_config")
        .refuse("message", "embedding through a chat template");
    if (!lowers)
      keys.refuse("do_lower_case", "it unless the tokenizer lowers text too");
  }));
  QFUSE_TRY(readIfThere(
      folder + "/config_sentence_transformers.json", [&](Keys keys) {
        keys.refuse("truncate_dim", "cutting embeddings short");
        if (keys.has("default_prompt_name"))
          pooling.prompt =
              keys.object("prompts").string(keys.string("default_prompt_name"));
      }));
  QFUSE_TRY(readModules(folder, pooling));
  return pooling;
}
