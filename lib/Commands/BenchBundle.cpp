//===- BenchBundle.cpp - qfuse bench -o, for a GPU ------------------------===//
//
// Writes Measure/Programs/bench_gpu.py, and a library for each thing that it
// times. Of each layer's weights it writes just a few strips, which the script
// repeats, so that a model of gigabytes travels in megabytes.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/ABI/Checksum.h"
#include "qfuse/Driver/Tuning.h"
#include "qfuse/Measure/Gpu.h"
#include "qfuse/Measure/Sweep.h"
#include "qfuse/Measure/Trial.h"
#include "qfuse/Simulator/Hooks.h"
#include "qfuse/Support/Authorship.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Transforms/Forward.h"
#include "qfuse/Weights/Packer.h"
#include "llvm/ADT/StringExtras.h"

#include <random>

using namespace qfuse;

/// After so many, strips and rows repeat. No tile's size is a multiple of them.
static constexpr int64_t kStrips = 3, kRows = 7;
/// Inputs are whole multiples of this, and exact in 16-bit floats.
static constexpr double kInputUnit = 1.0 / 64;

static Expected<Rows> makeFewRows(const Layer &layer) {
  Layer any = layer; // The values follow from the name.
  any.names = {"layer", {}, ""};
  return makeRandomRows(0)(any, 0, 0, kStrips * layer.layout.strip);
}

namespace {
class Bundle {
public:
  Bundle(const Target &target, const Platform &platform, StringRef folder,
         bool isSoftware, OutputFiles &files)
      : target(target), platform(platform), folder(folder),
        isSoftware(isSoftware), files(files) {}

  /// These write an object, and return its entry in the manifest.
  Expected<Json> addObject(mlir::ModuleOp module, std::vector<Layer> layers,
                           std::vector<Array> arrays = {});
  Expected<Json> addKernel(mlir::ModuleOp module, const Layer &layer);

  /// The bytes that the manifest points into.
  std::string data = ("# " + kGeneratedMark + "\n").str();

private:
  /// Returns their start and end in `data`, which has equal bytes just once.
  Json keep(StringRef bytes);

  const Target &target;
  const Platform &platform;
  StringRef folder;
  bool isSoftware;
  OutputFiles &files;
  llvm::StringMap<size_t> starts;
  int64_t objectCount = 0;
};
} // namespace

Json Bundle::keep(StringRef bytes) {
  auto [entry, isNew] = starts.try_emplace(bytes, data.size());
  if (isNew)
    data += bytes;
  return {entry->second, entry->second + bytes.size()};
}

Expected<Json> Bundle::addObject(mlir::ModuleOp module,
                                 std::vector<Layer> layers,
                                 std::vector<Array> arrays) {
  WeightsDirectory directory =
      WeightsDirectory::place(std::move(layers), std::move(arrays));
  QFUSE_ASSIGN(std::string object, emitModel(module, target, platform,
                                             directory, "model", Emit::Object));
  QFUSE_ASSIGN(std::string library,
               linkSharedLibrary(object, platform, /*name=*/""));
  std::string name = formatv("object{0}.so", objectCount++);
  QFUSE_TRY(files.write((folder + "/" + name).str(), library));

  Json pieces = Json::array();
  std::vector<uint64_t> checksums;
  for (const Layer &layer : directory.layers) {
    QFUSE_ASSIGN(Rows rows, makeFewRows(layer));
    std::vector<uint8_t> packed = Packer(layer.layout).pack(rows);
    int64_t prelude = layer.layout.preludeBytes();
    pieces.push_back(
        {{"once", keep(llvm::toStringRef(packed).take_front(prelude))},
         {"repeated", keep(llvm::toStringRef(packed).substr(prelude))},
         {"bytes", layer.packedBytes()},
         {"copies", layer.names.size()}});
    checksums.insert(checksums.end(), layer.names.size(),
                     sumRepeatedStrips(layer, packed));
  }
  Region last = directory.getRegions().back();
  std::vector<uint8_t> tail(last.bytes);
  for (const Array &array : directory.arrays) {
    QFUSE_ASSIGN(std::vector<float> values, makeRandomArrays(0)(array));
    encodeFloats(FloatKind::F32, values, &tail[array.offset - last.offset]);
  }
  checksums.push_back(runtime::sumPieces(tail.data(), last.bytes));
  return Json{{"library", name},
              {"preamble", keep(directory.getPreamble(std::move(checksums)))},
              {"layers", pieces},
              {"arrays", keep(llvm::toStringRef(tail))}};
}

Expected<Json> Bundle::addKernel(mlir::ModuleOp module, const Layer &layer) {
  QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
  QFUSE_ASSIGN(std::vector<int64_t> checkedRows, chooseRowsForLaunches(layer));
  QFUSE_ASSIGN(Json entry,
               addObject(module, {repeatForGpu(layer, isSoftware)}));
  const WeightLayout &layout = layer.layout;
  QFUSE_ASSIGN(Rows rows, makeFewRows(layer));
  std::string x(kRows * layout.k, 0);
  std::mt19937 random;
  std::ranges::generate(x, [&] { return char(random()); });
  auto inputs = llvm::map_to_vector(
      x, [](char units) { return float(int8_t(units) * kInputUnit); });
  std::vector<double> expected = multiplyExactly(layout, rows, inputs);
  entry.update(
      {{"kernel", kernel.getSymName().str()},
       {"limit", getErrorLimit(kernel.getActivations())},
       {"n", layer.n},
       {"k", layout.k},
       {"bits", layout.scheme.bits},
       {"group", layout.scheme.group},
       {"stored_bytes", layout.scheme.bytes(layer.n, layout.k)},
       {"checked_rows", checkedRows},
       {"inputs", keep(x)},
       {"expected", keep({reinterpret_cast<const char *>(expected.data()),
                          expected.size() * sizeof(double)})}});
  return entry;
}

/// Returns an entry for each round of each kernel's sweep.
static Expected<Json> addSweeps(Compilation &compilation, Bundle &bundle) {
  Json entries = Json::array();
  for (const Layer &layer : chooseLayersToTune(compilation.getLayers())) {
    QFUSE_ASSIGN(Sweep sweep, Sweep::create(compilation, layer,
                                            ~int64_t(runtime::kMatrices8)));
    for (size_t round : llvm::seq(sweep.countRounds())) {
      QFUSE_ASSIGN(LoneLayer lone, sweep.lower(sweep.getChoices(round)));
      QFUSE_ASSIGN(Json entry, bundle.addKernel(*lone.module, lone.layer));
      for (const RowRange &range : sweep.ranges)
        if (round < range.candidates.size())
          entry["tiles"].push_back({{"rows", range.timed},
                                    {"tile", spellTile(range.candidates[round],
                                                       &compilation.context)}});
      entries.push_back(std::move(entry));
    }
  }
  return entries;
}

Error qfuse::writeBenchBundle(Compilation &compilation, const CodeOptions &code,
                              const BenchOptions &options, double tokenBytes,
                              OutputFiles &files) {
  QFUSE_TRY(compilation.runThrough(Stage::Layout, code));
  mlir::ModuleOp module = *compilation.module;
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  QFUSE_ASSIGN(const Platform *platform, Platform::of(module, target));
  StringRef folder = options.folder;
  bool isSimulated = isEmulated(module, target.name());
  if (isSimulated)
    QFUSE_TRY(writeSimulator(files, folder));
  Bundle bundle(target, *platform, folder, isSimulated, files);
  Json manifest = {{kGeneratorKey, kGeneratorName},
                   {"target", target.name().str()},
                   {"simulator", isSimulated ? simulator::kLibraryName : ""},
                   {"rows", options.rows},
                   {"input_unit", kInputUnit}};
  if (options.sweeps) {
    QFUSE_ASSIGN(manifest["sweep"], addSweeps(compilation, bundle));
  }
  QFUSE_TRY(compilation.runThrough(Stage::ToLlvm, code));
  if (EntryOp text = EntryOp::find<LanguageAttr>(module);
      text && text.hasLogits()) {
    QFUSE_ASSIGN(manifest["model"],
                 bundle.addObject(module, compilation.getLayers(),
                                  compilation.getArrays()));
    manifest["model"].update(
        {{"vocabulary", text.getLanguage().getVocabulary()},
         {"token_bytes", tokenBytes},
         {"prompt", options.prompt},
         {"generated", options.generated},
         {"repetitions", options.repetitions},
         {"depths", options.depths},
         {"sequences", options.sequences}});
  }
  dropForward(module);
  std::vector<Layer> layers = chooseLayersForGpu(compilation.getLayers());
  {
    Progress progress("generating code", std::ssize(layers));
    for (const Layer &layer : layers) {
      QFUSE_ASSIGN(Json entry, bundle.addKernel(module, layer));
      manifest["kernels"].push_back(std::move(entry));
      progress.advance();
    }
  }
  QFUSE_TRY(files.write((folder + "/kernels.json").str(), manifest.dump()));
  QFUSE_TRY(files.write((folder + "/data.bin").str(), bundle.data));
  QFUSE_TRY(files.writeMarked((folder + "/bench.py").str(), {"# "},
                              getProgramFile("bench_gpu.py")));
  QFUSE_TRY(files.commit());
  compilation.log.note(formatv(
      "wrote {0}; on a machine with a GPU and NumPy: python3 {0}/bench.py",
      folder));
  return Error::success();
}
