// RUN: qfuse-opt %s --qfuse-generalize | FileCheck %s

!rows = tensor<?x8xf32>

// CHECK-LABEL: func.func private @fused
// CHECK:         linalg.generic {{.*}} ins(%arg0, %arg1 :
// CHECK:           arith.addf
// CHECK-NEXT:      math.exp
// CHECK-NOT:     linalg.generic
func.func private @fused(%x: !rows, %bias: tensor<8xf32>) -> !rows {
  %0 = linalg.broadcast ins(%bias : tensor<8xf32>) outs(%x : !rows) dimensions = [0]
  %1 = arith.addf %x, %0 : !rows
  %2 = math.exp %1 : !rows
  return %2 : !rows
}

// The start of a sum stays a fill.
// CHECK-LABEL: func.func private @summed
// CHECK:         linalg.fill
// CHECK:         linalg.generic {{.*}}"reduction", "parallel"
func.func private @summed(%x: !rows) -> tensor<8xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<8xf32>
  %1 = linalg.fill ins(%zero : f32) outs(%e : tensor<8xf32>) -> tensor<8xf32>
  %2 = linalg.reduce { arith.addf } ins(%x : !rows) outs(%1 : tensor<8xf32>) dimensions = [0]
  return %2 : tensor<8xf32>
}

// Only the reshape that changes the rows is a copy.
// CHECK-LABEL: func.func private @reshaped
// CHECK:         tensor.collapse_shape %arg0 {{.*}} into tensor<?x8xf32>
// CHECK:         linalg.generic {{.*}} outs(%{{.+}} : tensor<?x1x4xf32>)
func.func private @reshaped(%x: tensor<?x2x4xf32>) -> (!rows, tensor<?x4xf32>) {
  %0 = tensor.collapse_shape %x [[0], [1, 2]] : tensor<?x2x4xf32> into !rows
  %1 = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x2x4xf32> into tensor<?x4xf32>
  return %0, %1 : !rows, tensor<?x4xf32>
}
