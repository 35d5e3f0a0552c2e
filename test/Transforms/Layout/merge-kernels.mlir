// RUN: qfuse-opt %s --qfuse-merge-kernels --split-input-file --verify-diagnostics | FileCheck %s

#layout = #qfuse.layout<block = 64, strip = 16>
!a = tensor<?x64xf32, #qfuse.blocks<k = 64, group = 64, block = 64>>

// CHECK:     qfuse.kernel @dense_f16_k64 f32 : tensor<?x64xf16,
// CHECK-NOT: qfuse.kernel
// CHECK:     @narrow.weight {{.*}}kernel = @dense_f16_k64
// CHECK:     @wide.weight {{.*}}kernel = @dense_f16_k64
qfuse.param @narrow.weight linear : tensor<8x64xf16, #layout>
qfuse.param @wide.weight linear : tensor<99x64xf16, #layout>
func.func @narrow(%x: tensor<?x64xf32>) -> tensor<?x8xf32> {
  %w = qfuse.weight @narrow.weight : tensor<8x64xf16, #layout>
  %a = qfuse.pack_activations %x : tensor<?x64xf32> -> !a
  %y = qfuse.matmul %a, %w : !a, tensor<8x64xf16, #layout> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
func.func @wide(%x: tensor<?x64xf32>) -> tensor<?x99xf32> {
  %w = qfuse.weight @wide.weight : tensor<99x64xf16, #layout>
  %a = qfuse.pack_activations %x : tensor<?x64xf32> -> !a
  %y = qfuse.matmul %a, %w : !a, tensor<99x64xf16, #layout> -> tensor<?x99xf32>
  return %y : tensor<?x99xf32>
}

// -----

!w = tensor<64x64xf16, #qfuse.layout<block = 64, strip = 16>>
!a = tensor<?x64xf32, #qfuse.blocks<k = 64, group = 64, block = 64>>
qfuse.param @residual.weight linear : !w
// expected-error @+1 {{'residual' is not a layer}}
func.func @residual(%x: tensor<?x64xf32>, %r: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %w = qfuse.weight @residual.weight : !w
  %a = qfuse.pack_activations %x : tensor<?x64xf32> -> !a
  %y = qfuse.matmul %a, %w : !a, !w -> tensor<?x64xf32>
  %z = arith.addf %y, %r : tensor<?x64xf32>
  return %z : tensor<?x64xf32>
}
