//===- GenerateGpuKernels.cpp - Launches become functions -----------------===//

#include "qfuse/CodeGen/NVVM/GpuKernels.h"
#include "qfuse/CodeGen/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace qfuse {
#define GEN_PASS_DEF_GENERATEGPUKERNELSPASS
#include "qfuse/CodeGen/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static gpu::GPUFuncOp
buildFunction(StringRef name, KernelOp kernel, WarpTile tile,
              function_ref<void(GpuBuilder &, const LaunchOperands &)> body) {
  GpuPlan plan(getLayout(kernel.getType()), kernel.getActivations(), tile);
  GpuBuilder b(kernel.getLoc(), plan);
  Type bytes = MemRefType::get(
      ShapedType::kDynamic, b.getI8Type(), AffineMap(),
      b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Global));
  Type index = b.getIndexType();
  auto function = gpu::GPUFuncOp::create(
      b, name,
      b.getFunctionType({bytes, bytes, bytes, index, index, index}, {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  // Up to eight warps fit with the most registers that a thread can have. If
  // their size were declared, ptxas would spill to fit one more workgroup.
  if (plan.tile.warps > 8)
    function.setKnownBlockSize(
        ArrayRef<int32_t>{int32_t(plan.threads()), 1, 1});

  b.enterKernel(&function.front());
  ValueRange a = function.getArguments();
  body(b, {a[0], a[1], a[2], a[3], a[4], a[5]});
  gpu::ReturnOp::create(b);
  return function;
}

namespace {
struct GenerateGpuKernels
    : qfuse::impl::GenerateGpuKernelsPassBase<GenerateGpuKernels> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void GenerateGpuKernels::runOnOperation() {
  ModuleOp module = getOperation();
  if (module.getOps<LaunchOp>().empty() ||
      !module.getOps<gpu::GPUModuleOp>().empty())
    return;
  SymbolTable symbols(module);
  OpBuilder builder(&getContext());
  auto device = gpu::GPUModuleOp::create(builder, module.getLoc(), "device");
  for (LaunchOp launch : module.getOps<LaunchOp>())
    device.getBody()->push_back(buildFunction(
        launch.getSymName(), symbols.lookup<KernelOp>(launch.getKernel()),
        WarpTile::of(launch.getTile()), buildLaunch));
  for (KernelOp kernel : module.getOps<KernelOp>())
    if (getScheme(kernel.getType()).sides.preparesInput())
      device.getBody()->push_back(
          buildFunction(getPreparationName(kernel.getSymName()), kernel,
                        kPreparationTile, buildPreparationLaunch));
  symbols.insert(device);
}
