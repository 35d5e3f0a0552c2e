// RUN: qfuse-opt %s --qfuse-legalize=target=cuda-sm80 --mlir-print-local-scope --verify-diagnostics | FileCheck %s

!codes = !quant.any<i4:f32>
!prime = tensor<8x4304x!codes, #qfuse.scheme<group = 269, scale = f16>>

// expected-warning @+1 {{a GPU loads activations one by one, which slows many rows: 'prime'}}
module {
  // CHECK: @even {{.*}}block = 64, fragments = true>
  qfuse.param @even linear : tensor<8x256x!codes, #qfuse.scheme<group = 128, scale = f16>>
  // CHECK: @third {{.*}}block = 16, fragments = true>
  qfuse.param @third linear : tensor<8x96x!codes, #qfuse.scheme<group = 48, scale = f16>>
  // CHECK: @prime {{.*}}block = 32, fragments = true>
  qfuse.param @prime linear : !prime

  // Sixteen groups of 269 are padded to 288.
  // CHECK: qfuse.pack_activations {{.*}} -> tensor<?x4608xf16, #qfuse.blocks<k = 4304, group = 269, block = 32>>
  func.func @layer(%x: tensor<?x4304xf32>) -> tensor<?x8xf32> {
    %w = qfuse.weight @prime : !prime
    %y = qfuse.matmul %x, %w : tensor<?x4304xf32>, !prime -> tensor<?x8xf32>
    return %y : tensor<?x8xf32>
  }
}
