//===- Sources.cpp - The files that an import reads -----------------------===//

#include "qfuse/Import/Sources.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace qfuse;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

/// Whether the format's importer does anything with this key of the settings.
static bool decidesAnything(const Document &document, StringRef key) {
  KeyLedger ledger(document.path);
  Log quiet(llvm::nulls());
  if (errorToBool(importConfig(document, "", ledger, quiet).takeError()))
    return true;
  std::string place = locateSettings(document.root);
  auto *use = ledger.uses.find((place.empty() ? key : place + "." + key).str());
  return use == ledger.uses.end() ||
         (use->second != KeyUse::Provenance && use->second != KeyUse::Unknown);
}

static bool agree(const Json &a, const Json &b) {
  if (a.is_string() && b.is_string())
    return StringRef(a.dump()).equals_insensitive(b.dump());
  return a.is_null() || b.is_null() || isSame(a, b);
}

/// A sidecar may repeat the config or add to it, but not contradict it.
static Error mergeSettings(Document &into, const Document &other) {
  std::string pointer = locateSettings(into.root);
  llvm::replace(pointer, '.', '/');
  Json &settings =
      into.root[Json::json_pointer(pointer.empty() ? "" : "/" + pointer)];
  // Json itself would search its keys one by one, and MLX has one per layer.
  auto &entries = settings.get_ref<Json::object_t &>();
  llvm::StringMap<size_t> places;
  for (const auto &[place, entry] : llvm::enumerate(entries))
    places[entry.first] = place;
  for (const auto &entry : findSettings(other.root).items()) {
    auto [place, isNew] = places.try_emplace(entry.key(), entries.size());
    if (isNew)
      entries.emplace_back(entry.key(), Json());
    Json &own = entries.data()[place->second].second;
    if (!agree(own, entry.value()) && decidesAnything(into, entry.key()))
      return fail(
          "{0}: '{1}' is {2}, but {3} has {4}\nnote: --config chooses one",
          other.path, entry.key(), excerpt(entry.value()), into.path,
          excerpt(own));
    if (own.is_null())
      own = entry.value();
  }
  return Error::success();
}

/// A pipeline's folder holds its models in folders of their own.
static Error refusePipeline(StringRef folder) {
  if (!fs::exists(folder + "/model_index.json"))
    return Error::success();
  QFUSE_ASSIGN(std::vector<std::string> entries, listFiles(folder, ""));
  llvm::erase_if(entries, [](const std::string &entry) {
    return !fs::exists(entry + "/config.json");
  });
  return fail("{0}: this is a diffusers pipeline, and qfuse compiles one "
              "component\nnote: name its folder{1}{2}",
              folder, entries.empty() ? "" : ": ", llvm::join(entries, ", "));
}

/// Trainers leave files of their arguments, with keys such as `quant_method`.
static bool isNamedLikeConfig(StringRef file) {
  StringRef name = path::filename(file);
  return name.contains("config") || name.contains("quant") ||
         name.contains("manifest");
}

/// A conversion to MLX may keep the config of the checkpoint that it came from.
static bool holdsMlxLayers(const Checkpoint &checkpoint) {
  return llvm::any_of(checkpoint.tensors, [&](const auto &entry) {
    StringRef module = entry.first;
    return entry.second.dtype == "U32" && module.consume_back(".weight") &&
           checkpoint.has(module, "scales");
  });
}

static Error considerConfig(Document document, std::optional<Document> &best,
                            Log &log) {
  std::optional<int> rank = rankConfig(document.root);
  std::optional<int> bestRank = best ? rankConfig(best->root) : std::nullopt;
  if (!isNamedLikeConfig(document.path) &&
      (rank == kUnknownRank ||
       (best && bestRank == rank && isNamedLikeConfig(best->path))))
    return Error::success();
  if (rank && best && bestRank != rank) {
    const Document &winner = bestRank < rank ? *best : document;
    log.note("following " + winner.path + " and not " +
             (&winner == &document ? best->path : document.path) +
             "; --config chooses");
  }
  if (!rank || (bestRank && bestRank < rank))
    return Error::success();
  if (best && bestRank == rank) {
    // The tools' own loaders prefer the sidecar, which keeps its keys in order.
    if (path::filename(document.path) == "config.json")
      return mergeSettings(*best, document);
    QFUSE_TRY(mergeSettings(document, *best));
  }
  best = std::move(document);
  return Error::success();
}

/// Looks into every JSON file, since a format is known by content.
static Error findConfigs(StringRef folder, bool wantsQuantization,
                         Sources &sources, Log &log) {
  QFUSE_ASSIGN(std::vector<std::string> files, listFiles(folder, ".json"));
  std::ranges::sort(files, {}, [](const std::string &file) {
    return std::pair(!isNamedLikeConfig(file), file);
  });
  for (const std::string &file : files) {
    StringRef name = path::filename(file);
    // These are large, and their keys are words; or they are lists.
    bool isOtherData = name == "tokenizer.json" || name == "vocab.json" ||
                       name == "modules.json" || name.ends_with(".index.json");
    if (isOtherData || (!wantsQuantization && name != "config.json"))
      continue;
    Expected<Document> document = Document::load(file);
    if (!document && isNamedLikeConfig(file))
      return document.takeError();
    if (!document) {
      log.warning(toString(document.takeError()) + "; ignoring this file");
      continue;
    }
    if (name == "config.json")
      sources.model = *document;
    if (wantsQuantization)
      QFUSE_TRY(
          considerConfig(std::move(*document), sources.quantization, log));
  }
  return Error::success();
}

Expected<Sources> qfuse::openSources(const ImportOptions &options, Log &log) {
  Sources sources;
  StringRef input = options.input;
  bool isFolder = fs::is_directory(input);
  if (!options.mmproj.empty() && !isGguf(input))
    return fail("{0}: --mmproj goes with a GGUF file", input);
  if (input.ends_with(".qfw"))
    return fail(
        "{0}: this is a weights file\nnote: its compiled object opens it, "
        "and 'qfuse pack' packs it for another",
        input);
  if (isGguf(input)) {
    if (!options.format.empty() && options.config.empty() && !options.budget)
      return fail("{0}: it has no config for --format to read", input);
    QFUSE_ASSIGN(sources.checkpoint, Checkpoint::open(input));
    if (!options.mmproj.empty())
      QFUSE_TRY(sources.checkpoint->addTower(options.mmproj));
    QFUSE_ASSIGN(sources.model, describeGgufModel(*sources.checkpoint));
  } else if (isFolder || input.ends_with(".safetensors")) {
    QFUSE_ASSIGN(Checkpoint checkpoint, Checkpoint::open(input));
    if (isFolder && checkpoint.tensors.empty())
      QFUSE_TRY(refusePipeline(input));
    for (const std::string &note : checkpoint.notes)
      log.note(note);
    for (const std::string &warning : checkpoint.warnings)
      log.warning(warning);
    QFUSE_TRY(findConfigs(checkpoint.getFolder(), options.config.empty(),
                          sources, log));
    if (!checkpoint.tensors.empty())
      sources.checkpoint = std::move(checkpoint);
    else if (sources.model || sources.quantization)
      log.note(input + " has no safetensors weights; reading just its config");
    else
      return fail("{0}: no safetensors weights and no config are here", input);
    if (!sources.quantization && !options.format.empty() && !options.budget)
      sources.quantization = sources.model;
  } else {
    QFUSE_ASSIGN(Document document, Document::load(input));
    sources.model = document;
    sources.quantization = std::move(document);
  }
  if (options.budget) {
    if (!sources.checkpoint)
      return fail(
          "{0}: --budget needs float weights, and this is only a config",
          input);
    if (sources.quantization)
      return fail("{0}: --budget needs float weights, and {1} says that these "
                  "are quantized already",
                  input, sources.quantization->path);
    QFUSE_ASSIGN(const Menu *menu, Menu::find(options.format));
    sources.quantization = {input.str(), Json::parse(menu->config)};
  } else if (!options.config.empty()) {
    QFUSE_ASSIGN(sources.quantization, Document::load(options.config));
  }
  if (!sources.quantization && !sources.checkpoint)
    sources.quantization = sources.model;
  // A float model's own config gives the dense object that its checkpoint
  // would.
  if (!sources.checkpoint && options.config.empty() && options.format.empty() &&
      sources.model && !rankConfig(sources.quantization->root) &&
      isKnownArchitecture(sources.model->root))
    sources.quantization.reset();
  if (!sources.quantization && sources.checkpoint &&
      !sources.checkpoint->metadata) {
    QFUSE_ASSIGN(sources.quantization, inferComfyUiConfig(*sources.checkpoint));
  }
  sources.format = options.format;
  if (sources.format.empty() && sources.checkpoint && sources.quantization &&
      sources.quantization->root.contains("quantization") &&
      holdsMlxLayers(*sources.checkpoint))
    sources.format = "mlx";
  return sources;
}

Expected<std::vector<Document>>
qfuse::findModelConfigs(const ImportOptions &options, const Sources &sources,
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
