//===- Adapter.cpp - A low-rank adapter's files ---------------------------===//

#include "qfuse/Checkpoint/Adapter.h"

#include "qfuse/Checkpoint/Checkpoint.h"
#include "qfuse/Checkpoint/Foreign.h"
#include "qfuse/Checkpoint/Keys.h"
#include "qfuse/Support/Regex.h"
#include "llvm/Support/Path.h"

using namespace qfuse;

static constexpr StringLiteral kMergeInstead =
    "\nnote: merge this adapter into its base model, and compile that";

Expected<std::vector<float>>
Adapter::Factors::read(const Tensor &factor) const {
  int64_t rows = factor.shape[0], columns = factor.shape[1];
  QFUSE_ASSIGN(std::vector<float> stored, factor.readFloats(0, rows * columns));
  if (!llvm::all_of(stored, [](float value) { return std::isfinite(value); }))
    return factor.reject("holds a NaN or an infinity");
  if (!isTransposed)
    return stored;
  std::vector<float> values(stored.size());
  for (int64_t index : llvm::seq(rows * columns))
    values[index % columns * rows + index / columns] = stored[index];
  return values;
}

/// Pairs the tensors whose names have these endings.
static Error addFactors(Adapter &adapter, ArrayRef<Tensor> tensors,
                        StringRef down, StringRef up, bool isTransposed) {
  for (const Tensor &tensor : tensors) {
    StringRef layer = tensor.name;
    // PEFT saves the frozen weight of an adapted head too.
    if (layer.ends_with(".base_layer.weight") ||
        layer.ends_with(".base_layer.bias"))
      continue;
    bool isDown = layer.consume_back(down);
    if (layer.contains("lora_embedding_"))
      return tensor.reject("adapts an embedding, which qfuse does not support" +
                           kMergeInstead);
    if (!isDown && !layer.consume_back(up))
      return tensor.reject("is no factor of a LoRA, and qfuse replaces no "
                           "weight of the model" +
                           kMergeInstead);
    if (tensor.shape.size() != 2)
      return tensor.reject("is no matrix; qfuse adapts neither experts nor "
                           "convolutions" +
                           kMergeInstead);
    QFUSE_TRY(tensor.expectFloat().takeError());
    Adapter::Factors &factors = adapter.layers[layer.str()];
    (isDown ? factors.down : factors.up) = tensor;
  }
  if (adapter.layers.empty())
    return fail("{0}: it holds no factors of a LoRA", adapter.path);
  for (auto &[layer, factors] : adapter.layers) {
    if (!factors.down.file || !factors.up.file)
      return fail("{0}: missing tensor '{1}{2}'", adapter.path, layer,
                  factors.down.file ? up : down);
    factors.isTransposed = isTransposed;
    factors.rank = factors.down.shape[isTransposed];
    factors.k = factors.down.shape[!isTransposed];
    factors.n = factors.up.shape[isTransposed];
    if (factors.rank < 1 || factors.rank > kMaxRank)
      return factors.down.reject(formatv("has a rank of {0}, expected 1 to {1}",
                                         factors.rank, kMaxRank));
    QFUSE_TRY(factors.up.expectShape(isTransposed
                                         ? Shape{factors.rank, factors.n}
                                         : Shape{factors.n, factors.rank},
                                     "for the rank of its other factor"));
  }
  return Error::success();
}

static Expected<Adapter> openGgufAdapter(StringRef path) {
  QFUSE_ASSIGN(GgufFile file, readGguf(path));
  auto get = [&](const char *key) {
    return file.keys.value(key, SortedJson());
  };
  SortedJson architecture = get("general.architecture"),
             alpha = get("adapter.lora.alpha");
  if (get("adapter.type") != "lora" || !architecture.is_string())
    return fail("{0}: this GGUF file is no LoRA", path);
  if (file.keys.contains("adapter.alora.invocation_tokens"))
    return fail("{0}: this is an activated LoRA, which qfuse does not support",
                path);
  Adapter adapter{.path = path.str(), .ggufArchitecture = architecture};
  QFUSE_TRY(addFactors(adapter, file.tensors, ".weight.lora_a",
                       ".weight.lora_b",
                       /*isTransposed=*/false));
  // As in llama.cpp, an alpha of 0 scales nothing.
  for (Adapter::Factors &factors : llvm::make_second_range(adapter.layers))
    if (alpha.is_number() && alpha != 0)
      factors.scale = alpha.get<double>() / double(factors.rank);
  return adapter;
}

/// The value of the first pattern under `key` that matches the end of `layer`.
static Expected<double> findOverride(Keys config, StringRef key,
                                     StringRef layer, double usual) {
  Keys patterns = config.object(key);
  for (const auto &entry : patterns.json().items()) {
    QFUSE_ASSIGN(Regex pattern,
                 Regex::compile("(^|\\.)(" + entry.key() + ")$"));
    QFUSE_ASSIGN(bool matches, pattern.search(layer));
    if (matches)
      return patterns.real(entry.key());
  }
  return usual;
}

static Error readPeft(Adapter &adapter, Keys config, KeyLedger &ledger,
                      ArrayRef<Tensor> tensors) {
  config.refuseOtherThan("peft_type", {"LORA"});
  config.refuse("use_dora", "DoRA");
  config.refuse("alora_invocation_tokens", "activated LoRAs");
  for (StringRef key :
       {"use_qalora", "use_bdlora", "arrow_config", "kasa_config",
        "layer_replication", "target_parameters", "lora_ga_config"})
    config.refuse(key, "this variant of LoRA");
  if (const Json *start = config.any("init_lora_weights");
      start && start->is_string() &&
      Regex::matchesBuiltIn("(?i)^(pissa|olora|corda|astra|lora_ga)",
                            start->get<std::string>()))
    config.reject("init_lora_weights",
                  "is " + excerpt(*start) +
                      ", which changes the base model's weights too");
  double alpha = config.real("lora_alpha", 8), rank = config.real("r", 8);
  bool isStabilized = config.boolean("use_rslora", false);
  if (Error error = ledger.takeError())
    return fail("{0}{1}", toString(std::move(error)), kMergeInstead);

  QFUSE_TRY(addFactors(adapter, tensors, ".lora_A.weight", ".lora_B.weight",
                       /*isTransposed=*/false));
  for (auto &[name, factors] : adapter.layers) {
    StringRef layer = name;
    layer.consume_front("base_model.model.");
    double ownAlpha = 0, ownRank = 0;
    for (auto [key, usual, own] :
         {std::tuple("alpha_pattern", alpha, &ownAlpha),
          std::tuple("rank_pattern", rank, &ownRank)})
      if (Error error = findOverride(config, key, layer, usual).moveInto(*own))
        return fail("{0}: '{1}': {2}", ledger.file, key,
                    toString(std::move(error)));
    if (ownRank != double(factors.rank))
      return factors.down.reject(formatv("has a rank of {0}, but {1} gives {2}",
                                         factors.rank, ledger.file,
                                         int64_t(ownRank)));
    factors.scale = ownAlpha / (isStabilized ? std::sqrt(ownRank) : ownRank);
  }
  return ledger.takeError();
}

static Error readMlxAdapter(Adapter &adapter, Keys config, KeyLedger &ledger,
                            ArrayRef<Tensor> tensors) {
  config.refuseOtherThan("fine_tune_type", {"lora"});
  if (Error error = ledger.takeError())
    return fail("{0}{1}", toString(std::move(error)), kMergeInstead);
  double scale = config.object("lora_parameters").real("scale");
  QFUSE_TRY(ledger.takeError());
  QFUSE_TRY(addFactors(adapter, tensors, ".lora_a", ".lora_b",
                       /*isTransposed=*/true));
  for (Adapter::Factors &factors : llvm::make_second_range(adapter.layers))
    factors.scale = scale;
  return Error::success();
}

/// As PEFT and mlx-lm name theirs.
static Expected<std::string> findAdapterFile(StringRef folder) {
  for (StringRef name : {"adapter_model.safetensors", "adapters.safetensors",
                         "adapter_model.bin"})
    if (std::string file = (folder + "/" + name).str();
        llvm::sys::fs::exists(file))
      return file;
  return fail("{0}: no adapter is here, which would be "
              "adapter_model.safetensors or adapters.safetensors\nnote: name "
              "any other file itself",
              folder);
}

Expected<Adapter> Adapter::open(StringRef path) {
  if (isGguf(path))
    return openGgufAdapter(path);
  Adapter adapter{path.str()};
  if (llvm::sys::fs::is_directory(path)) {
    QFUSE_ASSIGN(adapter.path, findAdapterFile(path.rtrim('/')));
  }
  QFUSE_TRY(refuseDownloadOf(adapter.path));
  QFUSE_ASSIGN(std::vector<Tensor> tensors, readSafetensors(adapter.path));
  llvm::SmallString<128> file(llvm::sys::path::parent_path(adapter.path));
  llvm::sys::path::append(file, "adapter_config.json");
  if (!llvm::sys::fs::exists(file))
    return fail("{0}: no adapter_config.json is beside it, to give an "
                "adapter's scale",
                adapter.path);
  QFUSE_ASSIGN(Document document, Document::load(file));
  KeyLedger ledger(document.path);
  Keys config(ledger, document.root);
  bool isMlx = config.has("lora_parameters") || config.has("fine_tune_type");
  QFUSE_TRY(
      (isMlx ? readMlxAdapter : readPeft)(adapter, config, ledger, tensors));
  return adapter;
}
