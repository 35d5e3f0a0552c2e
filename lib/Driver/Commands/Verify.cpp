//===- Verify.cpp - qfuse verify ------------------------------------------===//

#include "qfuse/Driver/Commands.h"

#include "qfuse/Driver/LoadedModel.h"
#include "qfuse/Support/Text.h"

#include <random>

using namespace qfuse;

/// They fill, and fall short of, the tiles of every loop nest.
static constexpr int64_t kRowCounts[] = {1, 2, 3, 4, 5, 8, 9, 19};
static constexpr int64_t kChannels = 192, kMinOutputs = 1024;
static constexpr double kInt8Limit = 1e-2, kF32Limit = 1e-5;

namespace {

/// A layer in float64, and inputs to try on it.
struct Reference {
  /// The relative L2 error of `model` over enough calls of this many rows.
  Expected<double> measure(LoadedModel &model, int64_t rows) const;

  std::string name;
  int64_t n, k;
  std::vector<double> weights, bias;
  bool isExtreme;
};

} // namespace

/// Gaussian, or as large as int8 allows throughout and so exact in it: all
/// positive, all negative, or with signs that change every two.
static std::vector<float> makeInput(int64_t rows, int64_t k, bool isExtreme,
                                    int64_t call) {
  std::vector<float> x(rows * k);
  std::mt19937 random(call);
  std::normal_distribution<float> gaussian;
  for (int64_t index = 0; index < rows * k; ++index) {
    int64_t pattern = (index / k + call) % 3;
    bool isNegative = pattern == 1 || (pattern == 2 && index % k % 4 >= 2);
    x[index] = !isExtreme ? gaussian(random) : isNegative ? -127 : 127;
  }
  return x;
}

Expected<double> Reference::measure(LoadedModel &model, int64_t rows) const {
  double missed = 0, total = 0;
  for (int64_t call = 0; call * rows * n < kMinOutputs; ++call) {
    std::vector<float> x = makeInput(rows, k, isExtreme, call),
                       y(rows * n, NAN);
    QFUSE_TRY(model.linear(name, x.data(), rows, y.data()));
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t channel = 0; channel < n; ++channel) {
        const double *weight = &weights[channel * k];
        double exact =
            std::inner_product(weight, weight + k, &x[row * k], bias[channel]);
        missed += std::pow(y[row * n + channel] - exact, 2);
        total += exact * exact;
      }
    }
  }
  return missed == 0          ? 0
         : std::isnan(missed) ? INFINITY
                              : std::sqrt(missed / total);
}

/// Rows of the largest code and of the smallest, in turn, at a scale of 1.
static Expected<Rows> makeExtremeRows(const Layer &layer, size_t, int64_t first,
                                      int64_t count) {
  const Scheme &scheme = layer.scheme();
  int64_t k = layer.layout.k, tiles = count * scheme.groupCount(k);
  Rows rows{.count = count,
            .scales = std::vector<float>(tiles, 1),
            .offsets = std::vector<float>(
                tiles, scheme.offset == OffsetKind::Zero ? 1 : -1),
            .bias = std::vector<float>(count)};
  for (int64_t row = first; row < first + count; ++row)
    rows.codes.insert(rows.codes.end(), k,
                      row % 2 ? (1 << scheme.bits) - 1 : 0);
  return rows;
}

static Expected<double> measureLayer(LoadedModel &model, const Layer &layer,
                                     const RowSource &source, bool isExtreme) {
  QFUSE_TRY(model.fill(layer, source));
  QFUSE_ASSIGN(Rows rows, source(layer, 0, 0, layer.n));
  int64_t k = layer.layout.k;
  Reference reference{layer.names[0],
                      layer.n,
                      k,
                      std::vector<double>(layer.n * k),
                      std::vector<double>(layer.n),
                      isExtreme};
  for (int64_t row = 0; row < layer.n; ++row)
    dequantizeRow(layer.scheme(), rows, row,
                  MutableArrayRef(reference.weights).slice(row * k, k));
  llvm::copy(rows.bias, reference.bias.begin());

  double worst = 0;
  for (int64_t count : kRowCounts) {
    QFUSE_ASSIGN(double error, reference.measure(model, count));
    worst = std::max(worst, error);
  }
  return worst;
}

/// Marks the variants that this CPU lacks for emulation, and says so.
static Expected<Target> prepareTarget(Compilation &compilation,
                                      const CodeOptions &code) {
  QFUSE_TRY(compilation.runThrough(Stage::Schedule, code));
  mlir::ModuleOp module = *compilation.module;
  std::optional<Target> target = Target::of(module);
  if (!target)
    return fail("{0}: the IR names no target", compilation.options.input);
  if (compilation.getStage() >= Stage::Generate) // Too late to emulate.
    return *target;
  SmallVector<StringRef> emulated;
  for (const InstructionSet &isa : target->variants) {
    if ((isa.runsOnHost() && !code.emulate) ||
        &isa == &target->family->instructionSets.back())
      continue;
    emulated.push_back(isa.name);
    compilation.log.note("emulating " + isa.name +
                         " through its instructions' portable definitions");
  }

  getDialect(module).getEmulatedAttrHelper().setAttr(
      module, mlir::Builder(module).getStrArrayAttr(emulated));
  return *target;
}

Error qfuse::verify(Compilation &compilation, const CodeOptions &code,
                    raw_ostream &out) {
  QFUSE_ASSIGN(Target target, prepareTarget(compilation, code));
  QFUSE_TRY(compilation.runThrough(Stage::ToLlvm));
  QFUSE_ASSIGN(RowSource source, chooseWeights(compilation, std::nullopt));
  if (!source) {
    compilation.log.note("there are no tensors, so the weights are random");
    source = makeRandomRows(0);
  }
  std::vector<Layer> samples = chooseOnePerKernel(compilation.getLayers());
  for (Layer &layer : samples)
    layer = layer.sample(kChannels);

  std::optional<Progress> progress(std::in_place, "verifying",
                                   samples.size() * target.variants.size());
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               LoadedModel::load(*compilation.module, samples));
  Table table(
      {"kernel", "target", "layer", ">N", ">error", ">limit", ">extremes", ""});
  int64_t misses = 0;
  double worst = 0;
  for (const InstructionSet &isa : target.variants) {
    QFUSE_TRY(model->open(isa.name, /*threads=*/2));
    for (const Layer &layer : model->layers()) {
      QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
      double limit =
          kernel.getActivations() == Activations::Int8 ? kInt8Limit : kF32Limit;
      QFUSE_ASSIGN(double error, measureLayer(*model, layer, source, false));
      double extreme = 0;
      if (!layer.scheme().isDense()) {
        QFUSE_ASSIGN(extreme,
                     measureLayer(*model, layer, makeExtremeRows, true));
      }
      bool passes = error <= limit && extreme <= kF32Limit;
      misses += passes ? 0 : 1;
      worst = std::max({worst, error, extreme});
      table.add(
          {kernel.getSymName().str(), isa.name.str(), layer.names[0],
           withCommas(layer.n), formatv("{0:e1}", error),
           formatv("{0:e0}", limit),
           layer.scheme().isDense() ? "" : formatv("{0:e1}", extreme).str(),
           passes ? "ok" : "FAILED"});
      progress->advance();
    }
  }
  progress.reset();
  table.print(out);
  out << formatv("\nworst relative error {0:e1} over {1}\n", worst,
                 counted(std::ssize(samples), "kernel"));
  if (misses > 0)
    return fail("{0}: {1} missed the limit", compilation.options.input,
                counted(misses, "kernel"));
  return Error::success();
}
