//===- Timing.cpp - Timing kernels against the machine's limits -----------===//

#include "qfuse/Measure/Timing.h"

#include "qfuse/Driver/Compilation.h"

#include <chrono>
#include <thread>

using namespace qfuse;

double qfuse::secondsOf(function_ref<void()> work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

double qfuse::medianOf(std::vector<double> samples) {
  llvm::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::vector<Layer> qfuse::chooseLayersToTime(ArrayRef<Layer> layers) {
  constexpr int64_t kMaxWeights = 16 << 20;
  std::vector<Layer> samples = chooseOnePerKernel(layers);
  for (Layer &layer : samples)
    layer = layer.sample(ceilDiv(kMaxWeights, layer.layout.k));
  return samples;
}

Layer qfuse::repeatToFill(Layer layer, int64_t bytes) {
  constexpr int64_t kMaxCopies = 1 << 16;
  layer.names = {"copy.", {}, ""};
  llvm::append_range(
      layer.names.numbers,
      llvm::seq(std::min(ceilDiv(bytes, layer.packedBytes()), kMaxCopies)));
  return layer;
}

Expected<ProbeObject> ProbeObject::compile(ArrayRef<InstructionSet> variants,
                                           const Platform &platform, Log &log) {
  Compilation compilation(log);
  mlir::Builder builder(&compilation.context);
  compilation.module = mlir::ModuleOp::create(builder.getUnknownLoc());
  mlir::ModuleOp module = *compilation.module;
  getDialect(module).getStageAttrHelper().setAttr(
      module, builder.getStringAttr(nameOf(Stage::Schedule)));
  ProbeObject result;
  for (const InstructionSet &isa : variants) {
    result.functions.emplace_back();
    for (Probe probe :
         {Probe::Read, Probe::Int8Peak, Probe::F32Peak, Probe::BF16Peak})
      result.functions.back().push_back(buildProbe(module, isa, probe));
  }
  QFUSE_TRY(compilation.runThrough(Stage::ToLlvm));
  QFUSE_ASSIGN(result.object, emitFunctions(module, platform));
  return result;
}

Expected<Probes> Probes::compile(const Platform &platform,
                                 const InstructionSet &isa, Log &log) {
  QFUSE_ASSIGN(ProbeObject probes, ProbeObject::compile(isa, platform, log));
  QFUSE_ASSIGN(LoadedLibrary library,
               LoadedLibrary::load(probes.object, platform));
  return Probes(library, std::move(probes.functions.front()));
}

double Probes::run(Probe probe, MutableArrayRef<uint8_t> data, int64_t units,
                   int32_t threads) const {
  using Buffer = runtime::MemRef<uint8_t, 1>;
  const ProbeFunction &function = functions[unsigned(probe)];
  auto *call = library.get<void (*)(Buffer *, int64_t)>(function.symbol);
  int64_t share =
      std::ssize(data) / threads / kCacheLineBytes * kCacheLineBytes;
  auto work = [&](int32_t index) {
    uint8_t *start = data.data() + index * share;
    // The probe keeps its result there, and the data may be weights.
    std::vector<uint8_t> saved(start, start + kProbeStateBytes);
    Buffer buffer = {start, start, 0, {share}, {1}};
    call(&buffer, units);
    llvm::copy(saved, start);
  };
  double seconds = secondsOf([&] {
    std::vector<std::jthread> others;
    for (int32_t index = 1; index < threads; ++index)
      others.emplace_back(work, index);
    work(0);
  });
  return double(threads * units * function.amountPerUnit) / seconds;
}

double Probes::read(MutableArrayRef<uint8_t> data, int32_t threads) const {
  threads =
      int32_t(std::min<int64_t>(threads, std::ssize(data) / kProbeStateBytes));
  int64_t unit = functions[unsigned(Probe::Read)].amountPerUnit;
  return run(Probe::Read, data, std::ssize(data) / threads / unit, threads);
}

double Probes::peak(Activations activations, int32_t threads) const {
  constexpr int64_t kUnits = 1'000'000;
  // As floats these are 0.74, so the sums converge; as bytes they are not zero,
  // which would draw less power and might clock higher.
  std::vector<uint8_t> state(threads * kProbeStateBytes, 0x3f);
  return run(getPeakProbe(activations), state, kUnits, threads);
}
