//===- KernelTimer.cpp - Timing one layer's kernel ------------------------===//

#include "qfuse/Measure/KernelTimer.h"

#include "qfuse/Measure/Timing.h"

#include <random>

using namespace qfuse;

static constexpr double kSampleSeconds = 0.02;

Expected<KernelTimer> KernelTimer::build(mlir::ModuleOp module,
                                         const Target &target,
                                         const InstructionSet &isa,
                                         const Layer &layer, int64_t coldBytes,
                                         int32_t threads) {
  QFUSE_ASSIGN(
      ModelImage image,
      ModelImage::build(module, target, {repeatToFill(layer, coldBytes)}));
  QFUSE_TRY(image.fillRandomly());
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               LoadedModel::load(std::move(image)));
  QFUSE_TRY(model->openForTiming(isa.name, threads));
  return KernelTimer(std::move(model));
}

double KernelTimer::sample(int64_t rows) {
  const Layer &layer = model->image.directory.layers.front();
  std::mt19937 random;
  while (std::ssize(x) < rows * layer.layout.k)
    x.push_back(std::normal_distribution<float>()(random));
  y.resize(std::max(std::ssize(y), rows * layer.n));
  double total = 0, calls = 0;
  for (; total < kSampleSeconds; ++calls) {
    std::string name = layer.names[turn++ % layer.names.size()];
    total += secondsOf(
        [&] { cantFail(model->linear(name, x.data(), rows, y.data())); });
  }
  return total / calls;
}

Expected<const InstructionSet *> qfuse::findHostVariant(mlir::ModuleOp module,
                                                        const Target &target) {
  QFUSE_ASSIGN(const Platform *platform, Platform::of(module, target));
  const InstructionSet *isa =
      llvm::find_if(target.variants, std::mem_fn(&InstructionSet::runsOnHost));
  if (isa == target.variants.end() || !platform->isHost())
    return fail(
        "this machine cannot run {0} on {1}, and emulated times would "
        "mean nothing\n"
        "note: 'qfuse bench -o DIR' writes a benchmark for one that can",
        target.name(), platform->triple);
  return isa;
}
