//===- Entries.cpp - From layers to entry points --------------------------===//

#include "qfuse/Dialect/Transforms/Entries.h"

#include "qfuse/Dialect/Transforms/Forward.h"
#include "qfuse/Dialect/Transforms/Params.h"

using namespace mlir;
using namespace qfuse;

/// A staged panel should stay in L2, beside the activations.
static constexpr int64_t kPanelBytes = 256 << 10;

void qfuse::chooseTile(IndexBuilder &b, const KernelPlan &plan, Value rows,
                       function_ref<void(const Tile &)> body) {
  auto chooseAmong = [&](auto &self, ArrayRef<Tile> tiles) -> void {
    Tile tile = tiles.front();
    if (int64_t bytes = plan.scratchBytes(tile); bytes > kPanelBytes)
      tile.repeat = std::max<int64_t>(1, tile.repeat * kPanelBytes / bytes);
    if (tiles.size() == 1)
      return body(tile);
    b.branch(
        b.atMost(rows, b.index(tile.maxRows())), [&] { body(tile); },
        [&] { self(self, tiles.drop_front()); });
  };
  chooseAmong(chooseAmong, plan.tiles());
}

LogicalResult
qfuse::replaceLayers(ModuleOp module, const Target &target,
                     function_ref<SmallVector<Operation *>(KernelOp)> build) {
  SmallVector<ParamOp> params = llvm::filter_to_vector(
      module.getOps<ParamOp>(), [](ParamOp p) { return !p.getEntries(); });
  if (params.empty())
    return success();
  if (SmallVector<func::FuncOp> parts = getParts(module); !parts.empty())
    return parts.back().emitOpError(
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
