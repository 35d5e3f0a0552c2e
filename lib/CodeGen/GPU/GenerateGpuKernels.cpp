//===- GenerateGpuKernels.cpp - Programs become kernels -------------------===//

#include "qfuse/CodeGen/GPU/ProgramBuilder.h"
#include "qfuse/CodeGen/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace qfuse {
#define GEN_PASS_DEF_GENERATEGPUKERNELSPASS
#include "qfuse/CodeGen/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

/// The rows, N, the weights, the input, the output, and whether that is f32.
static constexpr unsigned kLayerWords = 6;

static void buildJob(ProgramBuilder &b) {
  switch (b.program.getJob()) {
  case Job::Rows:
    return buildRows(b);
  case Job::Prepare:
    return buildPrepare(b);
  case Job::Multiply:
    return buildMultiply(b);
  case Job::Attend:
    return buildAttend(b);
  case Job::Join:
    return buildJoin(b);
  case Job::Convolve:
    return buildConvolve(b);
  case Job::Recur:
    return buildRecur(b);
  case Job::Sort:
    return buildSort(b);
  case Job::Gather:
    return buildGather(b);
  case Job::Choices:
  case Job::Experts:
    return buildExperts(b);
  }
}

static bool usesDoubles(Operation *function) {
  return function
      ->walk([](Operation *op) {
        return WalkResult(failure(llvm::any_of(
            op->getResultTypes(), [](Type type) { return type.isF64(); })));
      })
      .wasInterrupted();
}

/// Appends the tile's `gpu.module`. Null after an error.
static GridAttr buildKernel(ProgramOp program, size_t number,
                            const GpuArchitecture &gpu,
                            const KernelTable &kernels) {
  WarpTile tile = WarpTile::of(cast<WarpTileAttr>(program.getTiles()[number]));
  if (!gpu.canRun(tile)) {
    program.emitOpError() << "has a tile that " << gpu.name << " cannot run";
    return nullptr;
  }
  ProgramBuilder b(program, tile, kernels);
  b.setInsertionPointToEnd(program->getBlock());
  std::string name = program.getModuleName(number);
  b.setInsertionPointToEnd(gpu::GPUModuleOp::create(b, name).getBody());
  unsigned words =
      program.getKernel() ? kLayerWords : program.getRegion().getNumArguments();
  auto function = gpu::GPUFuncOp::create(
      b, name, b.getFunctionType(SmallVector<Type>(words, b.getI64Type()), {}));
  function->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  // Up to eight warps fit with the most registers that a thread can have. If
  // their size were declared, ptxas would spill to fit one more workgroup.
  if (gpu.isVulkan() || tile.warps > 8)
    function.setKnownBlockSize(
        ArrayRef<int32_t>{int32_t(tile.threads()), 1, 1});
  if (auto size = int32_t(tile.clusterSize()); size > 1)
    function->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                      b.getDenseI32ArrayAttr({size, 1, 1}));
  b.enterProgram(&function.front());
  buildJob(b);
  gpu::ReturnOp::create(b);

  if (b.unsupported) {
    emitError(b.unsupported->getLoc())
        << "'" << b.unsupported->getName() << "' is not supported in a formula";
    return nullptr;
  }
  if (b.sharedBytes > gpu.sharedBytes) {
    program.emitOpError() << "needs " << b.sharedBytes
                          << " bytes of shared memory, and " << gpu.name
                          << " has " << gpu.sharedBytes;
    return nullptr;
  }
  getDialect(program).getScratchAttrHelper().setAttr(
      function, b.getI64IntegerAttr(b.sharedBytes));
  return b.getAttr<GridAttr>(
      b.gridRows, b.gridColumns, b.sharedBytes,
      tile.getFeatures() |
          (gpu.isVulkan() && usesDoubles(function) ? runtime::kDoubles : 0));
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
  KernelTable kernels(module, nullptr);
  std::optional<Target> target = Target::find(module);
  for (ProgramOp program : llvm::to_vector(module.getOps<ProgramOp>())) {
    if (program.getGrids())
      continue;
    if (!target || !target->gpu) {
      program.emitOpError("needs a GPU as the target");
      return signalPassFailure();
    }
    if (failed(kernels.check(program)))
      return signalPassFailure();
    SmallVector<Attribute> grids;
    for (size_t number : llvm::seq(program.getTiles().size()))
      if (!grids.emplace_back(
              buildKernel(program, number, *target->gpu, kernels)))
        return signalPassFailure();
    program.setGridsAttr(ArrayAttr::get(&getContext(), grids));
    program.getRegion().dropAllReferences();
    program.getRegion().getBlocks().clear();
  }
}
