// RUN: qfuse-opt %s --qfuse-legalize-groups --mlir-print-local-scope --verify-diagnostics | FileCheck %s

!codes = !quant.any<i4:f32>
// expected-warning @+1 {{groups of fewer than 8 weights are padded, and slow: 'tiny'}}
module {
  // CHECK: @even {{.*}}block = 64>
  qfuse.param @even linear : tensor<8x128x!codes, #qfuse.scheme<group = 64, scale = f16>>
  // CHECK: @odd {{.*}}block = 104>
  qfuse.param @odd linear : tensor<8x202x!codes, #qfuse.scheme<group = 101, scale = f16>>
  // CHECK: @prime {{.*}}block = 96>
  qfuse.param @prime linear : tensor<8x4304x!codes, #qfuse.scheme<group = 269, scale = f16>>
  // CHECK: @channel {{.*}}block = 128>
  qfuse.param @channel linear : tensor<8x8192x!codes, #qfuse.scheme<scale = f16>>
  // CHECK: @dense {{.*}}#qfuse.layout<block = 128>
  qfuse.param @dense linear : tensor<8x4304xbf16>
  // CHECK: @tiny {{.*}}block = 4>
  qfuse.param @tiny linear : tensor<8x64x!codes, #qfuse.scheme<group = 2, scale = f16>>
}
