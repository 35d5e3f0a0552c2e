// RUN: qfuse-opt %s --qfuse-generate-gpu-kernels --cse --split-input-file | FileCheck %s

module attributes {qfuse.target = "cuda-sm80"} {
  qfuse.kernel @k bf16 : tensor<?x1024x!quant.any<u6:f32>,
      #qfuse.layout<scheme = <group = 64, offset = zero, scale = f16>, planes = [4, 2], block = 64, strip = 16, fragments = true>>

  // CHECK: qfuse.program @p {{.*}} grids [#qfuse.grid<rows = 2, columns = 16, {{.*}}<rows = 16, columns = 64,
  qfuse.program @p multiply of @k tiles [
      #qfuse.warp_tile<up_to = 2, method = mma, rows = 2, warps = 2>,
      #qfuse.warp_tile<method = mma, rows = 16, warps = 4, stages = 3>]

  // Six bits are a load of four words and one of two. The warps meet only after
  // their loop.
  // CHECK-LABEL: gpu.func @p_0
  // CHECK:         gpu.thread_id x upper_bound 64
  // CHECK:         scf.for
  // CHECK:           qfuse.load {{.*}}vector<4xi32>
  // CHECK:           qfuse.load {{.*}}vector<2xi32>
  // CHECK:           nvvm.ldmatrix
  // CHECK-COUNT-4:   nvvm.mma.sync {{.*}}mma_type<bf16>
  // CHECK-NOT:       gpu.barrier
  // CHECK:           scf.yield
  // CHECK:         gpu.barrier

  // Two step groups are under way before the loop, which has one barrier. The
  // second eight rows are loaded before the first are multiplied.
  // CHECK-LABEL: gpu.func @p_1
  // CHECK-COUNT-2: nvvm.cp.async.commit.group
  // CHECK:         nvvm.cp.async.wait.group 1
  // CHECK:         scf.for
  // CHECK:           gpu.barrier
  // CHECK:           nvvm.cp.async.shared.global {{.*}}cg
  // CHECK-COUNT-4:   nvvm.ldmatrix
  // CHECK-COUNT-8:   nvvm.mma.sync
  // CHECK-NOT:       gpu.barrier
  // CHECK:           nvvm.cp.async.wait.group 1
}

// -----

// Only the tile with matrices asks about subgroups.
module attributes {qfuse.target = "vulkan"} {
  qfuse.kernel @k f16 : tensor<?x128x!quant.any<i4:f32>,
      #qfuse.layout<scheme = <group = 64, scale = f16>, planes = [4], block = 64, strip = 16, fragments = true>>

  qfuse.program @q multiply of @k tiles [
      #qfuse.warp_tile<up_to = 1, method = bytes, rows = 1, warps = 2>,
      #qfuse.warp_tile<method = matrix16, rows = 64, warps = 8, stages = 1>,
      #qfuse.warp_tile<rows = 1, warps = 2>]

  // CHECK-LABEL: gpu.func @q_0
  // CHECK-NOT:     subgroup
  // CHECK-COUNT-16: qfuse.dot_bytes
  // CHECK-LABEL: gpu.func @q_1
  // CHECK:         gpu.subgroup_id
  // CHECK-COUNT-4: spirv.KHR.CooperativeMatrixMulAdd {{.*}}16x16xf16
  // CHECK-LABEL: gpu.func @q_2
  // CHECK-NOT:     {{subgroup|dot_bytes|spirv}}
  // CHECK:         gpu.return
}
