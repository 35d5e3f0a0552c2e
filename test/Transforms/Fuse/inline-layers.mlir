// RUN: qfuse-opt %s --qfuse-inline-layers | FileCheck %s

!rows = tensor<?x8xf32>
qfuse.param @layer.weight linear : tensor<8x8xf16>

// CHECK-LABEL: func.func @layer
// CHECK:         qfuse.matmul
func.func @layer(%x: !rows) -> !rows {
  %w = qfuse.weight @layer.weight : tensor<8x8xf16>
  %y = qfuse.matmul %x, %w : !rows, tensor<8x8xf16> -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func private @block
// CHECK-NEXT:    qfuse.weight @layer.weight
// CHECK-NEXT:    %[[Y:.+]] = qfuse.matmul %arg0
// CHECK-NEXT:    return %[[Y]]
func.func private @block(%x: !rows) -> !rows {
  %y = call @layer(%x) : (!rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func private @forward
// CHECK-NEXT:    call @block
func.func private @forward(%x: !rows) -> !rows {
  %y = call @block(%x) : (!rows) -> !rows
  return %y : !rows
}
