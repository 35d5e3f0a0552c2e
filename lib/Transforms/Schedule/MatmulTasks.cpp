//===- MatmulTasks.cpp - The tasks that pack and multiply -----------------===//

#include "qfuse/Transforms/Schedule/MatmulTasks.h"

#include "qfuse/Transforms/Forward.h"
#include "qfuse/Transforms/Params.h"

using namespace mlir;
using namespace qfuse;

/// Fewer rows take less time than the threads take to meet.
static constexpr int64_t kRowsPerTask = 8;

SmallVector<Tile> qfuse::getTiles(KernelOp kernel, const InstructionSet &isa) {
  if (DictionaryAttr lists = kernel.getTilesAttr())
    if (auto own = lists.getAs<ArrayAttr>(isa.name))
      return llvm::map_to_vector(own.getAsRange<TileAttr>(), Tile::of);
  StringAttr cpu =
      getDialect(kernel).getCpuAttrHelper().getAttr(kernel->getParentOp());
  KernelPlan plan(getLayout(kernel.getType()), kernel.getActivations(), isa);
  SmallVector<Tile> tiles(plan.getUsualTiles(cpu ? cpu.getValue() : ""));
  Tile &panel = tiles.back();
  if (int64_t bytes = plan.scratchBytes(panel); bytes > isa.panelBytes)
    panel.repeat = std::max<int64_t>(1, panel.repeat * isa.panelBytes / bytes);
  return tiles;
}

Value qfuse::countSlots(IndexBuilder &b, ArrayRef<Tile> tiles, Value rows) {
  const Tile &tile = tiles.front();
  Value filled = b.mul(b.ceilDiv(rows, tile.rows), tile.rows);
  if (tiles.size() == 1)
    return filled;
  Value later = countSlots(b, tiles.drop_front(), rows);
  return b.select(b.atMost(rows, b.index(tile.maxRows())), filled, later);
}

void qfuse::forEachRow(IndexBuilder &b, Value rows,
                       function_ref<void(Value)> body) {
  b.parallelLoop(b.ceilDiv(rows, kRowsPerTask), [&](Value task) {
    Value first = b.mul(task, kRowsPerTask);
    b.loop(first, b.min(b.add(first, b.index(kRowsPerTask)), rows), 1, body);
  });
}

void qfuse::packRow(IndexBuilder &b, KernelOp kernel, Value weights,
                    Value input, Value row, Value packed, Value slot) {
  bool needsWeights = getScheme(kernel.getType()).sides.preparesInput();
  PackRowOp::create(b, kernel.getSymName(), input, row, packed, slot,
                    /*other_kernels=*/nullptr, ValueRange(),
                    needsWeights ? weights : nullptr);
}

/// Runs the first tile that takes the rows, or else the last.
static void runOneTile(IndexBuilder &b, KernelOp kernel, ArrayRef<Tile> tiles,
                       const Strips &strips) {
  const Tile &tile = tiles.front();
  auto run = [&] {
    Value scratch;
    if (tile.staging == Staging::Panel)
      scratch = ScratchOp::create(b, b.getBytesType());
    RunOp::create(b, kernel.getSymName(), tile.getAttr(b.getContext()),
                  strips.weights, strips.first, strips.end, strips.packed,
                  strips.rows, strips.output, strips.firstRow, scratch);
  };
  if (tiles.size() == 1)
    return run();
  b.branch(b.atMost(strips.rows, b.index(tile.maxRows())), run,
           [&] { runOneTile(b, kernel, tiles.drop_front(), strips); });
}

static void runTiles(IndexBuilder &b, KernelOp kernel, const KernelPlan &plan,
                     const Strips &strips) {
  SmallVector<Tile> tiles = getTiles(kernel, plan.isa);
  Tile *repeated = llvm::find_if(tiles, [&](const Tile &tile) {
    return tile.staging == Staging::None &&
           (tile.repeat > 1 || &tile == &tiles.back());
  });
  if (repeated == tiles.end())
    return runOneTile(b, kernel, tiles, strips);

  // Its last pass has fewer rows, which one of the tiles before it may suit.
  int64_t mostRows = repeated->maxRows();
  repeated->repeat = 1;
  auto runPass = [&](Value row) {
    Strips pass = strips;
    pass.packed = b.viewBytes(strips.packed, b.mul(row, plan.packedRowBytes()));
    pass.rows = b.min(b.sub(strips.rows, row), b.index(repeated->rows));
    pass.firstRow = b.add(strips.firstRow, row);
    runOneTile(b, kernel, {tiles.begin(), repeated + 1}, pass);
  };
  auto runPasses = [&] {
    b.loop(b.index(0), strips.rows, repeated->rows, runPass);
  };
  if (repeated == &tiles.back())
    runPasses();
  else
    b.branch(b.atMost(strips.rows, b.index(mostRows)), runPasses,
             [&] { runOneTile(b, kernel, tiles.back(), strips); });
}

void qfuse::runStrips(IndexBuilder &b, KernelOp kernel,
                      const InstructionSet &isa, const Strips &strips) {
  KernelPlan plan(getLayout(kernel.getType()), kernel.getActivations(), isa);
  runTiles(b, kernel, plan, strips);
  if (plan.maxOutliers() != 0)
    AddOutliersOp::create(b, kernel.getSymName(),
                          getTiles(kernel, isa).front().getAttr(b.getContext()),
                          strips.weights, strips.first, strips.end,
                          strips.packed, strips.rows, strips.output,
                          strips.firstRow);
}

int64_t qfuse::getStagingBytes(KernelOp kernel, const InstructionSet &isa) {
  return KernelPlan(getLayout(kernel.getType()), kernel.getActivations(), isa)
      .scratchBytes(getTiles(kernel, isa).back());
}

LogicalResult
qfuse::replaceLayers(ModuleOp module, const Target &target,
                     function_ref<SmallVector<Operation *>(KernelOp)> build) {
  SmallVector<ParamOp> params = llvm::filter_to_vector(
      module.getOps<ParamOp>(), [](ParamOp p) { return !p.getEntries(); });
  if (params.empty())
    return success();
  if (auto left = getForwardFunctions(module); !left.empty())
    return left.back().emitOpError(
        "must go first; run --qfuse-schedule-forward");
  for (ParamOp param : params) {
    WeightLayout layout = getLayout(param.getType());
    if (!param.getKernel() || layout.strip != target.stripChannels() ||
        layout.fragments != (target.gpu != nullptr))
      return emitLayerError(param)
             << "has no kernel for " << target.name() << "; run --qfuse-layout";
  }

  for (auto layer : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!getDialect(module).getIsaAttrHelper().isAttrPresent(layer))
      layer.erase();
  llvm::StringMap<SmallVector<Attribute>> entries;
  for (KernelOp kernel : module.getOps<KernelOp>()) {
    for (Operation *entry : build(kernel)) {
      module.push_back(entry);
      entries[kernel.getSymName()].push_back(SymbolRefAttr::get(entry));
    }
  }
  for (ParamOp param : params)
    param.setEntriesAttr(ArrayAttr::get(
        module.getContext(), entries[param.getKernelAttr().getValue()]));
  return success();
}
