//===- GpuTiles.cpp - The tiles of a GPU's products -----------------------===//

#include "qfuse/Transforms/Schedule/Launches.h"

#include "qfuse/Target/Platform.h"

using namespace mlir;
using namespace qfuse;

/// Two for each multiprocessor of the largest GPUs.
static constexpr int64_t kEnoughWorkgroups = 256;

/// The kernel's own, which come from `qfuse tune`, or else the target's.
static SmallVector<WarpTile> listGpuTiles(KernelOp kernel,
                                          const Target &target) {
  DictionaryAttr lists = kernel.getTilesAttr();
  if (auto own = lists ? lists.getAs<ArrayAttr>(target.name()) : nullptr)
    return llvm::map_to_vector(own.getAsRange<WarpTileAttr>(), WarpTile::of);
  return target.gpu->getTiles(kernel.getActivations(), kernel.getNarrow());
}

SmallVector<WarpTile> qfuse::fitTiles(ArrayRef<KernelOp> kernels, int64_t rows,
                                      int64_t columns) {
  auto module = kernels.front()->getParentOfType<ModuleOp>();
  Target target = *Target::find(module);
  // Apple's GPUs have no fast dot product, and MoltenVK has no matrices.
  const Platform *platform =
      llvm::expectedToOptional(Platform::of(module, target)).value_or(nullptr);
  bool isPlain = platform && platform->getTriple().isOSDarwin();

  SmallVector<WarpTile> tiles;
  for (WarpTile tile : listGpuTiles(kernels.front(), target)) {
    while (tile.clusterSize() > 1 &&
           columns / (tile.strips * kMmaChannels) * tile.spans / 2 >=
               kEnoughWorkgroups)
      tile.spans /= 2;
    size_t suited = 0;
    for (KernelOp kernel : kernels) {
      GpuPlan plan(getLayout(kernel.getType()), kernel.getActivations(), tile);
      plan.fit(target.gpu->sharedBytes);
      tile = plan.tile;
      suited += plan.suitsMethod();
    }
    if ((tile.upTo != 0 && tile.upTo < rows) ||
        (isPlain && tile.getFeatures() != 0) ||
        suited < (tile.method == Method::Bytes ? 1 : kernels.size()))
      continue;
    if (rows != 0)
      tile.upTo = 0;
    tiles.push_back(tile);
    if (tile.upTo == 0 && tile.getFeatures() == 0)
      break;
  }
  if (tiles.empty() || tiles.back().upTo != 0 ||
      tiles.back().getFeatures() != 0)
    tiles.push_back({.rows = 1, .warps = 4});
  return tiles;
}
