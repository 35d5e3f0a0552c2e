//===- Sweep.cpp - The tiles that could serve a GPU's kernel --------------===//

#include "qfuse/Measure/Sweep.h"

#include "qfuse/Target/GPU/GpuPlan.h"

using namespace qfuse;

/// The last range is timed with a whole chunk of a prompt, and checked with one
/// row more than any tile has.
static constexpr int64_t kTimedRows = 512, kCheckedRows = 129;

static SmallVector<WarpTile> listNeighbours(const WarpTile &usual) {
  SmallVector<WarpTile> tiles;
  auto add = [&](int64_t WarpTile::*field, int64_t value) {
    tiles.emplace_back(usual).*field = value;
  };
  for (auto field : {&WarpTile::rows, &WarpTile::strips, &WarpTile::warps,
                     &WarpTile::unroll}) {
    if (field == &WarpTile::unroll && usual.stages != 0)
      continue;
    add(field, usual.*field / 2);
    if (field != &WarpTile::rows || usual.upTo == 0 || usual.rows < usual.upTo)
      add(field, usual.*field * 2);
  }
  if (usual.usesMma()) {
    add(&WarpTile::spans, usual.spans / 2);
    add(&WarpTile::spans, usual.spans * 2);
    add(&WarpTile::stages, usual.stages - 1);
    add(&WarpTile::stages, usual.stages + 1);
  }
  return tiles;
}

static bool isWellFormed(const WarpTile &tile, mlir::MLIRContext *context) {
  mlir::ScopedDiagnosticHandler quiet(context, [](mlir::Diagnostic &) {});
  return succeeded(WarpTileAttr::verify(
      [&] { return emitError(mlir::UnknownLoc::get(context)); }, tile.upTo,
      tile.method, tile.rows, tile.strips, tile.warps, tile.unroll, tile.stages,
      tile.spans));
}

Expected<Sweep> Sweep::create(Compilation &compilation, const Layer &layer,
                              int64_t features) {
  if (compilation.getStage() != Stage::Layout)
    return fail("{0}: its tiles are already chosen", compilation.options.input);
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  Sweep sweep;
  sweep.layer = layer;
  sweep.gpu = target.gpu;
  QFUSE_ASSIGN(sweep.kernel, layer.getKernel());
  Activations activations = sweep.kernel.getActivations();
  auto add = [&](const WarpTile &tile) {
    if (!isWellFormed(tile, &compilation.context) || !target.gpu->canRun(tile))
      return;
    GpuPlan plan(layer.layout, activations, tile);
    plan.fit(target.gpu->sharedBytes);
    SmallVector<WarpTile> &candidates = sweep.ranges.back().candidates;
    if (!plan.overflows(target.gpu->sharedBytes) &&
        !llvm::is_contained(candidates, plan.tile))
      candidates.push_back(plan.tile);
  };
  for (const WarpTile &usual :
       target.gpu->getTiles(activations, sweep.kernel.getNarrow())) {
    if ((usual.getFeatures() & ~features) != 0 ||
        !GpuPlan(layer.layout, activations, usual).suitsMethod())
      continue;
    int64_t fewest = sweep.ranges.empty() ? 1 : sweep.ranges.back().upTo + 1,
            upTo = usual.upTo;
    if (sweep.ranges.empty() || sweep.ranges.back().upTo != upTo)
      sweep.ranges.push_back({upTo,
                              fewest == 1 ? 1
                              : upTo == 0 ? kTimedRows
                                          : upTo,
                              fewest, upTo == 0 ? kCheckedRows : upTo});
    add(usual);
    llvm::for_each(listNeighbours(usual), add);
  }
  return sweep;
}

size_t Sweep::countRounds() const {
  size_t count = 0;
  for (const RowRange &range : ranges)
    count = std::max(count, range.candidates.size());
  return count;
}

SmallVector<WarpTile> Sweep::getChoices(size_t round) const {
  return llvm::map_to_vector(ranges, [&](const RowRange &range) {
    return range.candidates[round < range.candidates.size() ? round : 0];
  });
}

SmallVector<WarpTile> Sweep::complete(ArrayRef<WarpTile> choices) const {
  KernelOp own = kernel;
  SmallVector<WarpTile> tiles;
  for (const WarpTile &choice : choices) {
    tiles.push_back(choice);
    for (const WarpTile &usual :
         gpu->getTiles(own.getActivations(), own.getNarrow()))
      if (usual.upTo == choice.upTo && choice.getFeatures() != 0 &&
          usual.method != choice.method)
        tiles.push_back(usual);
  }
  return tiles;
}

Expected<LoneLayer> Sweep::lower(ArrayRef<WarpTile> choices) const {
  return LoneLayer::lower(layer, gpu->name,
                          listTiles(complete(choices), kernel->getContext()));
}
