//===- BenchBundle.cpp - qfuse bench -o, for a GPU ------------------------===//
//
// Writes Run/Programs/bench_cuda.py, and for each kernel and N a library and a
// few strips of weights, which the script repeats to the layer's size.
//
//===----------------------------------------------------------------------===//

#include "qfuse/Commands/Commands.h"

#include "qfuse/Measure/Gpu.h"
#include "qfuse/Measure/Timing.h"
#include "qfuse/Measure/Trial.h"
#include "qfuse/Simulator/Hooks.h"
#include "qfuse/Support/Authorship.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Support/Text.h"
#include "qfuse/Weights/Packer.h"
#include "llvm/ADT/StringExtras.h"

#include <random>

using namespace qfuse;

/// After so many, strips and rows repeat. No tile's size is a multiple of them.
static constexpr int64_t kStrips = 3, kRows = 7;
/// Inputs are whole multiples of this, and exact in 16-bit floats.
static constexpr double kInputUnit = 1.0 / 64;
static constexpr int64_t kMaxWeights = 1 << 28;

/// Writes PATH.so and PATH.bin, and returns their entry in the manifest.
static Expected<Json> addKernel(mlir::ModuleOp module, const Target &target,
                                const Platform &platform, const Layer &layer,
                                int64_t coldBytes, const std::string &path,
                                OutputFiles &files) {
  QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
  QFUSE_ASSIGN(std::vector<int64_t> checkedRows, chooseRowsForLaunches(layer));
  WeightsDirectory directory =
      WeightsDirectory::place({repeatToFill(layer, coldBytes)});
  QFUSE_ASSIGN(std::string object, emitModel(module, target, platform,
                                             directory, "model", Emit::Object));
  QFUSE_ASSIGN(std::string library,
               linkSharedLibrary(object, platform, /*name=*/""));
  QFUSE_TRY(files.write(path + ".so", library));

  const WeightLayout &layout = layer.layout;
  QFUSE_ASSIGN(Rows rows,
               makeRandomRows(0)(layer, 0, 0, kStrips * layout.strip));
  std::vector<uint8_t> packed = Packer(layout).pack(rows);
  std::vector<int8_t> x(kRows * layout.k);
  std::mt19937 random;
  std::ranges::generate(x, [&] { return int8_t(random()); });
  auto inputs = llvm::map_to_vector(
      x, [](int8_t units) { return float(units * kInputUnit); });
  std::string data = directory.getPreamble(std::vector(
      directory.layers.front().names.size(), sumRepeatedStrips(layer, packed)));
  data.append(packed.begin(), packed.end()).append(x.begin(), x.end());
  QFUSE_TRY(files.write(path + ".bin", data));

  return Json{
      {"kernel", kernel.getSymName().str()},
      {"activations", stringifyActivations(kernel.getActivations()).str()},
      {"n", layer.n},
      {"k", layout.k},
      {"bits", layout.scheme.bits},
      {"group", layout.scheme.group},
      {"stored_bytes", layout.scheme.bytes(layer.n, layout.k)},
      {"preamble_bytes", directory.header.dataOffset},
      {"prelude_bytes", layout.preludeBytes()},
      {"strips_bytes", layout.stripsBytes(rows.count)},
      {"layer_bytes", layer.packedBytes()},
      {"copies", directory.layers.front().names.size()},
      {"checked_rows", checkedRows},
      {"expected", multiplyExactly(layout, rows, inputs)}};
}

Error qfuse::writeBenchBundle(Compilation &compilation, const Target &target,
                              const Platform &platform,
                              const BenchOptions &options, OutputFiles &files) {
  StringRef folder = options.folder;
  bool isSimulated = isEmulated(*compilation.module, target.name());
  if (isSimulated)
    QFUSE_TRY(writeSimulator(files, folder));
  int64_t coldBytes = isSimulated ? 1 << 16 : kBenchColdBytes;
  Json manifest = {{kGeneratorKey, kGeneratorName},
                   {"target", target.name().str()},
                   {"simulator", isSimulated ? simulator::kLibraryName : ""},
                   {"rows", options.rows},
                   {"input_unit", kInputUnit},
                   {"cold_bytes", coldBytes}};
  // N decides how full a GPU is, so each is timed.
  std::vector<Layer> layers;
  llvm::DenseSet<std::pair<mlir::Attribute, int64_t>> seen;
  for (Layer layer : compilation.getLayers())
    if (seen.insert({layer.param.getKernelAttr(), layer.n}).second)
      layers.push_back(layer);
  {
    Progress progress("generating code", std::ssize(layers));
    for (auto [index, layer] : llvm::enumerate(layers)) {
      QFUSE_ASSIGN(Json entry,
                   addKernel(*compilation.module, target, platform,
                             layer.sample(ceilDiv(kMaxWeights, layer.layout.k)),
                             coldBytes, formatv("{0}/kernel{1}", folder, index),
                             files));
      manifest["kernels"].push_back(std::move(entry));
      progress.advance();
    }
  }
  QFUSE_TRY(files.write((folder + "/kernels.json").str(), manifest.dump()));
  QFUSE_TRY(files.writeMarked((folder + "/bench.py").str(), {"# "},
                              getProgramFile("bench_cuda.py")));
  QFUSE_TRY(files.commit());
  compilation.log.note(formatv("wrote {0}; on a machine with a GPU, NumPy and "
                               "PyTorch: python3 {0}/bench.py",
                               folder));
  return Error::success();
}
