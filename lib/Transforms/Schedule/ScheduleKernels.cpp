//===- ScheduleKernels.cpp - Build the entry points -----------------------===//

#include "qfuse/Transforms/Passes.h"
#include "qfuse/Transforms/Schedule/MatmulTasks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "qfuse/Target/KernelPlan.h"
#include "qfuse/Transforms/IndexBuilder.h"

namespace qfuse {
#define GEN_PASS_DEF_SCHEDULEKERNELSPASS
#include "qfuse/Transforms/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// A chunk of packed rows should stay in L3, yet be long enough to pay for
/// staging every panel again.
static constexpr int64_t kChunkBytes = 8 << 20;
static constexpr int64_t kMinChunkRows = 96, kMaxChunkRows = 576;

namespace {

/// Builds one entry point.
class EntryBuilder {
public:
  EntryBuilder(KernelOp kernel, const InstructionSet &isa)
      : b(kernel.getLoc(), kernel.getContext()), kernel(kernel),
        plan(getLayout(kernel.getType()), kernel.getActivations(), isa),
        tiles(getTiles(kernel, isa)) {}

  func::FuncOp build();

private:
  void packRows(Value firstRow, Value rows);
  void runPanels(Value firstRow, Value rows);

  IndexBuilder b;
  KernelOp kernel;
  KernelPlan plan;
  SmallVector<Tile> tiles;
  Value weights, input, output, workspace, strips;
};

} // namespace

func::FuncOp EntryBuilder::build() {
  constexpr int64_t kAny = ShapedType::kDynamic;
  Type bytes = b.getBytesType();
  auto entry = func::FuncOp::create(
      b, (kernel.getSymName() + "." + plan.isa.name).str(),
      b.getFunctionType({b.getType<PoolType>(), bytes,
                         MemRefType::get({kAny, plan.layout.k}, b.getF32Type()),
                         MemRefType::get({kAny, kAny}, b.getF32Type()), bytes},
                        {}));
  b.enter(entry.addEntryBlock());
  weights = entry.getArgument(1);
  input = entry.getArgument(2);
  output = entry.getArgument(3);
  workspace = entry.getArgument(4);

  int64_t chunkRows = roundUp(std::clamp(kChunkBytes / plan.packedRowBytes(),
                                         kMinChunkRows, kMaxChunkRows),
                              tiles.back().rows);
  Value rows = memref::DimOp::create(b, input, b.index(0));
  strips = b.ceilDiv(memref::DimOp::create(b, output, b.index(1)),
                     plan.layout.strip);
  b.loop(b.index(0), rows, chunkRows, [&](Value firstRow) {
    Value count = b.min(b.sub(rows, firstRow), b.index(chunkRows));
    packRows(firstRow, count);
    runPanels(firstRow, count);
  });
  func::ReturnOp::create(b);

  QFuseDialect &dialect = getDialect(kernel);
  dialect.getIsaAttrHelper().setAttr(entry, b.getStringAttr(plan.isa.name));
  dialect.getWorkspaceAttrHelper().setAttr(
      entry,
      b.getI64IntegerAttr((chunkRows + kMaxTileRows) * plan.packedRowBytes()));
  dialect.getScratchAttrHelper().setAttr(
      entry, b.getI64IntegerAttr(getStagingBytes(kernel, plan.isa)));
  return entry;
}

void EntryBuilder::packRows(Value firstRow, Value rows) {
  // The last row fills the last tile, so that no stale bytes are multiplied.
  Value slots = countSlots(b, tiles, rows);
  Value last = b.sub(rows, b.index(1));
  forEachRow(b, slots, [&](Value slot) {
    packRow(b, kernel, weights, input, b.add(firstRow, b.min(slot, last)),
            workspace, slot);
  });
}

void EntryBuilder::runPanels(Value firstRow, Value rows) {
  int64_t panelStrips = kPanelChannels / plan.layout.strip;
  b.parallelLoop(b.ceilDiv(strips, panelStrips), [&](Value panel) {
    Value first = b.mul(panel, panelStrips);
    Value end = b.min(b.add(first, b.index(panelStrips)), strips);
    runStrips(b, kernel, plan.isa,
              {weights, first, end, workspace, rows, output, firstRow});
  });
}

namespace {
struct ScheduleKernels : qfuse::impl::ScheduleKernelsPassBase<ScheduleKernels> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void ScheduleKernels::runOnOperation() {
  ModuleOp module = getOperation();
  std::optional<Target> target = Target::of(module);
  if (!target)
    return signalPassFailure();
  auto buildEntries = [&](KernelOp kernel) {
    SmallVector<Operation *> entries;
    for (const InstructionSet &isa : target->variants)
      entries.push_back(EntryBuilder(kernel, isa).build());
    return entries;
  };
  if (!target->gpu && failed(replaceLayers(module, *target, buildEntries)))
    signalPassFailure();
}
