//===- Bench.cpp - qfuse bench --------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/KernelTimer.h"
#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Transforms/Forward.h"
#include "llvm/Support/Threading.h"
#include "llvm/TargetParser/Host.h"

#include <unistd.h>

using namespace qfuse;

static constexpr int kRounds = 5;

namespace {

struct Result {
  std::string kernel, layer;
  int64_t n, k, rows;
  /// Medians; the rates are per second.
  double seconds, bytes, operations, readLimit, peakLimit;

  bool isMemoryBound() const {
    return bytes / readLimit > operations / peakLimit;
  }
  double share() const {
    return std::max(bytes / readLimit, operations / peakLimit);
  }
};

} // namespace

/// Alternates the kernel with the probes, since a shared machine's speed
/// drifts.
static Expected<std::vector<Result>> timeKernel(Compilation &compilation,
                                                const Layer &sample,
                                                const InstructionSet &isa,
                                                const Probes &probes,
                                                const BenchOptions &options) {
  QFUSE_ASSIGN(KernelOp kernel, sample.getKernel());
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  QFUSE_ASSIGN(KernelTimer timer,
               KernelTimer::build(*compilation.module, target, isa, sample,
                                  kBenchColdBytes, options.threads));
  std::vector<std::vector<double>> seconds(options.rows.size());
  std::vector<double> reads, peaks;
  for (int round = 0; round < kRounds; ++round) {
    reads.push_back(probes.read(timer.data(), options.threads));
    peaks.push_back(probes.peak(kernel.getActivations(), options.threads));
    for (auto [rows, samples] : llvm::zip(options.rows, seconds))
      samples.push_back(timer.sample(rows));
  }

  int64_t n = sample.n, k = sample.layout.k;
  std::vector<Result> results;
  for (auto [rows, samples] : llvm::zip(options.rows, seconds)) {
    double time = medianOf(samples);
    results.push_back({kernel.getSymName().str(), sample.names[0], n, k, rows,
                       time, double(sample.scheme().bytes(n, k)) / time,
                       2 * double(rows * n * k) / time, medianOf(reads),
                       medianOf(peaks)});
  }
  return results;
}

static void printResults(ArrayRef<Result> results, Json root,
                         raw_ostream &out) {
  for (const Result &result : results)
    root["results"].push_back(
        {{"kernel", result.kernel},
         {"layer", result.layer},
         {"n", result.n},
         {"k", result.k},
         {"rows", result.rows},
         {"seconds", result.seconds},
         {"gb_per_s", result.bytes / 1e9},
         {"gop_per_s", result.operations / 1e9},
         {"read_limit_gb_per_s", result.readLimit / 1e9},
         {"peak_limit_gop_per_s", result.peakLimit / 1e9},
         {"bound", result.isMemoryBound() ? "read" : "peak"},
         {"share_of_limit", result.share()}});
  printJson(root, out);
}

static void printTable(ArrayRef<Result> results, raw_ostream &out) {
  TextTable table({"kernel", ">N x K", ">rows", ">time (us)", ">GB/s", ">GOP/s",
                   ">share", "of limit"});
  for (const Result &result : results)
    table.add(
        {result.kernel, formatv("{0} x {1}", result.n, result.k),
         withCommas(result.rows), formatv("{0:F1}", result.seconds * 1e6),
         formatv("{0:F1}", result.bytes / 1e9),
         formatv("{0:F0}", result.operations / 1e9),
         formatv("{0:P0}", result.share()),
         result.isMemoryBound()
             ? formatv("{0:F1} GB/s read", result.readLimit / 1e9).str()
             : formatv("{0:F0} GOP/s peak", result.peakLimit / 1e9).str()});
  table.print(out);
}

static Expected<std::unique_ptr<LoadedModel>>
loadRandomModel(Compilation &compilation) {
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  QFUSE_ASSIGN(ModelImage image, ModelImage::build(*compilation.module, target,
                                                   compilation.getLayers(),
                                                   compilation.getArrays()));
  QFUSE_TRY(image.fillRandomly());
  for (const Array &array : image.directory.arrays) {
    QFUSE_ASSIGN(std::vector<float> values, makeRandomArrays(0)(array));
    encodeFloats(FloatKind::F32, values, &image.data()[array.offset]);
  }
  return LoadedModel::load(std::move(image));
}

/// Has "model" and "tower", as far as there are such and there is room for
/// them.
static Expected<Json> timeForward(Compilation &compilation,
                                  const InstructionSet &isa,
                                  const Probes &probes,
                                  const BenchOptions &options,
                                  const Work &token, const Work &image) {
  Json results;
  EntryOp text = EntryOp::find<LanguageAttr>(*compilation.module),
          tower = EntryOp::find<TowerAttr>(*compilation.module);
  // An encoder has no prefill and no decoding.
  if (text ? text.isEncoder() : !tower)
    return results;
  auto size = int64_t(
      WeightsDirectory::place(compilation.getLayers()).header.fileBytes);
  if (size > sysconf(_SC_PHYS_PAGES) / 4 * 3 * sysconf(_SC_PAGESIZE)) {
    compilation.log.warning(
        "the whole model takes " + humanBytes(size) +
        ", too much for this machine; timing just its kernels");
    return results;
  }
  compilation.log.note("timing the whole model, which --layers-only skips");
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               loadRandomModel(compilation));
  QFUSE_TRY(model->openForTiming(isa.name, options.threads));
  if (text) {
    QFUSE_ASSIGN(results["model"],
                 benchModel(*model, text, token, probes, options));
  }
  if (tower) {
    QFUSE_ASSIGN(results["tower"],
                 benchTower(*model, tower.getTower(), image, probes, options));
  }
  return results;
}

Error qfuse::bench(Compilation &compilation, const CodeOptions &code,
                   const BenchOptions &options, raw_ostream &out,
                   OutputFiles &files) {
  QFUSE_TRY(compilation.runThrough(Stage::Legalize, code));
  EntryOp tower = EntryOp::find<TowerAttr>(*compilation.module);
  Work token = Work::ofToken(*compilation.module);
  Work image =
      Work::ofImage(*compilation.module,
                    tower ? chooseImageSide(tower.getTower(), options) : 0);
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  if (target.gpu && options.folder.empty())
    return fail("a GPU is timed by a script\nnote: -o DIR writes it");
  if (target.gpu)
    return writeBenchBundle(compilation, code, options, token.weightBytes,
                            files);
  if (options.sweeps)
    return fail("--sweep is for a GPU's --target");
  QFUSE_TRY(compilation.runThrough(Stage::ToLlvm, code));
  QFUSE_ASSIGN(const Platform *platform,
               Platform::of(*compilation.module, target));
  if (platform->isWasm())
    return fail(
        "WebAssembly runs only in a browser, so it cannot be timed here");
  if (code.emulate)
    return fail("emulated times would mean nothing; --emulate is only for "
                "trying a GPU's benchmark");
  if (!options.folder.empty())
    return writeBenchProgram(compilation, target, *platform, options, files);
  QFUSE_ASSIGN(const InstructionSet *isa,
               findHostVariant(*compilation.module, target));
  if (unsigned cpus = llvm::hardware_concurrency().compute_thread_count();
      unsigned(options.threads) > cpus)
    compilation.log.warning(
        formatv("a model starts only {0}, one for each CPU of this process",
                counted(cpus, "thread")));
  QFUSE_ASSIGN(Probes probes,
               Probes::compile(*platform, *isa, compilation.log));
  compilation.log.note(
      "timing random weights, read from memory and not from a cache");

  QFUSE_ASSIGN(Json root,
               timeForward(compilation, *isa, probes, options, token, image));
  dropForward(*compilation.module);
  std::vector<Layer> layers = chooseLayersToTime(compilation.getLayers());
  std::vector<Result> results;
  {
    Progress progress("timing", std::ssize(layers));
    for (const Layer &layer : layers) {
      QFUSE_ASSIGN(std::vector<Result> more,
                   timeKernel(compilation, layer, *isa, probes, options));
      llvm::append_range(results, more);
      progress.advance();
    }
  }

  StringRef cpu = llvm::sys::getHostCPUName();
  if (options.json)
    printResults(results,
                 {{"target", isa->name.str()},
                  {"cpu", cpu.str()},
                  {"threads", options.threads},
                  {"model", root["model"]},
                  {"tower", root["tower"]}},
                 out);
  else
    printTable(results, out << isa->name << " on " << cpu << ", "
                            << counted(options.threads, "thread") << "\n\n");
  if (!options.json && !root["model"].is_null())
    printModelBench(root["model"], out << "\n");
  if (!options.json && !root["tower"].is_null())
    printTowerBench(root["tower"], out << "\n");
  return Error::success();
}
