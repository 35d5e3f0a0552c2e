//===- TuneCpu.cpp - qfuse tune, on a CPU ---------------------------------===//

#include "qfuse/Commands/Tune.h"

#include "qfuse/Driver/Tuning.h"
#include "qfuse/Measure/KernelTimer.h"
#include "qfuse/Measure/LoneLayer.h"
#include "qfuse/Measure/TileSearch.h"
#include "qfuse/Measure/Trial.h"
#include "qfuse/Transforms/Schedule/MatmulTasks.h"
#include "llvm/TargetParser/Host.h"

using namespace qfuse;

/// How often a tile that has just changed may change again.
static constexpr int kTuningPasses = 3;

namespace {
/// Climbs from the usual tiles of one kernel to faster ones.
class TileClimber {
public:
  TileClimber(const Layer &layer, KernelOp kernel, const InstructionSet &isa,
              int32_t threads)
      : layer(layer), kernel(kernel), isa(isa), threads(threads),
        tiles(getTiles(kernel, isa)), tried(tiles.size(), 1) {}

  Error run(TuningReport &report);

private:
  Expected<KernelTimer> build(ArrayRef<Tile> own);
  Error check(KernelTimer &timer);
  /// Takes the changes that gain. Returns a bit for each tile that changed.
  Expected<uint64_t> climb(ArrayRef<TileTrial> trials);

  const Layer &layer;
  KernelOp kernel;
  const InstructionSet &isa;
  int32_t threads;
  SmallVector<Tile> tiles;
  SmallVector<int64_t> tried;
  /// With the usual tiles, and with `tiles` if those differ.
  std::optional<KernelTimer> usual, current;
  std::optional<Trial> trial;
};

/// Medians. The gain is of turns that follow each other, since a shared
/// machine's speed drifts.
struct Duel {
  double seconds, gain;
};
} // namespace

static Duel runDuel(KernelTimer &holder, KernelTimer &challenger, int64_t rows,
                    int turns) {
  std::vector<double> times, gains;
  for (int turn = 0; turn < turns; ++turn) {
    times.push_back(holder.sample(rows));
    gains.push_back(times.back() / challenger.sample(rows));
  }
  return {medianOf(times), medianOf(gains)};
}

// All objects read the same copies, since where pages lie changes their speed.
Expected<KernelTimer> TileClimber::build(ArrayRef<Tile> own) {
  QFUSE_ASSIGN(
      LoneLayer lone,
      LoneLayer::lower(layer, isa.name, listTiles(own, kernel.getContext())));
  QFUSE_ASSIGN(Target target, Target::parse(isa.name));
  QFUSE_ASSIGN(ModelImage image,
               ModelImage::build(*lone.module, target,
                                 {repeatToFill(lone.layer, kBenchColdBytes),
                                  lone.layer.sample(kTunedChannels)}));
  if (usual)
    image.memory = usual->model->image.memory;
  else
    QFUSE_TRY(image.fillRandomly());
  QFUSE_ASSIGN(std::unique_ptr<LoadedModel> model,
               LoadedModel::load(std::move(image)));
  QFUSE_TRY(model->openForTiming(isa.name, threads));
  KernelTimer timer(std::move(model));
  QFUSE_TRY(check(timer));
  return timer;
}

Error TileClimber::check(KernelTimer &timer) {
  const Layer &checked = timer.model->image.directory.layers.back();
  if (!trial) {
    SmallVector<int64_t> counts = {kMaxTileRows + 1};
    for (const Tile &tile : llvm::drop_end(tiles))
      counts.push_back(tile.maxRows());
    QFUSE_ASSIGN(Rows rows, makeRandomRows(0)(checked, 0, 0, checked.n));
    trial.emplace(checked, rows, counts, /*isExtreme=*/false);
  }
  QFUSE_TRY(timer.model->run(checked, trial->clearCalls()));
  if (trial->measure() > getErrorLimit(kernel.getActivations()))
    return fail("a tile of '{0}' gives wrong values with {1}",
                kernel.getSymName(), isa.name);
  return Error::success();
}

// A few turns find each tile's best candidate, which must then win anew.
Expected<uint64_t> TileClimber::climb(ArrayRef<TileTrial> trials) {
  struct Best {
    size_t trial;
    int64_t rows;
    double gain = 1;
  };
  KernelTimer &holder = current ? *current : *usual;
  std::vector<KernelTimer> timers;
  std::vector<Best> best(tiles.size());
  for (auto [number, own] : llvm::enumerate(trials)) {
    QFUSE_ASSIGN(KernelTimer timer, build(own.tiles));
    for (auto [index, rows] : own.changes) {
      double gain = runDuel(holder, timer, rows, kTunedSamples / 2).gain;
      if (gain > best[index].gain)
        best[index] = {number, rows, gain};
      ++tried[index];
    }
    timers.push_back(std::move(timer));
  }
  uint64_t changed = 0;
  for (auto [index, own] : llvm::enumerate(best)) {
    if (own.gain < kLeastGain ||
        runDuel(holder, timers[own.trial], own.rows, 2 * kTunedSamples).gain <
            kLeastGain)
      continue;
    tiles[index] = trials[own.trial].tiles[index];
    changed |= uint64_t(1) << index;
  }
  return changed;
}

Error TileClimber::run(TuningReport &report) {
  const SmallVector<Tile> start = tiles;
  QFUSE_ASSIGN(usual, build(tiles));
  KernelPlan plan(layer.layout, kernel.getActivations(), isa);
  uint64_t open = UINT64_MAX;
  for (int pass = 0; pass < kTuningPasses && open != 0; ++pass) {
    QFUSE_ASSIGN(open, climb(listNeighbourTrials(plan, tiles, open)));
    if (open != 0) {
      QFUSE_ASSIGN(current, build(tiles));
    }
  }

  // Gains along the way may have been noise, so each tile meets the usual one.
  mlir::MLIRContext *context = kernel.getContext();
  SmallVector<Duel> duels;
  for (auto [index, tile] : llvm::enumerate(tiles)) {
    Duel &duel = duels.emplace_back(runDuel(*usual, current ? *current : *usual,
                                            chooseTimedRows(start, index),
                                            kTunedSamples));
    if (duel.gain < kLeastGain)
      tile = start[index];
    if (tile.getAttr(context) == start[index].getAttr(context))
      duel.gain = 1;
  }
  if (current) {
    QFUSE_ASSIGN(current, build(tiles));
  }
  QFUSE_TRY(climb(listCrossoverTrials(tiles)).takeError());

  for (auto [index, tile, duel] : llvm::enumerate(tiles, duels))
    report.addRow(kernel, chooseTimedRows(start, index), tried[index],
                  duel.seconds, duel.seconds / duel.gain,
                  spellTile(tile, context));
  report.addKernel(kernel, listTiles(tiles, context));
  return Error::success();
}

Error qfuse::tuneCpu(Compilation &compilation, const CodeOptions &code,
                     int32_t threads, TuningReport &report) {
  QFUSE_ASSIGN(Target target, compilation.getTarget());
  if (compilation.getStage() != Stage::Layout)
    return fail("{0}: its tiles are already chosen", compilation.options.input);
  if (code.emulate)
    return fail("emulated times would mean nothing; --emulate is only for "
                "trying a GPU's tuning");
  if (!(code.int8Tiles + code.f32Tiles).empty())
    return fail("tune starts from the usual tiles, so it takes no "
                "--int8-tiles or --f32-tiles");
  QFUSE_ASSIGN(const InstructionSet *isa,
               findHostVariant(*compilation.module, target));
  report.name(isa->name, llvm::sys::getHostCPUName());
  std::vector<Layer> layers = chooseLayersToTime(compilation.getLayers());
  Progress progress("tuning", std::ssize(layers));
  for (const Layer &layer : layers) {
    QFUSE_ASSIGN(KernelOp kernel, layer.getKernel());
    QFUSE_TRY(TileClimber(layer, kernel, *isa, threads).run(report));
    progress.advance();
  }
  return Error::success();
}
