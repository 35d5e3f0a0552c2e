//===- Entries.cpp - From layers to entry points --------------------------===//

#include "qfuse/Dialect/Transforms/Entries.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "qfuse/Dialect/Transforms/Params.h"

using namespace mlir;
using namespace qfuse;

LogicalResult
qfuse::replaceLayers(ModuleOp module, const Target &target,
                     function_ref<SmallVector<Operation *>(KernelOp)> build) {
  SmallVector<ParamOp> params = llvm::filter_to_vector(
      module.getOps<ParamOp>(), [](ParamOp p) { return !p.getEntries(); });
  if (params.empty())
    return success();
  for (ParamOp param : params) {
    WeightLayout layout = getLayout(param.getType());
    if (!param.getKernel() || layout.strip != target.stripChannels() ||
        layout.fragments != (target.gpu != nullptr))
      return emitLayerError(param)
             << "has no kernel for " << target.name() << "; run --qfuse-layout";
  }

  for (auto layer : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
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
