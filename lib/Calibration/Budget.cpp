//===- Budget.cpp - What each width would cost, as IR ---------------------===//

#include "qfuse/Calibration/Budget.h"

#include "qfuse/Calibration/Calibration.h"
#include "llvm/ADT/MapVector.h"

using namespace qfuse;

/// For the header's own keys, and its digests of some forty other files.
static constexpr int64_t kMetadataBytes = 4096;

namespace {

/// A layer, or a stack, with the ways to store it. The last is dense.
struct Candidate {
  NameTemplate names;
  SmallVector<Scheme> schemes;
  SmallVector<int64_t> bytes;
  /// Empty if it was not measured.
  SmallVector<double> divergences = {};

  /// The scheme to measure it in: near those that most budgets choose.
  const Scheme &getTrial() const {
    return *std::ranges::min_element(schemes, {}, [](const Scheme &scheme) {
      return std::pair(scheme.bits != 4, scheme.group != 64);
    });
  }
};

/// All of a checkpoint, whichever layers are compiled.
struct Stock {
  /// Those in one list take the same scheme.
  llvm::MapVector<std::string, std::vector<Candidate>,
                  std::map<std::string, unsigned>>
      joined;
  int64_t weights = 0, fixedBytes = kMetadataBytes;
};

} // namespace

/// `whole` is still at the import stage.
static Expected<Stock> takeStock(Compilation &whole, const Menu &menu) {
  QFUSE_ASSIGN(const Checkpoint *checkpoint, whole.getCheckpoint());
  mlir::TypeAttr scaleType =
      getDialect(*whole.module).getScaleTypeAttrHelper().getAttr(*whole.module);
  if (!whole.rounding || !scaleType)
    return fail("{0}: --budget needs float weights", whole.options.input);
  FloatKind scales =
      getFloatKind(scaleType.getValue()).value_or(FloatKind::F32);

  Stock stock;
  llvm::StringSet<> layerTensors, twins;
  for (ParamOp param : whole.module->getOps<ParamOp>()) {
    Candidate candidate{param.getNames()};
    const NameTemplate &names = candidate.names;
    ArrayRef<int64_t> shape = param.getType().getShape();
    // The last member has the longest name.
    Written::Layer layer{names[names.size() - 1], param.getKind(), shape[0],
                         shape[1]};
    candidate.schemes = menu.list(layer, scales);
    candidate.schemes.push_back(param.getReadings().front().scheme);
    for (const Scheme &scheme : candidate.schemes) {
      layer.scheme = scheme;
      candidate.bytes.push_back(int64_t(names.size()) * menu.countBytes(layer));
    }
    for (size_t member : llvm::seq(names.size()))
      layerTensors.insert(getTensorName(
          names[member],
          findCodec(param.getCodec().value_or(""))->parts.front()));
    stock.joined[menu.isForVllm ? getJoinedName(names[0]) : names.str()]
        .push_back(std::move(candidate));
  }
  for (const std::string &twin : whole.rounding->twins)
    twins.insert(getTensorName(twin, "weight"));
  for (const auto &[name, tensor] : checkpoint->tensors) {
    if (twins.contains(name))
      continue;
    stock.weights += llvm::product_of(tensor.shape);
    if (!layerTensors.contains(name))
      stock.fixedBytes +=
          tensor.bytes + countHeaderBytes(name, tensor.shape.size());
  }
  return stock;
}

/// The squared error of rounding some of the layer's rows to nearest. The
/// search does better at few bits by clipping, but such errors hurt a model
/// more.
static Expected<double> sampleError(const Calibration &calibration,
                                    const Layer &layer, const Scheme &scheme) {
  constexpr int64_t kPlaces = 4, kRowsAtPlace = 8;
  double error = 0;
  for (int64_t place = 0; place < kPlaces && !scheme.isDense(); ++place) {
    std::string name = layer.names[place * layer.names.size() / kPlaces];
    int64_t first = place * layer.n / kPlaces,
            count = std::min(kRowsAtPlace, layer.n - first);
    QFUSE_ASSIGN(Rows exact, calibration.model->read(name, first, count));
    QFUSE_ASSIGN(Rows rows, calibration.model->round(name, first, count,
                                                     *calibration.codec, scheme,
                                                     RoundingMethod::Nearest));
    for (auto [x, y] :
         llvm::zip(dequantizeRows(scheme, layer.layout.k, rows), exact.values))
      error += double(x - y) * (x - y);
  }
  return error;
}

/// Each layer is measured in one scheme. A small divergence is proportional to
/// the squared error of the weights, which so gives those of the others.
static Error measureStock(Stock &stock, Compilation &compilation) {
  QFUSE_ASSIGN(std::unique_ptr<Calibration> calibration,
               Calibration::open(compilation));
  SmallVector<std::pair<Candidate *, const Layer *>> measured;
  Schemes trials;
  for (std::vector<Candidate> &candidates :
       llvm::make_second_range(stock.joined)) {
    for (Candidate &candidate : candidates) {
      const Layer *layer =
          calibration->model->members.lookup(candidate.names[0]).layer;
      if (!layer || candidate.getTrial().isDense())
        continue;
      measured.emplace_back(&candidate, layer);
      for (size_t member : llvm::seq(layer->names.size()))
        trials[layer->names[member]] = candidate.getTrial();
    }
  }
  QFUSE_ASSIGN(auto divergences, calibration->measure(trials));
  for (auto [candidate, layer] : measured) {
    if (!divergences.contains(layer))
      continue;
    QFUSE_ASSIGN(double trialError,
                 sampleError(*calibration, *layer, candidate->getTrial()));
    for (const Scheme &scheme : candidate->schemes) {
      QFUSE_ASSIGN(double error, sampleError(*calibration, *layer, scheme));
      // A layer that this text finds idle may serve other text, so bytes that
      // are left over go to it. One that the trial holds exactly shows no rate.
      constexpr double kLeastDivergence = 1e-7;
      candidate->divergences.push_back(
          trialError == 0 ? error
                          : std::max(divergences[layer], kLeastDivergence) *
                                error / trialError);
    }
  }
  return Error::success();
}

/// The schemes that all of the candidates can take.
static mlir::ArrayAttr
listOptions(mlir::Builder &b, ArrayRef<Candidate> candidates, bool isMeasured) {
  SmallVector<mlir::Attribute> options;
  for (const Scheme &scheme : candidates.front().schemes) {
    size_t count = 0;
    int64_t bytes = 0;
    double divergence = 0;
    for (const Candidate &candidate : candidates) {
      for (auto [index, own] : llvm::enumerate(candidate.schemes)) {
        if (own.bits != scheme.bits || own.group != scheme.group)
          continue;
        ++count;
        bytes += candidate.bytes[index];
        divergence +=
            candidate.divergences.empty() ? 0 : candidate.divergences[index];
      }
    }
    if (count == candidates.size())
      options.push_back(b.getAttr<OptionAttr>(
          scheme.bits, scheme.isDense() ? 0 : scheme.group, bytes,
          isMeasured ? b.getF32FloatAttr(float(divergence)) : nullptr));
  }
  return b.getArrayAttr(options);
}

/// Returns its bytes.
static int64_t addBudget(mlir::ModuleOp module, Budget budget,
                         const Stock &stock,
                         function_ref<bool(const Candidate &)> isMeasured) {
  auto b = mlir::ImplicitLocOpBuilder::atBlockBegin(module.getLoc(),
                                                    module.getBody());
  double bytes = budget.isPerWeight ? budget.amount * double(stock.weights) / 8
                                    : budget.amount;
  bytes = std::min(bytes, 0x1p60);
  BudgetOp::create(b, uint64_t(bytes), stock.fixedBytes, stock.weights);
  for (ArrayRef<Candidate> candidates : llvm::make_second_range(stock.joined)) {
    auto names = llvm::map_to_vector(
        candidates, [&](const Candidate &candidate) -> mlir::Attribute {
          return b.getStringAttr(candidate.names.str());
        });
    SensitivityOp::create(
        b, b.getArrayAttr(names),
        listOptions(b, candidates, llvm::any_of(candidates, isMeasured)));
  }
  return int64_t(bytes);
}

static Error spend(Compilation &compilation, Budget budget) {
  QFUSE_ASSIGN(const Menu *menu, Menu::find(compilation.options.format));
  ImportOptions options = compilation.options;
  options.layersOnly = options.parametersOnly = true;
  options.only.clear();
  options.outputs.clear();
  options.predictionHead = 0;
  Log quiet(llvm::nulls());
  QFUSE_ASSIGN(std::unique_ptr<Compilation> whole,
               Compilation::open(options, quiet));
  QFUSE_ASSIGN(Stock stock, takeStock(*whole, *menu));

  // Measuring takes minutes, so a rehearsal first refuses a budget that is too
  // small, or an override that the format cannot follow.
  QFUSE_ASSIGN(std::unique_ptr<FloatModel> model, FloatModel::open(options));
  addBudget(*whole->module, budget, stock, [&](const Candidate &candidate) {
    return model->members.contains(candidate.names[0]);
  });
  QFUSE_TRY(whole->runThrough(Stage::Resolve));

  QFUSE_TRY(measureStock(stock, compilation));
  int64_t bytes = addBudget(*compilation.module, budget, stock,
                            [](const Candidate &candidate) {
                              return !candidate.divergences.empty();
                            });
  if (compilation.rounding)
    compilation.rounding->budgetBytes = bytes;
  return Error::success();
}

Error qfuse::prepareRounding(Compilation &compilation) {
  const ImportOptions &options = compilation.options;
  std::optional<RoundingMethod> method = options.method;
  if (!method && (options.budget || !options.calibration.empty()))
    method = RoundingMethod::Feedback;
  if (!method)
    return Error::success();
  mlir::ModuleOp module = *compilation.module;
  if (!findRoundingCodec(module) &&
      llvm::none_of(module.getOps<ParamOp>(), [](ParamOp param) {
        return bool(param.getValue("floats"));
      }))
    return fail("{0}: there is nothing to round: that takes float weights, and "
                "--budget or --config",
                options.input);
  getDialect(module).getRoundingMethodAttrHelper().setAttr(
      module, mlir::StringAttr::get(module.getContext(),
                                    stringifyRoundingMethod(*method)));
  return options.budget ? spend(compilation, *options.budget)
                        : Error::success();
}
