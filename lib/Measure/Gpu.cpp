//===- Gpu.cpp - A GPU, or the simulator in its place ---------------------===//

#include "qfuse/Measure/Gpu.h"

#include "qfuse/ABI/Abi.h"
#include "qfuse/Measure/LoadedModel.h"
#include "qfuse/Measure/Timing.h"
#include "qfuse/Simulator/Hooks.h"
#include "qfuse/Support/Embedded.h"
#include "qfuse/Support/Files.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <set>

using namespace qfuse;

static constexpr int64_t kManyRows = 65;

/// A module with the attributes of that one, and nothing in it.
static mlir::OwningOpRef<mlir::ModuleOp> makeEmpty(mlir::ModuleOp module) {
  mlir::OwningOpRef empty = mlir::ModuleOp::create(module.getLoc());
  (*empty)->setAttrs(module->getAttrs());
  return empty;
}

/// Opens a model without layers; the error is the runtime's.
static Expected<FoundGpu> findGpu(mlir::ModuleOp module, const Target &target,
                                  std::optional<int64_t> number) {
  QFUSE_ASSIGN(ModelImage image,
               ModelImage::build(*makeEmpty(module), target, {}));
  image.seal();
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               LoadedModel::load(std::move(image)));
  std::string suffix = number ? ":" + std::to_string(*number) : "";
  QFUSE_TRY(model->open(suffix, /*threads=*/1));
  std::string usual = model->getVariant().str();
  FoundGpu found = {model->getDevice().str(), {usual + suffix}};
  found.isSoftware =
      StringRef(found.name).ends_with(runtime::kSoftwareSuffix) ||
      isEmulated(module, target.name());
  if (target.gpu->capability >= 90) {
    found.features = runtime::kWarpgroups;
    found.variants.push_back(runtime::kCudaBaseline + suffix);
  }
  for (auto [name, feature] : runtime::kVulkanVariants) {
    if (name == usual)
      found.features = feature | (feature != 0 ? runtime::kByteDots : 0);
    else if (!errorToBool(model->open(name + suffix, /*threads=*/1)))
      found.variants.push_back(name + suffix);
  }
  return found;
}

std::vector<Layer> qfuse::chooseLayersForGpu(ArrayRef<Layer> layers) {
  constexpr int64_t kMaxWeights = 1 << 28;
  std::vector<Layer> chosen;
  llvm::DenseSet<std::pair<mlir::Attribute, int64_t>> seen;
  for (Layer layer : layers)
    if (seen.insert({layer.param.getKernelAttr(), layer.n}).second)
      chosen.push_back(layer.sample(ceilDiv(kMaxWeights, layer.layout.k)));
  return chosen;
}

std::vector<Layer> qfuse::chooseLayersToTune(ArrayRef<Layer> layers) {
  llvm::DenseMap<std::pair<mlir::Attribute, int64_t>, int64_t> channels;
  auto total = [&](Layer layer) -> int64_t & {
    return channels[{layer.param.getKernelAttr(), layer.n}];
  };
  for (const Layer &layer : layers)
    total(layer) += layer.n * int64_t(layer.names.size());
  llvm::MapVector<mlir::Attribute, Layer> heaviest;
  for (Layer layer : layers)
    if (Layer &best = heaviest.try_emplace(layer.param.getKernelAttr(), layer)
                          .first->second;
        total(layer) > total(best))
      best = layer;
  return chooseLayersForGpu(llvm::to_vector<0>(heaviest.values()));
}

Layer qfuse::repeatForGpu(const Layer &layer, bool isSoftware) {
  constexpr int64_t kMaxCopies = 4096;
  int64_t bytes = layer.packedBytes();
  return repeatToFill(
      layer,
      isSoftware ? 2 * bytes : std::min(kBenchColdBytes, kMaxCopies * bytes));
}

/// It stays for the rest of the process.
static Error loadSimulator() {
  QFUSE_ASSIGN(TemporaryFolder folder, TemporaryFolder::create());
  QFUSE_ASSIGN(std::string path,
               folder.write(simulator::kLibraryName,
                            getProgramFile(simulator::kLibraryName)));
  // An object that asks for it by name will now find it loaded. LLVM's own
  // loader would make its symbols global, and a real driver has the same ones.
  if (!dlopen(path.c_str(), RTLD_NOW))
    return fail("cannot load the simulator: {0}", dlerror());
  return Error::success();
}

Expected<FoundGpu> qfuse::prepareGpu(Compilation &compilation,
                                     std::optional<int64_t> number) {
  mlir::ModuleOp module = *compilation.module;
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  Expected<FoundGpu> found = isEmulated(module, target.name())
                                 ? fail("as asked")
                                 : findGpu(module, target, number);
  if (found)
    compilation.log.note("running on " + found->name);
  if (found || target.gpu->isVulkan() ||
      (number && !isEmulated(module, target.name())))
    return found;
  compilation.log.note("running in the simulator, not on a GPU: " +
                       toString(found.takeError()));
  setEmulated(module, target.name());
  QFUSE_TRY(loadSimulator());
  return findGpu(module, target, number);
}

Error qfuse::writeSimulator(OutputFiles &files, StringRef folder) {
  llvm::SmallString<128> path(folder);
  llvm::sys::path::append(path, simulator::kLibraryName);
  files.adopt(path); // It exports CUDA's symbols, but its name is ours.
  return files.write(path, getProgramFile(simulator::kLibraryName));
}

Expected<std::vector<int64_t>>
qfuse::chooseRowsForLaunches(const Layer &layer) {
  QFUSE_ASSIGN(std::vector<ProgramOp> programs, layer.getPrograms());
  std::set<int64_t> rows = {1};
  for (auto tile : programs.back().getTiles().getAsRange<WarpTileAttr>())
    rows.insert({std::max<int64_t>(tile.getUpTo(), 1), tile.getUpTo() + 1});
  // So that the last tile is filled, and then begun again.
  rows.insert(std::max(*rows.rbegin(), kManyRows));
  return std::vector(rows.begin(), rows.end());
}
