//===- LowerKernels.cpp - A GPU's kernels to NVVM or to SPIR-V ------------===//

#include "qfuse/Conversion/Kernels.h"
#include "qfuse/Conversion/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"
#include "qfuse/Dialect/Ops.h"
#include "qfuse/Target/GPU/GpuPlan.h"
#include "qfuse/Target/Target.h"
#include "llvm/ADT/TypeSwitch.h"

namespace qfuse {
#define GEN_PASS_DEF_LOWERKERNELSPASS
#include "qfuse/Conversion/Passes.h.inc"
} // namespace qfuse

using namespace mlir;
using namespace qfuse;

static void lowerDeviceOpsToLlvm(gpu::GPUModuleOp module) {
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(module.getLoc(), module.getBody());
  auto shared = LLVM::GlobalOp::create(
      b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
      LLVM::Linkage::External, "shared_memory", Attribute(), kSwizzleBytes,
      unsigned(NVVM::NVVMMemorySpace::Shared));
  auto point = [&](auto op) -> Value {
    Type global = LLVM::LLVMPointerType::get(
        b.getContext(), unsigned(NVVM::NVVMMemorySpace::Global));
    Value base =
        op.getBase()
            ? LLVM::IntToPtrOp::create(b, global, op.getBase()).getRes()
            : LLVM::AddressOfOp::create(b, shared).getRes();
    Value offset =
        arith::IndexCastOp::create(b, b.getI64Type(), op.getOffset());
    return LLVM::GEPOp::create(b, base.getType(), b.getI8Type(), base, offset);
  };
  auto bytesIn = [](Type type) {
    return unsigned(DataLayout().getTypeSize(type));
  };
  auto halves = VectorType::get(2, b.getF16Type());
  module.walk([&](Operation *own) {
    if (!isa<QFuseDialect>(own->getDialect()))
      return;
    b.setInsertionPoint(own);
    b.setLoc(own->getLoc());
    Operation *lowered =
        llvm::TypeSwitch<Operation *, Operation *>(own)
            .Case([&](PointerOp op) { return point(op).getDefiningOp(); })
            .Case([&](LoadOp op) {
              return LLVM::LoadOp::create(
                  b, op.getType(), point(op), bytesIn(op.getType()),
                  /*isVolatile=*/false, /*isNonTemporal=*/false,
                  /*isInvariant=*/op.getConstant());
            })
            .Case([&](StoreOp op) {
              return LLVM::StoreOp::create(b, op.getValue(), point(op),
                                           bytesIn(op.getValue().getType()));
            })
            .Case([&](PackHalvesOp op) {
              return LLVM::BitcastOp::create(
                  b, op.getType(),
                  LLVM::FPTruncOp::create(b, halves, op.getFloats()));
            })
            .Case([&](UnpackHalvesOp op) {
              return LLVM::FPExtOp::create(
                  b, op.getType(),
                  LLVM::BitcastOp::create(b, halves, op.getBits()));
            })
            .Default(own);
    if (lowered == own)
      return;
    own->replaceAllUsesWith(lowered);
    own->erase();
  });
}

static LogicalResult convertToNvvm(gpu::GPUModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  configureGpuToNVVMTypeConverter(types);
  RewritePatternSet patterns(context);
  // These come last, or `math` would become calls of libdevice.
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
  populateSCFToControlFlowConversionPatterns(patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  return applyFullConversion(module, target, std::move(patterns));
}

namespace {
struct LowerKernels : qfuse::impl::LowerKernelsPassBase<LowerKernels> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

void LowerKernels::runOnOperation() {
  gpu::GPUModuleOp module = getOperation();
  auto kernels = llvm::to_vector(module.getOps<gpu::GPUFuncOp>());
  if (kernels.empty())
    return;
  std::optional<Target> target =
      Target::of(module->getParentOfType<ModuleOp>());
  if (!target)
    return signalPassFailure();
  if (target->gpu && target->gpu->isVulkan()) {
    for (gpu::GPUFuncOp kernel : kernels)
      if (failed(convertKernelToSpirv(kernel)))
        return signalPassFailure();
    return;
  }
  for (gpu::GPUFuncOp kernel : kernels)
    kernel->removeAttr(QFuseDialect::ScratchAttrHelper::getNameStr());
  lowerDeviceOpsToLlvm(module);
  if (failed(convertToNvvm(module)))
    signalPassFailure();
}
