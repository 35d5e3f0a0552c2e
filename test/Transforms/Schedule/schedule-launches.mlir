// RUN: qfuse-opt %s --qfuse-schedule-launches | FileCheck %s

#codes = #qfuse.layout<scheme = <group = 128, offset = zero, scale = f16>, planes = [4], block = 64, strip = 16, fragments = true>
#dense = #qfuse.layout<block = 64, strip = 16, fragments = true>

module attributes {qfuse.target = "cuda-sm80"} {
  qfuse.kernel @u4 f16 : tensor<?x4096x!quant.any<u4:f32>, #codes>
  qfuse.kernel @dense bf16 narrow : tensor<?x4096xf32, #dense>

  // CHECK: qfuse.param @a.weight {{.*}}entries = [@multiply_u4]
  qfuse.param @a.weight linear : tensor<8192x4096x!quant.any<u4:f32>, #codes> {kernel = @u4}
  qfuse.param @b.weight linear : tensor<100x4096xf32, #dense> {kernel = @dense}

  // CHECK: qfuse.program @multiply_u4 multiply of @u4 tiles
  // CHECK-SAME: <up_to = 2, method = mma, rows = 2, warps = 8, unroll = 4>
  // CHECK-SAME: <method = mma, rows = 64, strips = 2, warps = 8, stages = 4>]

  // Registers hold only one step group of f32 weights.
  // CHECK: qfuse.program @multiply_dense {{.*}}<up_to = 2, method = mma, rows = 2, warps = 8>
}
