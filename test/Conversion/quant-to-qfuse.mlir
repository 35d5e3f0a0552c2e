// RUN: qfuse-opt %s --qfuse-fuse | FileCheck %s --implicit-check-not=quant.uniform
// RUN: qfuse verify %s --activations=f32 | FileCheck %s --check-prefix=VERIFY

// VERIFY: over 2 kernels

// CHECK:      qfuse.param @per_tensor.weight linear : tensor<3x2x!quant.any<i8:f32>, #qfuse.scheme<scale = f32>>
// CHECK-SAME{LITERAL}: codes = dense<[[-127, -124], [-126, -123], [-125, 122]]>
// CHECK-SAME:   scales = dense<5.000000e-01>
// CHECK:      qfuse.matmul
!tensor = tensor<2x3x!quant.uniform<i8:f32, 0.5>>
func.func @per_tensor(%x: tensor<?x2xf32>, %init: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %codes = arith.constant dense<[[1, 2, 3], [4, 5, -6]]> : tensor<2x3xi8>
  %q = quant.scast %codes : tensor<2x3xi8> to !tensor
  %w = quant.dcast %q : !tensor to tensor<2x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x2xf32>, tensor<2x3xf32>)
       outs(%init : tensor<?x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// CHECK:      qfuse.param @per_axis.weight linear : tensor<3x2x!quant.any<u8:f32>, #qfuse.scheme<offset = zero, scale = f32>>
// CHECK-SAME{LITERAL}: offsets = dense<[[7.000000e+00], [2.000000e+02], [0.000000e+00]]>
// CHECK:      qfuse.matmul
!axis = tensor<2x3x!quant.uniform<u8:f32:1, {1.0:7, 2.0:200, 3.0}>>
func.func @per_axis(%x: tensor<?x2xf32>, %init: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %codes = arith.constant dense<[[1, 2, 3], [4, 5, 250]]> : tensor<2x3xi8>
  %q = quant.scast %codes : tensor<2x3xi8> to !axis
  %w = quant.dcast %q : !axis to tensor<2x3xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x2xf32>, tensor<2x3xf32>)
       outs(%init : tensor<?x3xf32>) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
