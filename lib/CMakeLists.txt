add_subdirectory(Runtime)
add_subdirectory(Simulator)

qfuse_library(Support
  Support/Authorship.cpp
  Support/Error.cpp
  Support/Files.cpp
  Support/Floats.cpp
  Support/Names.cpp
  Support/OutputFiles.cpp
  Support/Regex.cpp
  Support/Text.cpp
  LINKS LLVM ${PCRE2_LIBRARY})
target_include_directories(QFuseSupport SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})

qfuse_library(Checkpoint
  Checkpoint/Checkpoint.cpp
  Checkpoint/Document.cpp
  Checkpoint/Foreign.cpp
  Checkpoint/Json.cpp
  Checkpoint/Keys.cpp
  Checkpoint/Safetensors.cpp
  Checkpoint/Unfinished.cpp
  LINKS QFuseSupport nlohmann_json::nlohmann_json)

qfuse_library(Dialect
  Dialect/IR/Dialect.cpp
  Dialect/IR/ForwardOps.cpp
  Dialect/IR/FragmentLayout.cpp
  Dialect/IR/ModelOps.cpp
  Dialect/IR/RowOps.cpp
  Dialect/IR/ScheduleOps.cpp
  Dialect/IR/Scheme.cpp
  Dialect/IR/Table.cpp
  Dialect/IR/TileOps.cpp
  Dialect/IR/WeightLayout.cpp
  Dialect/IR/WeightType.cpp
  LINKS QFuseSupport MLIR)

qfuse_library(Target
  Target/AArch64/AArch64.cpp
  Target/CUDA/Cuda.cpp
  Target/CUDA/GpuPlan.cpp
  Target/KernelPlan.cpp
  Target/Platform.cpp
  Target/Target.cpp
  Target/X86/X86.cpp
  LINKS QFuseDialect QFuseHostCpu)

qfuse_library(Transforms
  Dialect/Transforms/AssignLayouts.cpp
  Dialect/Transforms/CheckStored.cpp
  Dialect/Transforms/ChooseTiles.cpp
  Dialect/Transforms/DigestForward.cpp
  Dialect/Transforms/Entries.cpp
  Dialect/Transforms/FindUnmatched.cpp
  Dialect/Transforms/Forward.cpp
  Dialect/Transforms/FuseEpilogues.cpp
  Dialect/Transforms/FuseMatmul.cpp
  Dialect/Transforms/IndexBuilder.cpp
  Dialect/Transforms/InlineLayers.cpp
  Dialect/Transforms/InsertCasts.cpp
  Dialect/Transforms/LegalizeActivations.cpp
  Dialect/Transforms/LegalizeGroups.cpp
  Dialect/Transforms/LegalizeWidths.cpp
  Dialect/Transforms/MarkStage.cpp
  Dialect/Transforms/MergeKernels.cpp
  Dialect/Transforms/OutlineTasks.cpp
  Dialect/Transforms/Params.cpp
  Dialect/Transforms/PartExperts.cpp
  Dialect/Transforms/PartLoops.cpp
  Dialect/Transforms/PartScheduler.cpp
  Dialect/Transforms/PartSequences.cpp
  Dialect/Transforms/Phases.cpp
  Dialect/Transforms/PlaceWeights.cpp
  Dialect/Transforms/ResolveGroups.cpp
  Dialect/Transforms/ResolveShapes.cpp
  Dialect/Transforms/ResolveSkips.cpp
  Dialect/Transforms/ResolveWidths.cpp
  Dialect/Transforms/Rules.cpp
  Dialect/Transforms/ScheduleForward.cpp
  Dialect/Transforms/ScheduleKernels.cpp
  Dialect/Transforms/ScheduleLaunches.cpp
  Dialect/Transforms/SelectLayers.cpp
  Dialect/Transforms/SetTarget.cpp
  Dialect/Transforms/ShareActivations.cpp
  LINKS QFuseTarget)

qfuse_library(Conversion
  Conversion/Forward/Activations.cpp
  Conversion/Forward/Attention.cpp
  Conversion/Forward/FloatBuilder.cpp
  Conversion/Forward/GenerateForward.cpp
  Conversion/Forward/Patches.cpp
  Conversion/Forward/Recurrence.cpp
  Conversion/Forward/Routing.cpp
  Conversion/Forward/RowOps.cpp
  Conversion/ForwardToLinalg.cpp
  Conversion/Gpu/ActivationTile.cpp
  Conversion/Gpu/ChunkProduct.cpp
  Conversion/Gpu/GenerateGpuKernels.cpp
  Conversion/Gpu/GpuBuilder.cpp
  Conversion/Gpu/GpuNests.cpp
  Conversion/Gpu/GpuSides.cpp
  Conversion/Gpu/WeightFragments.cpp
  Conversion/Kernels/BlockActivations.cpp
  Conversion/Kernels/BlockProduct.cpp
  Conversion/Kernels/BlockWeights.cpp
  Conversion/Kernels/FloatCodes.cpp
  Conversion/Kernels/GenerateKernels.cpp
  Conversion/Kernels/KernelBuilder.cpp
  Conversion/Kernels/Lookup.cpp
  Conversion/Kernels/LoopNests.cpp
  Conversion/Kernels/Outliers.cpp
  Conversion/Kernels/PackRow.cpp
  Conversion/Kernels/Probes.cpp
  Conversion/Kernels/Sides.cpp
  Conversion/MemoryBuilder.cpp
  Conversion/MixersToLinalg.cpp
  Conversion/QFuseToLLVM.cpp
  Conversion/QFuseToLinalg.cpp
  Conversion/QuantToQFuse.cpp
  Conversion/Tiles/Definitions.cpp
  Conversion/Tiles/LowerTiles.cpp
  LINKS QFuseTransforms)

qfuse_library(Formats
  Formats/ActOrder.cpp
  Formats/AutoRound.cpp
  Formats/Awq.cpp
  Formats/Bitsandbytes.cpp
  Formats/Codec.cpp
  Formats/CompressedTensors.cpp
  Formats/CompressedTensorsCodec.cpp
  Formats/Conventions.cpp
  Formats/Dense.cpp
  Formats/Fp8.cpp
  Formats/Gptq.cpp
  Formats/GptqCodec.cpp
  Formats/Int8.cpp
  Formats/Matrix.cpp
  Formats/Mlx.cpp
  Formats/MlxAllowList.cpp
  Formats/MlxManifest.cpp
  Formats/ModelOpt.cpp
  Formats/Mxfp4.cpp
  Formats/Registry.cpp
  Formats/Sdnq.cpp
  Formats/SdnqCodec.cpp
  Formats/SdnqForm.cpp
  Formats/SdnqTypes.cpp
  LINKS QFuseCheckpoint QFuseDialect)

qfuse_library(Models
  Models/Decoder.cpp
  Models/Experts.cpp
  Models/Graph.cpp
  Models/InternLm2.cpp
  Models/InternVl.cpp
  Models/Llama.cpp
  Models/PartBuilder.cpp
  Models/Presets.cpp
  Models/Qwen35.cpp
  Models/Qwen3Moe.cpp
  Models/Qwen3Vl.cpp
  Models/Registry.cpp
  Models/Rope.cpp
  Models/Step35.cpp
  Models/Tower.cpp
  Models/UnreadKeys.cpp
  LINKS QFuseCheckpoint QFuseDialect)

set(programs bench.c bench.h bench_cuda.py calls.c)
list(TRANSFORM programs PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/Driver/Run/Programs/)
qfuse_embed(EmbeddedPrograms.cpp getProgramFile ${programs}
  ${CMAKE_CURRENT_SOURCE_DIR}/Driver/Commands/Plan.html
  $<TARGET_FILE:qfuse-cuda-simulator>)

qfuse_library(Driver
  EmbeddedPrograms.cpp
  Driver/Commands/Bench.cpp
  Driver/Commands/BenchBundle.cpp
  Driver/Commands/BenchModel.cpp
  Driver/Commands/BenchProgram.cpp
  Driver/Commands/BenchTower.cpp
  Driver/Commands/CheckpointFolder.cpp
  Driver/Commands/Companions.cpp
  Driver/Commands/Compare.cpp
  Driver/Commands/Compile.cpp
  Driver/Commands/Depfile.cpp
  Driver/Commands/Dequantize.cpp
  Driver/Commands/Digests.cpp
  Driver/Commands/Pack.cpp
  Driver/Commands/Plan.cpp
  Driver/Commands/PlanHtml.cpp
  Driver/Commands/PlanJson.cpp
  Driver/Commands/PlanText.cpp
  Driver/Commands/Quantize.cpp
  Driver/Commands/Verify.cpp
  Driver/Compilation.cpp
  Driver/Import/BuildGraph.cpp
  Driver/Import/CheckForward.cpp
  Driver/Import/Forward.cpp
  Driver/Import/Import.cpp
  Driver/Import/Inventory.cpp
  Driver/Import/Policy.cpp
  Driver/Import/Sources.cpp
  Driver/Import/Tensors.cpp
  Driver/ImportFlags.cpp
  Driver/Layer.cpp
  Driver/Object/Backend.cpp
  Driver/Object/DeviceCode.cpp
  Driver/Object/Header.cpp
  Driver/Object/Object.cpp
  Driver/Object/SharedLibrary.cpp
  Driver/Object/Simulate.cpp
  Driver/Object/Tables.cpp
  Driver/Pipelines.cpp
  Driver/Run/Gpu.cpp
  Driver/Run/KernelTimer.cpp
  Driver/Run/LoadedModel.cpp
  Driver/Run/ModelImage.cpp
  Driver/Run/QemuRunner.cpp
  Driver/Run/Timing.cpp
  Driver/Run/Trial.cpp
  Driver/Run/Work.cpp
  Driver/Weights/Computation.cpp
  Driver/Weights/FragmentPacker.cpp
  Driver/Weights/Packer.cpp
  Driver/Weights/RandomRows.cpp
  Driver/Weights/Reference.cpp
  Driver/Weights/Rounding.cpp
  Driver/Weights/RowSource.cpp
  Driver/Weights/TensorWriter.cpp
  Driver/Weights/WeightsDirectory.cpp
  Driver/Weights/WeightsFile.cpp
  LINKS QFuseConversion QFuseFormats QFuseModels QFuseRuntime lldELF lldCommon
    ${CMAKE_DL_LIBS})
