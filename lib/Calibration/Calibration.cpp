//===- Calibration.cpp - Rounding and measuring layers on text ------------===//

#include "qfuse/Calibration/Calibration.h"

#include "qfuse/Calibration/Divergence.h"
#include "qfuse/Calibration/OwnText.h"
#include "qfuse/Calibration/RoundLayers.h"
#include "qfuse/Support/Text.h"
#include "llvm/Support/xxhash.h"
#include "llvm/TargetParser/Host.h"

using namespace qfuse;

/// The model writes what a text lacks of the least number of windows.
static constexpr int64_t kWindowTokens = 256, kLeastWindows = 68,
                         kMostWindows = 260;
/// Goes up whenever a change gives other results than a store may hold.
static constexpr int kStoreVersion = 1;

static int64_t getWindowTokens(const FloatModel &model) {
  return std::clamp<int64_t>(
      EntryOp(model.entry).getLanguage().getMaxPositions(), 2, kWindowTokens);
}

/// Of the contents, so that a moved checkpoint keeps its store and a changed
/// one does not. Sums of floats differ between CPUs.
static Expected<uint64_t> hashSources(const FloatModel &model,
                                      ArrayRef<Window> windows) {
  std::string text =
      formatv("{0} {1} {2} {3} {4} {5}", kStoreVersion, QFUSE_VERSION,
              llvm::sys::getHostCPUName(), EntryOp(model.entry).getDigest(),
              model.start.value_or(-1), getWindowTokens(model))
          .str() +
      Json(windows.vec()).dump();
  Progress progress("reading the checkpoint",
                    std::ssize(model.checkpoint->tensors));
  for (const auto &[name, tensor] : model.checkpoint->tensors) {
    text += name + tensor.dtype + printShape(tensor.shape);
    QFUSE_TRY(tensor.file->forEachSlice(
        tensor.offset, tensor.bytes, [&](StringRef slice) {
          text += formatv(" {0}", llvm::xxh3_64bits(slice));
        }));
    progress.advance();
  }
  return llvm::xxh3_64bits(text);
}

Expected<std::unique_ptr<Calibration>>
Calibration::open(Compilation &compilation) {
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  ImportOptions options = compilation.options;
  if (!checkpoint)
    return fail("{0}: calibration needs a language model's float checkpoint",
                options.input);
  if (Compilation::isMlir(options.input))
    options.input = checkpoint->path;

  std::unique_ptr<Calibration> self(new Calibration(compilation.log));
  self->codec = findRoundingCodec(*compilation.module);
  self->method = getRoundingMethod(*compilation.module);
  if (!self->codec)
    return fail("{0}: calibration needs float weights to round",
                compilation.options.input);
  QFUSE_ASSIGN(self->model, FloatModel::open(options));
  if (!options.calibration.empty()) {
    QFUSE_ASSIGN(std::vector<Window> all,
                 readWindows(options.calibration, *checkpoint,
                             getWindowTokens(*self->model),
                             self->model->table->n));
    self->windows = takeEvenly(all, kMostWindows);
  }
  QFUSE_ASSIGN(uint64_t key, hashSources(*self->model, self->windows));
  std::string source =
      checkpoint->path +
      (options.calibration.empty() ? "" : " on " + options.calibration);
  QFUSE_ASSIGN(self->store, Store::open(key, source, compilation.log));
  return self;
}

Error Calibration::completeText() {
  if (!trialWindows.empty())
    return Error::success();
  int64_t given = countTokens(windows),
          lacking = kLeastWindows - std::ssize(windows);
  if (lacking > 0 && !store->record.contains("windows")) {
    int64_t length = getWindowTokens(*model);
    log.note(
        given == 0
            ? formatv("the model writes {0:N} tokens to calibrate on; "
                      "--calibrate gives a text instead",
                      lacking * length)
                  .str()
            : formatv(
                  "the text has {0:N} tokens, so the model writes {1:N} more",
                  given, lacking * length)
                  .str());
    QFUSE_ASSIGN(store->record["windows"],
                 writeOwnText(*model, lacking, length));
    QFUSE_TRY(store->save());
  }
  llvm::append_range(windows,
                     store->record.value("windows", std::vector<Window>()));
  trialWindows = takeTrialWindows(windows);
  return Error::success();
}

std::string Calibration::describe(const Scheme &scheme) const {
  return formatv("{0}, {1}, for {2}", scheme.str(), method, codec->name);
}

/// Else it is an embedding with a head of its own, and has no inputs.
static bool isMultiplied(const FloatModel &model, StringRef name) {
  return model.members.at(name).layer != model.table || model.isTied;
}

Error Calibration::round(const Schemes &schemes) {
  Schemes lacking;
  for (const auto &[name, scheme] : schemes)
    if (method >= RoundingMethod::Weighted && isMultiplied(*model, name) &&
        !store->hasRows(name, describe(scheme)))
      lacking[name] = scheme;
  if (lacking.empty())
    return Error::success();
  QFUSE_TRY(completeText());
  log.note(formatv("rounding {0} on {1:N} tokens; {2} keeps the work",
                   counted(std::ssize(lacking), "layer"), countTokens(windows),
                   store->folder));
  latest = {};
  return roundLayers(*model, windows, lacking, *codec, method,
                     [&](StringRef name, const Rows &rows) {
                       const Scheme &scheme = lacking.find(name)->second;
                       return store->saveRows(name, describe(scheme), scheme,
                                              rows);
                     });
}

Expected<Rows> Calibration::read(StringRef name, const Scheme &scheme,
                                 int64_t first, int64_t count) {
  if (method < RoundingMethod::Weighted || !isMultiplied(*model, name))
    return model->round(name, first, count, *codec, scheme, method);
  const Layer &layer = *model->members.at(name).layer;
  if (latest.first != name) {
    std::optional<Rows> rows = store->loadRows(name, describe(scheme), scheme,
                                               layer.n, layer.layout.k);
    if (!rows)
      return fail("{0}: the rounded '{1}' has gone from here\nnote: run the "
                  "command again",
                  store->folder, name);
    latest = {name.str(), std::move(*rows)};
  }
  Rows rows = latest.second.sliceCodes(first, count);
  if (ParamOp(layer.param).getBias()) {
    QFUSE_ASSIGN(Rows floats, model->read(name, first, count));
    rows.bias = std::move(floats.bias);
  }
  return rows;
}

Expected<llvm::DenseMap<const Layer *, double>>
Calibration::measure(const Schemes &schemes) {
  auto getKey = [&](const Layer &layer) {
    return layer.names.str() + ": " + describe(schemes.at(layer.names[0]));
  };
  SortedJson &known = store->record["divergences"];
  SmallVector<const Layer *> all, lacking;
  Schemes trials;
  for (const Layer &layer : model->layers) {
    if (!schemes.contains(layer.names[0]))
      continue;
    all.push_back(&layer);
    if (known.contains(getKey(layer)))
      continue;
    lacking.push_back(&layer);
    for (size_t member : llvm::seq(layer.names.size()))
      trials.insert(*schemes.find(layer.names[member]));
  }

  if (!lacking.empty()) {
    QFUSE_TRY(completeText());
    QFUSE_TRY(round(trials));
    log.note("measuring how sensitive the model is to " +
             counted(std::ssize(trials), "layer"));
    auto trial = [&](StringRef name, int64_t first,
                     int64_t count) -> Expected<std::vector<float>> {
      const Scheme &scheme = trials.find(name)->second;
      QFUSE_ASSIGN(Rows rows, read(name, scheme, first, count));
      return dequantizeRows(scheme, model->members.at(name).layer->layout.k,
                            rows);
    };
    QFUSE_TRY(measureLayers(*model, trialWindows, lacking, trial,
                            [&](const Layer &layer, double divergence) {
                              known[getKey(layer)] = divergence;
                              return store->save();
                            }));
  }
  llvm::DenseMap<const Layer *, double> divergences;
  for (const Layer *layer : all)
    if (known.contains(getKey(*layer)))
      divergences[layer] = known[getKey(*layer)];
  return divergences;
}

Expected<RowSource> qfuse::readCalibratedRows(Compilation &compilation,
                                              const Checkpoint *checkpoint) {
  RowSource plain = readStoredRows(checkpoint, compilation.log);
  if (getRoundingMethod(*compilation.module) < RoundingMethod::Weighted)
    return plain;
  QFUSE_ASSIGN(std::shared_ptr<Calibration> calibration,
               Calibration::open(compilation));
  // No text reaches the other layers, such as a tower's.
  auto isCalibrated = [calibration](const Layer &layer, size_t member) {
    return !layer.scheme().isDense() &&
           calibration->model->members.contains(layer.names[member]);
  };
  Schemes schemes;
  for (const Layer &layer : compilation.getLayers())
    for (size_t member : llvm::seq(layer.names.size()))
      if (isCalibrated(layer, member))
        schemes[layer.names[member]] = layer.scheme();
  QFUSE_TRY(calibration->round(schemes));
  return [=](const Layer &layer, size_t member, int64_t first, int64_t count) {
    return isCalibrated(layer, member)
               ? calibration->read(layer.names[member], layer.scheme(), first,
                                   count)
               : plain(layer, member, first, count);
  };
}
