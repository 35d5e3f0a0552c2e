//===- TuneGpu.cpp - qfuse tune, on a GPU ---------------------------------===//

#include "qfuse/Commands/Tune.h"

#include "qfuse/Driver/Tuning.h"
#include "qfuse/Measure/Gpu.h"
#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Measure/Sweep.h"
#include "qfuse/Measure/Trial.h"

#include <random>

using namespace qfuse;

namespace {
class KernelTuner {
public:
  KernelTuner(Sweep sweep, const Target &target, const FoundGpu &gpu, Log &log)
      : sweep(std::move(sweep)), target(target), gpu(gpu), log(log),
        seconds(this->sweep.ranges.size()) {}

  Error runRound(size_t round);
  Error choose(TuningReport &report);

  Sweep sweep;

private:
  Expected<bool> isRight(LoadedModel &model, const Layer &checked,
                         size_t range);

  const Target &target;
  const FoundGpu &gpu;
  Log &log;
  /// For each range.
  std::vector<Trial> trials;
  /// For each range and candidate; infinite for one whose values are wrong.
  std::vector<std::vector<double>> seconds;
};
} // namespace

Expected<bool> KernelTuner::isRight(LoadedModel &model, const Layer &checked,
                                    size_t range) {
  if (range == trials.size()) {
    QFUSE_ASSIGN(Rows rows, makeRandomRows(0)(checked, 0, 0, checked.n));
    trials.emplace_back(
        checked, rows,
        ArrayRef{sweep.ranges[range].fewest, sweep.ranges[range].most},
        /*isExtreme=*/false);
  }
  QFUSE_TRY(model.run(checked, trials[range].clearCalls()));
  return trials[range].measure() <=
         getErrorLimit(sweep.kernel.getActivations());
}

/// The time of one layer, when all take turns.
static Expected<double> timeCopies(LoadedModel &model, const Layer &copies,
                                   int64_t rows, int samples) {
  // This leaves real inputs on the device. Zeros would draw less power.
  std::vector<float> x(rows * copies.layout.k), y(rows * copies.n);
  std::mt19937 random;
  std::ranges::generate(
      x, [&] { return std::normal_distribution<float>()(random); });
  QFUSE_TRY(model.linear(copies.names[0], x.data(), rows, y.data()));
  QFUSE_TRY(model.warmUp(rows));
  std::vector<double> times;
  Error error = Error::success();
  while (!error && std::ssize(times) < samples)
    times.push_back(secondsOf([&] { error = model.warmUp(rows); }));
  QFUSE_TRY(std::move(error));
  return medianOf(times) / double(copies.names.size());
}

Error KernelTuner::runRound(size_t round) {
  SmallVector<WarpTile> choices = sweep.getChoices(round);
  QFUSE_ASSIGN(LoneLayer lone, sweep.lower(choices));
  QFUSE_ASSIGN(ModelImage image,
               ModelImage::build(*lone.module, target,
                                 {lone.layer.sample(kTunedChannels),
                                  repeatForGpu(lone.layer, gpu.isSoftware)}));
  QFUSE_TRY(image.fillRandomly());
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               LoadedModel::load(std::move(image)));
  QFUSE_TRY(model->openForTiming(gpu.variants.front(), /*threads=*/0));
  ArrayRef<Layer> layers = model->image.directory.layers;
  for (auto [index, range] : llvm::enumerate(sweep.ranges)) {
    if (round >= range.candidates.size())
      continue;
    QFUSE_ASSIGN(bool passes, isRight(*model, layers[0], index));
    double &time = seconds[index].emplace_back(INFINITY);
    if (passes) {
      QFUSE_ASSIGN(time, timeCopies(*model, layers[1], range.timed,
                                    gpu.isSoftware ? 1 : kTunedSamples));
    } else {
      log.warning(formatv(
          "'{0}' gives wrong values on {1} with {2}", sweep.kernel.getSymName(),
          gpu.name, spellTile(choices[index], sweep.kernel.getContext())));
    }
  }
  return Error::success();
}

Error KernelTuner::choose(TuningReport &report) {
  mlir::MLIRContext *context = sweep.kernel.getContext();
  SmallVector<WarpTile> winners;
  for (auto [range, times] : llvm::zip(sweep.ranges, seconds)) {
    auto best = llvm::min_element(times);
    if (std::isinf(*best))
      return fail("no tile of '{0}' gives the right values on {1}",
                  sweep.kernel.getSymName(), gpu.name);
    if (*best * kLeastGain > times.front())
      best = times.begin();
    winners.push_back(range.candidates[best - times.begin()]);
    report.addRow(sweep.kernel, range.timed, std::ssize(times), times.front(),
                  *best, spellTile(winners.back(), context));
  }
  report.addKernel(sweep.kernel, listTiles(sweep.complete(winners), context));
  return Error::success();
}

Error qfuse::tuneGpu(Compilation &compilation, const CodeOptions &code,
                     std::optional<int64_t> device, TuningReport &report) {
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  QFUSE_ASSIGN(FoundGpu gpu, prepareGpu(compilation, device));
  if (gpu.isSoftware && !target.gpu->isVulkan() && !code.emulate)
    return fail("there is no GPU to tune on");
  if (gpu.isSoftware)
    compilation.log.warning("a CPU stands in for the GPU, so these times say "
                            "nothing about a real one");

  std::vector<KernelTuner> tuners;
  int64_t rounds = 0;
  for (const Layer &layer : chooseLayersToTune(compilation.getLayers())) {
    QFUSE_ASSIGN(Sweep sweep, Sweep::create(compilation, layer, gpu.features));
    rounds += int64_t(sweep.countRounds());
    tuners.emplace_back(std::move(sweep), target, gpu, compilation.log);
  }
  report.name(target.name(), gpu.name);
  Progress progress("tuning", rounds);
  for (KernelTuner &tuner : tuners) {
    for (size_t round : llvm::seq(tuner.sweep.countRounds())) {
      QFUSE_TRY(tuner.runRound(round));
      progress.advance();
    }
    QFUSE_TRY(tuner.choose(report));
  }
  return Error::success();
}
