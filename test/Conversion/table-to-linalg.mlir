// RUN: qfuse-opt %s --convert-qfuse-to-linalg --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-DAG: %[[TABLE:.+]] = arith.constant dense<[0.000000e+00, 2.000000e+00, -0.000000e+00, -2.000000e+00]>
// CHECK:     tensor.extract %[[TABLE]]
!w = tensor<8x8x!quant.any<u2:f32>, #qfuse.scheme<scale = f16, table = "e1m0">>
qfuse.param @a.weight linear : !w
func.func @a(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %w = qfuse.weight @a.weight : !w
  %y = qfuse.matmul %x, %w : tensor<1x8xf32>, !w -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// -----

// expected-error @+1 {{has no lowering to linalg}}
qfuse.param @a.weight linear
    : tensor<8x8x!quant.any<i4:f32>, #qfuse.scheme<scale = f16, sides = <rank = 1>>>
