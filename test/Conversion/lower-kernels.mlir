// DEFINE: %{generate} = qfuse compile %root/test/Transforms/Schedule/Inputs/mlp.mlir --stop-after=generate
// DEFINE: %{lower} = qfuse-opt --qfuse-lower-kernels
// RUN: %{generate} --target vulkan | %{lower} | FileCheck %s --check-prefix=SPIRV --implicit-check-not=gpu.func
// RUN: %{generate} --target cuda-sm80 | %{lower} | FileCheck %s --check-prefix=NVVM --implicit-check-not=gpu.func

// SPIRV-DAG: spirv.ConvertUToPtr
// SPIRV-DAG: spirv.ControlBarrier
// SPIRV-DAG: spirv.SDot
// SPIRV-DAG: spirv.KHR.CooperativeMatrixMulAdd

// NVVM-DAG: nvvm.kernel
// NVVM-DAG: nvvm.barrier
// NVVM-DAG: nvvm.cp.async.shared.global
// NVVM-DAG: nvvm.mma.sync
