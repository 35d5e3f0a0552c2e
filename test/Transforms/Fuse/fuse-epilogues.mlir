// RUN: qfuse-opt %s --qfuse-fuse-epilogues | FileCheck %s

!rows = tensor<?x8xf32>
!w = tensor<8x8xf16>

// The gate moves below the product that it needs.
// CHECK-LABEL: func.func @gated
// CHECK-NEXT:    %[[UP:.+]] = qfuse.matmul %arg0, %arg2 :
// CHECK-NEXT:    %[[H:.+]] = qfuse.matmul %arg0, %arg1 then silu %[[UP]]
// CHECK-NEXT:    return %[[H]]
func.func @gated(%x: !rows, %gate: !w, %up: !w) -> !rows {
  %g = qfuse.matmul %x, %gate : !rows, !w -> !rows
  %u = qfuse.matmul %x, %up : !rows, !w -> !rows
  %h = qfuse.combine silu %g, %u : (!rows, !rows) -> !rows
  return %h : !rows
}

// Only a sum may take its operands the other way round.
// CHECK-LABEL: func.func @product_second
// CHECK-NEXT:    qfuse.matmul %arg0, %arg1 then add %arg0
// CHECK-NEXT:    qfuse.matmul %arg0, %arg1 :
// CHECK-NEXT:    qfuse.combine relu
func.func @product_second(%x: !rows, %w: !w) -> (!rows, !rows) {
  %0 = qfuse.matmul %x, %w : !rows, !w -> !rows
  %1 = qfuse.combine add %x, %0 : (!rows, !rows) -> !rows
  %2 = qfuse.matmul %x, %w : !rows, !w -> !rows
  %3 = qfuse.combine relu %x, %2 : (!rows, !rows) -> !rows
  return %1, %3 : !rows, !rows
}

// CHECK-LABEL: func.func @activation
// CHECK-NEXT:    %[[H:.+]] = qfuse.matmul %arg0, %arg1 then gelu :
// CHECK-NEXT:    return %[[H]]
func.func @activation(%x: !rows, %w: !w) -> !rows {
  %0 = qfuse.matmul %x, %w : !rows, !w -> !rows
  %1 = qfuse.activate gelu %0 : (!rows) -> !rows
  return %1 : !rows
}

// A matmul does not wait for a row op, and takes no array and no limit.
// CHECK-LABEL: func.func @left_alone
// CHECK-NOT:     then
// CHECK:         return
func.func @left_alone(%x: !rows, %w: !w, %gains: tensor<8xf32>) -> !rows {
  %0 = qfuse.matmul %x, %w : !rows, !w -> !rows
  %1 = qfuse.softmax %x : (!rows) -> !rows
  %2 = qfuse.combine silu %0, %1 : (!rows, !rows) -> !rows
  %3 = qfuse.matmul %2, %w : !rows, !w -> !rows
  %4 = qfuse.combine multiply %3, %gains : (!rows, tensor<8xf32>) -> !rows
  %5 = qfuse.matmul %4, %w : !rows, !w -> !rows
  %6 = qfuse.combine silu %5, %x {limit = 7.0 : f32} : (!rows, !rows) -> !rows
  return %6 : !rows
}

// CHECK-LABEL: func.func @used_twice
// CHECK:         qfuse.combine add
func.func @used_twice(%x: !rows, %w: !w) -> (!rows, !rows) {
  %0 = qfuse.matmul %x, %w : !rows, !w -> !rows
  %1 = qfuse.combine add %0, %x : (!rows, !rows) -> !rows
  return %0, %1 : !rows, !rows
}
