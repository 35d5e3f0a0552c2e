//===- Import.cpp - Finding and reading the input files -------------------===//

#include "qfuse/Driver/Import/Import.h"

#include "qfuse/Support/Regex.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

namespace {

struct Sources {
  std::optional<Checkpoint> checkpoint;
  /// The quantization config, and the model's own; they may be one document.
  std::optional<Document> quantization, model;
  std::optional<Document> generation;
};

} // namespace

/// A sidecar may repeat the config, but not contradict it.
static Error checkAgreement(const Document &first, const Document &second) {
  const Json &others = findSettings(second.root);
  for (const auto &entry : findSettings(first.root).items())
    if (auto other = others.find(entry.key());
        other != others.end() &&
        SortedJson(*other) != SortedJson(entry.value()))
      return fail(
          "{0}: '{1}' is {2}, but {3} has {4}\nnote: --config chooses one",
          first.path, entry.key(), excerpt(entry.value()), second.path,
          excerpt(*other));
  return Error::success();
}

static Error considerConfig(Document document, std::optional<Document> &best,
                            Log &log) {
  std::optional<int> rank = rankConfig(document.root);
  std::optional<int> bestRank = best ? rankConfig(best->root) : std::nullopt;
  if (rank && best && bestRank != rank) {
    const Document &winner = bestRank < rank ? *best : document;
    log.note("following " + winner.path + " and not " +
             (&winner == &document ? best->path : document.path) +
             "; --config chooses");
  }
  if (!rank || (bestRank && bestRank < rank))
    return Error::success();
  if (best && bestRank == rank) {
    QFUSE_TRY(checkAgreement(*best, document));
    // The tools' own loaders prefer the sidecar, which keeps its keys in order.
    if (&findSettings(document.root) != &document.root)
      return Error::success();
  }
  best = std::move(document);
  return Error::success();
}

/// Looks into every JSON file, since a format is known by content.
static Error findConfigs(StringRef folder, bool wantsQuantization,
                         Sources &sources, Log &log) {
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(folder, ".json"));
  for (const std::string &file : files) {
    StringRef name = path::filename(file);
    // These are large, and their keys are words.
    bool isOtherData = name == "tokenizer.json" || name == "vocab.json" ||
                       name.ends_with(".index.json");
    if (isOtherData || (!wantsQuantization && name != "config.json" &&
                        name != "generation_config.json"))
      continue;
    Expected<Document> document = Document::load(file);
    if (!document && (name.contains("config") || name.contains("manifest")))
      return document.takeError();
    if (!document) {
      log.warning(toString(document.takeError()) + "; ignoring this file");
      continue;
    }
    if (name == "config.json")
      sources.model = *document;
    if (name == "generation_config.json")
      sources.generation = *document;
    if (wantsQuantization)
      QFUSE_TRY(
          considerConfig(std::move(*document), sources.quantization, log));
  }
  return Error::success();
}

static Error warnOfUnreadFiles(const Checkpoint &checkpoint, Log &log) {
  llvm::StringSet<> read;
  for (const auto &[name, tensor] : checkpoint.tensors)
    read.insert(tensor.file->path);
  QFUSE_ASSIGN(std::vector<std::string> files,
               listFiles(checkpoint.path, ".safetensors"));
  for (const std::string &file : files)
    if (!read.contains(file))
      log.warning(file +
                  ": no tensor is taken from it; the shard index must list it");
  return Error::success();
}

static Expected<Sources> openSources(const ImportOptions &options, Log &log) {
  Sources sources;
  StringRef input = options.input;
  bool isFolder = fs::is_directory(input);
  if (isFolder || input.ends_with(".safetensors")) {
    QFUSE_ASSIGN(Checkpoint checkpoint, Checkpoint::open(input));
    if (isFolder)
      QFUSE_TRY(warnOfUnreadFiles(checkpoint, log));
    StringRef folder = isFolder ? input : path::parent_path(input);
    QFUSE_TRY(findConfigs(folder.empty() ? "." : folder, options.config.empty(),
                          sources, log));
    if (!checkpoint.tensors.empty())
      sources.checkpoint = std::move(checkpoint);
    else if (sources.model || sources.quantization)
      log.note(input + " has no safetensors weights; reading just its config");
    else
      return fail("{0}: no safetensors weights and no config are here", input);
    if (!sources.quantization && !options.format.empty())
      sources.quantization = sources.model;
  } else {
    QFUSE_ASSIGN(Document document, Document::load(input));
    sources.model = document;
    sources.quantization = std::move(document);
  }
  if (!options.config.empty()) {
    QFUSE_ASSIGN(sources.quantization, Document::load(options.config));
  }
  if (!sources.quantization && !sources.checkpoint)
    sources.quantization = sources.model;
  return sources;
}

/// The documents that describe the model, the most trusted first.
static Expected<std::vector<Document>>
findModelConfigs(const ImportOptions &options, const Sources &sources,
                 bool hasTensors, Log &log) {
  std::vector<Document> documents;
  if (!options.modelConfig.empty()) {
    llvm::SmallString<128> file(options.modelConfig);
    if (fs::is_directory(file))
      path::append(file, "config.json");
    QFUSE_ASSIGN(documents.emplace_back(), Document::load(file));
  }
  if (options.model == "none")
    return documents;
  if (!options.model.empty()) {
    const Preset *preset =
        llvm::find_if(getPresets(), [&](const Preset &preset) {
          return preset.name.equals_insensitive(options.model);
        });
    if (preset == getPresets().end())
      return fail("no preset is named '{0}'\nnote: 'qfuse models' lists them",
                  options.model);
    documents.push_back(preset->getDocument());
  }
  if (!sources.model || !isKnownArchitecture(sources.model->root))
    return documents;
  // Tensors give their own shapes, so beside them the config is only a check.
  if (Error error = hasTensors ? readArchitecture(*sources.model).takeError()
                               : Error::success())
    log.warning(toString(std::move(error)) +
                "; so the tensors are not checked against the architecture");
  else
    documents.push_back(*sources.model);
  return documents;
}

static Error checkRecords(const Imported &imported,
                          const Checkpoint &checkpoint) {
  for (const Tensor &record : imported.config.tensors) {
    const Tensor *tensor = checkpoint.find(record.name);
    if (!tensor)
      return fail("{0}: missing tensor '{1}', which {2} lists", checkpoint.path,
                  record.name, imported.origin);
    QFUSE_TRY(tensor->expectDtype({record.dtype}));
    QFUSE_TRY(tensor->expectShape(record.shape, "as in " + imported.origin));
  }
  return Error::success();
}

/// A record says nothing of how a checkpoint's extra modules were quantized.
static bool isExtra(const QuantConfig &config, StringRef name,
                    const Inventory::Layer &layer) {
  return config.isRecord && layer.codec == config.codec &&
         llvm::none_of(config.layers, [&](const ListedLayer &listed) {
           return listed.name == name;
         });
}

/// Drops the layers that are not this config's, and those with a problem that
/// `--only` leaves out anyway.
static Error dropForeignLayers(Imported &imported,
                               const ImportOptions &options) {
  const QuantConfig &config = imported.config;
  auto isSelected = [&](StringRef name) {
    return options.only.empty() ||
           llvm::any_of(options.only, [&](StringRef pattern) {
             return llvm::expectedToOptional(
                        cantFail(Regex::compile(pattern)).search(name))
                 .value_or(true);
           });
  };
  return imported.inventory.finish(
      [&](StringRef name, const Inventory::Layer &layer) {
        // When rounding, what is out of scope is there to be copied.
        return isExtra(config, name, layer) ||
               (!name.starts_with(config.scope) && !imported.rounding) ||
               (!layer.problem.empty() && !isSelected(name));
      });
}

/// GPT-2's Conv1D stores K x N, and a square one would pass for N x K. MLX
/// transposes them when it converts.
static void refuseConv1d(Imported &imported, const Json &model) {
  if (model.value("model_type", Json()) != "gpt2" ||
      imported.config.format == "mlx")
    return;
  for (auto &[name, layer] : imported.inventory.layers)
    if (layer.codec == &kDenseCodec &&
        StringRef(name).rsplit('.').second.starts_with("c_"))
      layer.problem = formatv(
          "{0}: '{1}.weight' is a Conv1D, and qfuse does not support its "
          "transposed storage",
          imported.inventory.checkpointPath, name);
}

static bool usesCodec(const Inventory &inventory, const Codec *codec) {
  return llvm::any_of(inventory.layers, [&](const auto &layer) {
    return layer.second.codec == codec;
  });
}

/// Only a config that the user names is applied: one that lies beside float
/// tensors claims what is not so.
static Error addTensors(Imported &imported, const Checkpoint &checkpoint,
                        const Sources &sources, const ImportOptions &options,
                        Log &log) {
  const QuantConfig &config = imported.config;
  imported.inventory.addTensors(checkpoint, config.codec);
  if (options.config.empty() || !sources.quantization ||
      usesCodec(imported.inventory, config.codec) ||
      (sources.model && rankConfig(sources.model->root)))
    return checkRecords(imported, checkpoint);
  imported.rounding = {config.codec, findSettings(sources.quantization->root),
                       sources.model ? sources.model->root : Json::object()};
  log.note("rounding the float weights to the nearest codes of " +
           imported.origin);
  return Error::success();
}

/// The layers that the format's own writer would leave alone.
static void skipUnfitLayers(Imported &imported) {
  QuantConfig &config = imported.config;
  std::vector<Rule> skips;
  for (const auto &[name, layer] : imported.inventory.layers)
    if (config.leavesDense && config.leavesDense(layer.n, layer.k))
      skips.push_back({.action = RuleAction::Skip,
                       .origin = "the format's writer skips this shape",
                       .name = name});
  config.rules.insert(config.rules.begin(), skips.begin(), skips.end());
}

static Error takeInventory(Imported &imported, const ImportOptions &options,
                           ArrayRef<Document> models, Log &log) {
  QuantConfig &config = imported.config;
  Inventory &inventory = imported.inventory;
  QFUSE_TRY(inventory.addListed(config.layers, imported.origin));
  inventory.isComplete |= !config.layers.empty();
  for (const std::string &flag : options.layers) {
    QFUSE_ASSIGN(std::vector<ListedLayer> layers, parseLayerFlag(flag));
    QFUSE_TRY(inventory.addListed(layers, "--layer"));
  }

  llvm::StringSet<> mentions;
  for (const Rule &rule : config.rules)
    if (rule.name)
      mentions.insert(StringRef(*rule.name).rsplit(".weight").first);
  std::vector<Architecture> architectures;
  for (const Document &model : models) {
    QFUSE_ASSIGN(architectures.emplace_back(), readArchitecture(model));
    QFUSE_TRY(inventory.addArchitecture(architectures.back(), mentions, log));
  }

  if (config.bind)
    if (Error error = config.bind(config, inventory.getModuleNames(), log))
      return fail("{0}: {1}", imported.origin, toString(std::move(error)));

  // Both a scope and a record leave out layers that are not their own.
  bool isWhole = options.only.empty() && config.scope.empty() &&
                 llvm::none_of(inventory.layers, [&](const auto &layer) {
                   return isExtra(config, layer.first, layer.second);
                 });
  if (!options.layersOnly && isWhole && !architectures.empty()) {
    QFUSE_ASSIGN(imported.forward,
                 ChosenForward::choose(architectures.front(), options.outputs,
                                       inventory));
  }
  if (!imported.forward && !options.outputs.empty())
    return fail(
        "{0}: --outputs needs a forward pass, and there are just layers",
        options.input);
  return Error::success();
}

Expected<Imported> qfuse::importModel(const ImportOptions &options, Log &log) {
  QFUSE_ASSIGN(std::vector<Rule> policy, parsePolicy(options));
  QFUSE_ASSIGN(Sources sources, openSources(options, log));
  Imported imported{.origin = options.input,
                    .config = {.format = "float"},
                    .checkpoint = std::move(sources.checkpoint)};
  QuantConfig &config = imported.config;
  if (sources.quantization) {
    imported.origin = sources.quantization->path;
    KeyLedger ledger(imported.origin);
    QFUSE_ASSIGN(config, importConfig(*sources.quantization, options.format,
                                      ledger, log));
    llvm::append_range(imported.keys, ledger.uses);
  }

  QFUSE_ASSIGN(
      std::vector<Document> models,
      findModelConfigs(options, sources, imported.checkpoint.has_value(), log));
  if (imported.checkpoint)
    QFUSE_TRY(
        addTensors(imported, *imported.checkpoint, sources, options, log));
  QFUSE_TRY(takeInventory(imported, options, models, log));
  if (imported.forward && sources.generation) {
    KeyLedger ledger(sources.generation->path);
    imported.forward->stopTokens =
        readStopTokens(Keys(ledger, sources.generation->root));
    QFUSE_TRY(ledger.takeError());
  }
  if (sources.model)
    refuseConv1d(imported, sources.model->root);
  QFUSE_TRY(dropForeignLayers(imported, options));
  if (imported.rounding)
    skipUnfitLayers(imported);
  else if (imported.checkpoint && config.codec && options.outputs.empty() &&
           !usesCodec(imported.inventory, config.codec))
    return fail(
        "{0}: no layer is stored as {1}, the format of {2}\n"
        "note: --config applies a config to a float checkpoint that has none",
        options.input, config.format, imported.origin);

  if (config.isRecord && !imported.checkpoint && !options.overrides.empty())
    log.note("--set overrides the widths that " + imported.origin + " records");
  config.rules.insert(config.rules.begin(), policy.begin(), policy.end());

  if (sources.model)
    models.push_back(*sources.model);
  FloatKind modelType = FloatKind::BF16;
  for (const Document &model : llvm::reverse(models))
    modelType = findModelType(model.root).value_or(modelType);
  imported.denseType = options.denseType.value_or(modelType);
  imported.scaleType =
      options.scaleType.value_or(config.scaleType.value_or(modelType));
  return imported;
}
