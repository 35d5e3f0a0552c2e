//===- Pipelines.cpp - The stages, for the driver and qfuse-opt -----------===//

#include "qfuse/Pipelines/Pipelines.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/AMX/AMXDialect.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "qfuse/CodeGen/Passes.h"
#include "qfuse/Conversion/Passes.h"
#include "qfuse/Transforms/Passes.h"

using namespace mlir;
using namespace qfuse;

ArrayRef<StringRef> qfuse::getStageNames() {
  static constexpr StringRef kNames[] = {"import",   "resolve", "fuse",
                                         "legalize", "layout",  "schedule",
                                         "generate", "to-llvm"};
  return kNames;
}

std::optional<Stage> qfuse::parseStage(StringRef name) {
  for (auto [index, known] : llvm::enumerate(getStageNames()))
    if (known == name)
      return Stage(index);
  return std::nullopt;
}

/// These find nothing to do a second time. Resolving and fusing start with them
/// too, since a graph that was written by hand may skip the stages before.
static void importGraphs(OpPassManager &passes) {
  passes.addPass(createDeclareEntriesPass());
  passes.addPass(createConvertQuantToQFusePass());
}

static void scheduleForward(OpPassManager &passes) {
  passes.addPass(createAddChooserPass());
  passes.addPass(createMergeBlocksPass());
  passes.addPass(createGeneralizePass());
  passes.addPass(createDecomposePass());
  passes.addPass(createSimplifyFormulasPass());
  passes.addPass(createFormDispatchesPass());
  passes.addPass(createFindProloguesPass());
  passes.addPass(createPlanBuffersPass());
  passes.addPass(createDistributePass());
}

void qfuse::buildStage(OpPassManager &passes, Stage stage,
                       const CodeOptions &options) {
  switch (stage) {
  case Stage::Import:
    importGraphs(passes);
    break;
  case Stage::Resolve:
    importGraphs(passes);
    passes.addPass(createChooseWidthsPass());
    passes.addPass(createFindUnmatchedPass());
    passes.addPass(createResolveSkipsPass());
    passes.addPass(createResolveWidthsPass());
    passes.addPass(createResolveShapesPass());
    passes.addPass(createResolveGroupsPass());
    passes.addPass(createSelectLayersPass());
    passes.addPass(createCheckStoredPass());
    passes.addPass(createInsertCastsPass());
    break;
  case Stage::Fuse:
    importGraphs(passes);
    passes.addPass(createApplyAdaptersPass());
    passes.addPass(createFuseMatmulPass());
    passes.addPass(createDigestForwardPass());
    passes.addPass(createInlineLayersPass());
    break;
  case Stage::Legalize:
    passes.addPass(createSetTargetPass({options.target, options.cpu}));
    passes.addPass(createLegalizeWidthsPass());
    passes.addPass(createLegalizeGroupsPass());
    passes.addPass(createLegalizeActivationsPass(
        {options.activations ? stringifyActivations(*options.activations).str()
                             : ""}));
    passes.addPass(createShareActivationsPass());
    passes.addPass(createLegalizeCachesPass({options.cacheBits}));
    break;
  case Stage::Layout:
    passes.addPass(createAssignLayoutsPass());
    passes.addPass(createMergeKernelsPass());
    passes.addPass(createPlaceWeightsPass());
    passes.addPass(createPlaceStatesPass());
    break;
  case Stage::Schedule:
    passes.addPass(
        createChooseTilesPass({options.int8Tiles, options.f32Tiles}));
    scheduleForward(passes);
    passes.addPass(createScheduleKernelsPass());
    passes.addPass(createScheduleLaunchesPass());
    break;
  case Stage::Generate:
    passes.addPass(createOutlineTasksPass());
    passes.addPass(createGenerateKernelsPass());
    passes.addPass(createGenerateForwardPass());
    passes.addNestedPass<func::FuncOp>(createCSEPass());
    passes.addPass(createLowerTilesPass());
    passes.addNestedPass<func::FuncOp>(createCSEPass());
    passes.addPass(createGenerateGpuKernelsPass());
    passes.addNestedPass<gpu::GPUModuleOp>(createCSEPass());
    break;
  case Stage::ToLlvm:
    passes.addNestedPass<func::FuncOp>(createSCFToControlFlowPass());
    passes.addNestedPass<gpu::GPUModuleOp>(createLowerKernelsPass());
    passes.addPass(createConvertQFuseToLLVMPass());
    passes.addPass(createReconcileUnrealizedCastsPass());
    break;
  }
  passes.addPass(createMarkStagePass({nameOf(stage).str()}));
}

namespace {

struct LegalizeOptions : PassPipelineOptions<LegalizeOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("What to generate code for")};
  Option<std::string> cpu{*this, "cpu", llvm::cl::desc("The CPU to tune for")};
  Option<Activations> activations{
      *this, "activations", llvm::cl::desc("By default int8, or on a GPU f16"),
      activationsValues()};
};

} // namespace

void qfuse::registerPassesAndStages() {
  registerTransformsPasses();
  registerCodeGenPasses();
  registerConversionPasses();
  PassPipelineRegistration<LegalizeOptions>(
      "qfuse-legalize",
      "Stage: fit widths, groups and activations to the target",
      [](OpPassManager &passes, const LegalizeOptions &options) {
        buildStage(passes, Stage::Legalize,
                   {.target = options.target,
                    .activations =
                        options.activations.hasValue()
                            ? std::optional<Activations>(options.activations)
                            : std::nullopt,
                    .cpu = options.cpu});
      });
  PassPipelineRegistration<>(
      "qfuse-schedule-forward",
      "The passes of the schedule stage that turn entries into parallel loops",
      scheduleForward);
  for (auto [stage, summary] :
       {std::pair(Stage::Resolve,
                  "Stage: apply the rules, giving the quant graph"),
        std::pair(Stage::Fuse, "Stage: fuse casts, matmuls and biases"),
        std::pair(Stage::Layout,
                  "Stage: complete layouts and merge equal kernels"),
        std::pair(Stage::Schedule, "Stage: choose tiles and parallel loops"),
        std::pair(Stage::Generate,
                  "Stage: generate the kernels as vector code"),
        std::pair(Stage::ToLlvm, "Stage: lower to the LLVM dialect")})
    PassPipelineRegistration<>(
        ("qfuse-" + nameOf(stage)).str(), summary,
        [stage](OpPassManager &passes) { buildStage(passes, stage, {}); });
}

void qfuse::registerDialects(DialectRegistry &registry) {
  registry.insert<QFuseDialect, arith::ArithDialect, func::FuncDialect,
                  linalg::LinalgDialect, LLVM::LLVMDialect, math::MathDialect,
                  affine::AffineDialect, cf::ControlFlowDialect,
                  memref::MemRefDialect, quant::QuantDialect, scf::SCFDialect,
                  tensor::TensorDialect, vector::VectorDialect>();
  registry.insert<amx::AMXDialect, gpu::GPUDialect, spirv::SPIRVDialect,
                  NVVM::NVVMDialect>();
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  vector::registerConvertVectorToLLVMInterface(registry);
}
