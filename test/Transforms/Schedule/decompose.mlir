// RUN: qfuse-opt %s --qfuse-decompose --mlir-print-local-scope | FileCheck %s

!rows = tensor<?x8xf32>

// One formula adds up each head's squares, and another scales it.
// CHECK-LABEL: func.func private @norm
// CHECK:         %[[SQUARES:.+]] = linalg.generic {{.*}}"reduction"
// CHECK:         } -> tensor<?x2xf32>
// CHECK:         linalg.generic {{.*}} ins(%{{.+}}, %[[SQUARES]], %arg1 :
// CHECK:           math.sqrt
// CHECK:         tensor.collapse_shape
func.func private @norm(%x: !rows, %gains: tensor<4xf32>) -> !rows {
  %0 = qfuse.rms_norm %x, %gains {epsilon = 0.5 : f32} : (!rows, tensor<4xf32>) -> !rows
  return %0 : !rows
}

// CHECK-LABEL: func.func private @columns
// CHECK:         affine_map<(d0, d1, d2) -> (d0, d1 * 4 + d2 + 1)>
// CHECK:         qfuse.top_k
func.func private @columns(%x: !rows) -> tensor<?x2xi32> {
  %0 = qfuse.columns %x[1 for 2 every 4] : (!rows) -> tensor<?x4xf32>
  %1 = qfuse.top_k %0 : (tensor<?x4xf32>) -> tensor<?x2xi32>
  return %1 : tensor<?x2xi32>
}
