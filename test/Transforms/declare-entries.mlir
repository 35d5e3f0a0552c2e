// RUN: qfuse-opt %s --qfuse-declare-entries --split-input-file --verify-diagnostics | FileCheck %s

!rows = tensor<?x8xf32>
qfuse.param @layer.weight linear : tensor<8x8xf16>

// CHECK-NOT:   qfuse.entry
// CHECK-LABEL: func.func @layer
func.func @layer(%x: !rows) -> !rows {
  %w = qfuse.weight @layer.weight : tensor<8x8xf16>
  %y = qfuse.matmul %x, %w : !rows, tensor<8x8xf16> -> !rows
  return %y : !rows
}

// CHECK:      qfuse.entry @main
// CHECK-NEXT: func.func private @main
// CHECK-NEXT:   math.exp
// CHECK-NEXT:   call @layer
// CHECK-NOT:  @helper
func.func @main(%x: !rows) -> !rows {
  %0 = call @helper(%x) : (!rows) -> !rows
  %1 = call @layer(%0) : (!rows) -> !rows
  return %1 : !rows
}
func.func private @helper(%x: !rows) -> !rows {
  %0 = math.exp %x : !rows
  return %0 : !rows
}

// -----

func.func @endless(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{'endless' must be defined here as one block, and not be recursive}}
  %0 = call @endless(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
