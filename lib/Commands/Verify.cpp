//===- Verify.cpp - qfuse verify ------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/Gpu.h"
#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Measure/Trial.h"
#include "qfuse/Support/Text.h"

using namespace qfuse;

/// They fill, and fall short of, the tiles of a CPU's every loop nest.
static constexpr int64_t kRowCounts[] = {1, 2, 3, 4, 5, 8, 9, 19, 41, 67};
/// What N is cut to: more than one thread's panel, or one workgroup's channels.
static constexpr int64_t kChannels = 192, kGpuChannels = 320,
                         kNarrowGpuChannels = 128;

/// Returns each variant's error.
static Expected<std::vector<double>>
measureLayer(Runner &runner, ArrayRef<RunVariant> variants, const Layer &layer,
             const RowSource &source, bool isExtreme) {
  QFUSE_TRY(runner.image.fill(layer, source));
  runner.image.seal();
  QFUSE_ASSIGN(Rows rows, source(layer, 0, 0, layer.n));
  std::vector<int64_t> rowCounts = ArrayRef(kRowCounts);
  if (layer.layout.fragments) {
    QFUSE_ASSIGN(rowCounts, chooseRowsForLaunches(layer));
  }
  Trial trial(layer, rows, rowCounts, isExtreme);
  std::vector<double> errors;
  for (const RunVariant &variant : variants) {
    QFUSE_TRY(runner.run(variant, layer, trial.clearCalls()));
    errors.push_back(trial.measure());
  }
  return errors;
}

/// Marks for emulation the variants that nothing here can run, and says how
/// each will run.
static std::vector<RunVariant>
prepareVariants(Compilation &compilation, const Target &target, bool usesQemu) {
  mlir::ModuleOp module = *compilation.module;
  std::vector<RunVariant> variants;
  SmallVector<StringRef> emulated;
  for (const InstructionSet &isa : target.variants) {
    CodeTarget variant = CodeTarget::of(module, *target.family, isa);
    bool runs = usesQemu ? !isa.qemuCpu.empty() : isa.runsOnHost();
    if (!runs && compilation.getStage() < Stage::Generate) // Else too late.
      variant.machine = &target.family->instructionSets.back();
    if (variant.isEmulated()) {
      emulated.push_back(isa.name);
      compilation.log.note("emulating " + isa.name +
                           " through its instructions' portable definitions");
    }
    if (usesQemu)
      compilation.log.note("running " + isa.name + " under qemu, as " +
                           variant.machine->qemuCpu);
    variants.push_back({isa.name, variant.machine->qemuCpu});
  }
  setEmulated(module, emulated);
  return variants;
}

/// Prints the table, and returns how many of its rows miss their limit.
static Expected<int64_t> verifyLayers(Runner &runner,
                                      ArrayRef<RunVariant> variants,
                                      const RowSource &source,
                                      raw_ostream &out) {
  ArrayRef<Layer> layers = runner.image.directory.layers;
  std::vector<std::vector<std::string>> rows(variants.size() * layers.size());
  int64_t misses = 0;
  double worst = 0;
  std::optional<Progress> progress(std::in_place, "verifying", layers.size());
  for (auto [position, layer] : llvm::enumerate(layers)) {
    QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
    // Only sums of integers can overflow.
    bool hasExtremes =
        layer.scheme().fitsInt8() && layer.scheme().sides.rotation == 0;
    double limit = getErrorLimit(kernel.getActivations());
    QFUSE_ASSIGN(std::vector<double> errors,
                 measureLayer(runner, variants, layer, source, false));
    std::vector<double> extremes(variants.size());
    if (hasExtremes) {
      QFUSE_ASSIGN(extremes, measureLayer(runner, variants, layer,
                                          makeExtremeRows, true));
    }
    for (auto [index, error, extreme] : llvm::enumerate(errors, extremes)) {
      bool passes =
          error <= limit && extreme <= getErrorLimit(Activations::F32);
      misses += passes ? 0 : 1;
      worst = std::max({worst, error, extreme});
      rows[index * layers.size() + position] = {
          kernel.getSymName().str(),
          variants[index].name.str(),
          layer.names[0],
          withCommas(layer.n),
          formatv("{0:e1}", error),
          formatv("{0:e0}", limit),
          hasExtremes ? formatv("{0:e1}", extreme).str() : "",
          passes ? "ok" : "FAILED"};
    }
    progress->advance();
  }
  progress.reset();

  TextTable table(
      {"kernel", "target", "layer", ">N", ">error", ">limit", ">extremes", ""});
  for (std::vector<std::string> &row : rows)
    table.add(std::move(row));
  table.print(out);
  out << formatv("\nworst relative error {0:e1} over {1}\n", worst,
                 counted(std::ssize(layers), "kernel"));
  return misses;
}

/// Kernels run on a sample, but whatever `compile` would refuse must fail.
static Error readEverything(Compilation &compilation, const RowSource &source) {
  std::vector<Layer> layers = compilation.getLayers();
  Progress progress("reading weights", std::ssize(layers));
  for (const Layer &layer : layers) {
    for (size_t member = 0; member < layer.names.size(); ++member)
      QFUSE_TRY(forEachBatch(source, layer, member,
                             [](const Rows &) { return Error::success(); }));
    progress.advance();
  }
  // Without a forward pass, the norms are just vectors that no layer uses.
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (checkpoint)
    for (const Tensor *tensor : findOtherTensors(*checkpoint, layers))
      if (tensor->floatKind() && tensor->shape.size() == 1)
        QFUSE_TRY(readFiniteFloats(*tensor).takeError());
  return Error::success();
}

Error qfuse::verifyWeights(StringRef path, raw_ostream &out) {
  QFUSE_ASSIGN(WeightsFile file, WeightsFile::open(path));
  QFUSE_TRY(file.check());
  out << formatv(
      "{0}: {1} and {2} match their checksums\n", printable(path),
      counted(int64_t(file.directory.header.checksumCount) - 1, "layer"),
      counted(std::ssize(file.directory.arrays), "array"));
  return Error::success();
}

Error qfuse::verify(Compilation &compilation, const CodeOptions &code,
                    const VerifyOptions &options, raw_ostream &out) {
  QFUSE_ASSIGN(const Checkpoint *checkpoint, compilation.getCheckpoint());
  if (checkpoint && !compilation.rounding && !compilation.digests.empty())
    QFUSE_TRY(
        verifyDigests(compilation.digests, *checkpoint, compilation.log, out));
  QFUSE_TRY(compilation.runThrough(Stage::Schedule, code));
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  QFUSE_ASSIGN(const Platform *platform,
               Platform::of(*compilation.module, target));
  if (platform->isWasm())
    return fail("WebAssembly runs only in a browser, so it cannot be verified "
                "here\nnote: "
                "--target x86-64-baseline has the same weights and loops");
  if (platform != &Platform::getUsual(*target.family))
    compilation.log.note("verifying these kernels on Linux, not on " +
                         platform->triple);
  bool usesQemu = options.qemu || !target.family->isHost();
  std::vector<RunVariant> variants;
  FoundGpu gpu;
  if (options.device && !target.gpu)
    return fail("--device is for a GPU's --target");
  if (target.gpu && usesQemu)
    return fail("--qemu is for a CPU's code; --emulate simulates a GPU's");
  if (target.gpu) {
    QFUSE_ASSIGN(gpu, prepareGpu(compilation, options.device));
    for (const std::string &name : gpu.variants)
      variants.push_back({name});
  } else {
    variants = prepareVariants(compilation, target, usesQemu);
  }
  QFUSE_TRY(compilation.runThrough(Stage::ToLlvm));

  QFUSE_ASSIGN(RowSource source, chooseWeights(compilation, std::nullopt));
  if (source) {
    QFUSE_TRY(readEverything(compilation, source));
  } else {
    compilation.log.note("there are no tensors, so the weights are random");
    source = makeRandomRows(0);
  }
  std::vector<Layer> samples = chooseOnePerKernel(compilation.getLayers());
  for (Layer &layer : samples)
    layer = layer.sample(!target.gpu                 ? kChannels
                         : layer.n < kNarrowChannels ? kNarrowGpuChannels
                                                     : kGpuChannels);

  std::optional<Progress> progress(std::in_place, "generating code", 1);
  QFUSE_ASSIGN(ModelImage image,
               ModelImage::build(*compilation.module, target, samples));
  std::unique_ptr<Runner> runner;
  if (usesQemu) {
    QFUSE_ASSIGN(runner, makeQemuRunner(std::move(image)));
  } else {
    QFUSE_ASSIGN(runner, LoadedModel::load(std::move(image)));
  }
  progress.reset();

  QFUSE_ASSIGN(int64_t misses, verifyLayers(*runner, variants, source, out));
  if (misses > 0)
    return fail("{0}: {1} missed the limit", compilation.options.input,
                counted(misses, "kernel"));
  return Error::success();
}
