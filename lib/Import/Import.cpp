//===- Import.cpp - Finding and reading the input files -------------------===//

#include "qfuse/Import/Import.h"

#include "qfuse/Checkpoint/StopTokens.h"
#include "qfuse/Import/Sources.h"
#include "qfuse/Support/Names.h"
#include "qfuse/Support/Regex.h"
#include "qfuse/Support/Text.h"
#include "llvm/ADT/StringExtras.h"

using namespace qfuse;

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
  auto only = llvm::map_to_vector(options.only, [](StringRef pattern) {
    return cantFail(Regex::compile(pattern));
  });
  auto isSelected = [&](StringRef name) {
    return only.empty() || llvm::any_of(only, [&](const Regex &pattern) {
             return llvm::expectedToOptional(pattern.search(name))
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

static bool usesCodec(const Inventory &inventory, const Codec *codec) {
  return llvm::any_of(inventory.layers, [&](const auto &layer) {
    return layer.second.codec == codec;
  });
}

/// A quantizer that ran inside a wrapper has its names in the config too.
static void unwrapNames(QuantConfig &config, const Checkpoint &checkpoint) {
  for (Rule &rule : config.rules)
    if (rule.name)
      rule.name = checkpoint.unwrap(*rule.name);
  for (ListedLayer &layer : config.layers)
    layer.name = checkpoint.unwrap(layer.name);
}

Error qfuse::checkWritable(const Imported &imported) {
  if (!imported.config.isWritable || !imported.getUnreproduced().empty())
    return fail("{0}: qfuse reads checkpoints of this config, but cannot apply "
                "it to float weights\n"
                "note: it writes MLX, GPTQ, compressed-tensors, AutoRound, "
                "SDNQ and int8, with plain integers and float activations",
                imported.origin);
  return Error::success();
}

/// Only a config that the user names is applied: one that lies beside float
/// tensors claims what is not so.
static Error addTensors(Imported &imported, const Checkpoint &checkpoint,
                        const Sources &sources, const ImportOptions &options,
                        Log &log) {
  QuantConfig &config = imported.config;
  unwrapNames(config, checkpoint);
  QFUSE_TRY(imported.inventory.addTensors(
      checkpoint, config,
      sources.model ? getArchitectureName(sources.model->root) : ""));
  if ((options.config.empty() && !options.budget) || !sources.quantization ||
      usesCodec(imported.inventory, config.codec) ||
      (sources.model && rankConfig(sources.model->root)))
    return checkRecords(imported, checkpoint);
  QFUSE_TRY(checkWritable(imported));
  imported.rounding = {config.codec, config.record,
                       findSettings(sources.quantization->root),
                       sources.model ? sources.model->root : Json::object()};
  if (!options.budget)
    log.note("rounding the float weights as " + imported.origin + " says");
  return Error::success();
}

void qfuse::skipUnfitLayers(Imported &imported, Log &log) {
  QuantConfig &config = imported.config;
  std::vector<Rule> skips;
  std::vector<std::string> unfit;
  for (const auto &[name, layer] : imported.inventory.layers) {
    if (!config.leavesDense || !config.leavesDense(layer.n, layer.k))
      continue;
    skips.push_back({.action = RuleAction::Skip,
                     .origin = "the format's writer skips this shape",
                     .name = name});
    if (layer.kind == LayerKind::Linear)
      unfit.push_back(name);
  }
  if (!unfit.empty())
    log.warning(formatv("{0}: {1} of {2} stay dense, since the format's writer "
                        "skips their shapes: {3}\nnote: --set "
                        "'PATTERN=bits:4' quantizes them all the same",
                        imported.origin, unfit.size(),
                        counted(std::ssize(imported.inventory.layers), "layer"),
                        summarizeNames(unfit)));
  config.rules.insert(config.rules.begin(), skips.begin(), skips.end());
}

/// No config speaks of a forward pass's own layers, such as a tower's
/// convolution, though its patterns may match them.
static void skipOwnLayers(const ChosenForward &forward, QuantConfig &config) {
  for (const std::string &name : forward.ownLayers)
    config.rules.insert(config.rules.begin(),
                        {.action = RuleAction::Skip,
                         .origin = "no quantizer takes it for a layer",
                         .name = name});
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

  Storage storage{
      .checkpoint = imported.checkpoint ? &*imported.checkpoint : nullptr,
      .expectsMlxNames = !imported.checkpoint && config.format == "mlx"};
  for (const Rule &rule : config.rules)
    if (rule.name)
      storage.names.insert(StringRef(*rule.name).rsplit(".weight").first);
  std::vector<Architecture> architectures;
  for (const Document &model : models) {
    QFUSE_ASSIGN(architectures.emplace_back(),
                 readArchitecture(model, storage));
    if (options.predictionHead != 0)
      QFUSE_TRY(
          selectHead(architectures.back(), options.predictionHead, storage));
    QFUSE_TRY(inventory.addArchitecture(architectures.back(), storage, log));
  }

  if (imported.checkpoint && !imported.rounding)
    QFUSE_TRY(inventory.dropTwins(*imported.checkpoint, log).takeError());
  // A config may quantize one twin alone, but a budget has no bytes to spare.
  if (imported.checkpoint && imported.rounding && options.budget) {
    QFUSE_ASSIGN(imported.rounding->twins,
                 inventory.dropTwins(*imported.checkpoint, log));
  }
  if (config.bind)
    if (Error error = config.bind(config, inventory.getModuleNames(), log))
      return fail("{0}: {1}", imported.origin, toString(std::move(error)));

  // Both a scope and a record leave out layers that are not their own.
  auto isForeign = [&](StringRef name) {
    auto layer = inventory.layers.find(name.str());
    return !name.starts_with(config.scope) ||
           (layer != inventory.layers.end() &&
            isExtra(config, name, layer->second));
  };
  if (!options.layersOnly && options.only.empty() && !architectures.empty()) {
    // A model's own config knows its mathematics better than a preset.
    auto isPreset = [](const Architecture &architecture) {
      return StringRef(architecture.source).starts_with(Preset::kPathPrefix);
    };
    const Architecture &architecture =
        *std::ranges::min_element(architectures, {}, isPreset);
    QFUSE_ASSIGN(imported.forward,
                 ChosenForward::choose(architecture, options.outputs, inventory,
                                       storage.checkpoint, isForeign, log));
    if (imported.forward && imported.checkpoint && isPreset(architecture))
      log.warning("the forward pass follows " + architecture.source +
                  ", which the tensors cannot confirm; --model-config takes "
                  "the model's own config.json");
  }
  return Error::success();
}

/// A model's other files lie beside its tensors, or beside its config.json.
static Error addStopTokens(ChosenForward &forward,
                           const std::optional<Checkpoint> &checkpoint,
                           Log &log) {
  const Architecture &architecture = forward.architecture;
  std::vector<std::string> folders;
  if (checkpoint && !checkpoint->metadata)
    folders.push_back(checkpoint->getFolder());
  if (StringRef home = architecture.source;
      home.consume_back("config.json") &&
      (home.empty() || home.ends_with("/")) &&
      (folders.empty() ||
       !llvm::sys::fs::equivalent(home + ".", folders.front())))
    folders.push_back(home.empty() ? "." : home.drop_back().str());
  return readStopTokens({architecture.source, *architecture.config}, folders,
                        log)
      .moveInto(forward.stopTokens);
}

/// For a user who wants outputs: what the input is instead of a whole model.
static Error explainMissingForward(const ImportOptions &options,
                                   const Sources &sources) {
  if (options.layersOnly || !options.only.empty() || options.model == "none")
    return fail("{0}: {1} needs a forward pass, which the other flags or the "
                "target leave out",
                options.input,
                options.predictionHead != 0 ? "--mtp"
                : options.outputs.empty()   ? "--lora"
                                            : "--outputs");
  if (!sources.model)
    return fail("{0}: no config.json tells its architecture, so it has layers "
                "but no forward pass\nnote: --model-config names one",
                options.input);
  if (Error error = readArchitecture(*sources.model).takeError())
    return fail("{0}\nnote: its layers can be compiled, but not run as a model",
                toString(std::move(error)));
  return fail("{0}: it does not cover the model that {1} describes",
              options.input, sources.model->path);
}

std::vector<StringRef> Imported::getUnreproduced() const {
  std::vector<StringRef> names;
  for (const auto &[key, use] : keys)
    if (use == KeyUse::Unreproduced)
      names.emplace_back(key);
  return names;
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
    QFUSE_ASSIGN(config, importConfig(*sources.quantization, sources.format,
                                      ledger, log));
    llvm::append_range(imported.keys, ledger.uses);
  }
  if (imported.checkpoint && imported.checkpoint->metadata) {
    QuantConfig own = importGguf(*imported.checkpoint, log);
    if (sources.quantization && own.codec)
      return fail("{0}: it is quantized already, and qfuse never quantizes "
                  "again\nnote: leave out --{1}",
                  options.input, options.budget ? "budget" : "config");
    if (!sources.quantization)
      config = std::move(own);
  }

  QFUSE_ASSIGN(
      std::vector<Document> models,
      findModelConfigs(options, sources, imported.checkpoint.has_value(), log));
  if (imported.checkpoint)
    QFUSE_TRY(
        addTensors(imported, *imported.checkpoint, sources, options, log));
  QFUSE_TRY(takeInventory(imported, options, models, log));
  if (imported.forward)
    QFUSE_TRY(addStopTokens(*imported.forward, imported.checkpoint, log));
  else if (!options.outputs.empty() || !options.adapters.empty())
    return explainMissingForward(options, sources);
  QFUSE_TRY(dropForeignLayers(imported, options));
  if (imported.rounding && !options.budget)
    skipUnfitLayers(imported, log);
  if (!imported.rounding && imported.checkpoint && config.codec &&
      options.outputs.empty() && !usesCodec(imported.inventory, config.codec))
    return fail(
        "{0}: no layer is stored as {1}, the format of {2}\n"
        "note: --config applies a config to a float checkpoint that has none",
        options.input, config.format, imported.origin);

  if (config.isRecord && !imported.checkpoint && !options.overrides.empty())
    log.note("--set overrides the widths that " + imported.origin + " records");
  config.rules.insert(config.rules.begin(), policy.begin(), policy.end());
  if (imported.forward)
    skipOwnLayers(*imported.forward, config);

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
