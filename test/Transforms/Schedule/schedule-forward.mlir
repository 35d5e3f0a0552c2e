// RUN: qfuse-opt %s --qfuse-legalize=target=x86-64-avx2 --qfuse-layout --qfuse-schedule-forward \
// RUN:   --duplicate-function-elimination | FileCheck %s

!rows = tensor<?x64xf32>
!w = tensor<64x64x!quant.any<i4:f32>, #qfuse.scheme<group = 64, scale = f16>>
qfuse.param @a.weight linear : !w
qfuse.param @b.weight linear : !w
func.func @a(%x: !rows) -> !rows {
  %w = qfuse.weight @a.weight : !w
  %y = qfuse.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}
func.func @b(%x: !rows) -> !rows {
  %w = qfuse.weight @b.weight : !w
  %y = qfuse.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}

// Each of the two attentions has 64 tokens of 64 keys and values in f16.
// CHECK: qfuse.forward {cache_bytes = 32768 : i64, entries = [@"forward.x86-64-avx2"]
qfuse.forward @forward {hidden = array<i32>, hidden_size = 64, logits, max_positions = 9,
                        stop_tokens = array<i32>, vocabulary = 64}

// The blocks differ only in their weights, so they are one function.
// CHECK-LABEL: func.func @"forward.x86-64-avx2"
// CHECK-SAME:    qfuse.workspace
// CHECK:         qfuse.lookup
// CHECK-COUNT-2: call @"first.x86-64-avx2"
func.func @forward(%ids: tensor<?xi32>, %given: !rows, %positions: tensor<?xi32>,
                   %seen: tensor<?xi8>, %extent: index, %wanted: index) -> !rows
    attributes {qfuse.part} {
  %w = qfuse.weight @a.weight : !w
  %0 = qfuse.embed %ids, %given, %w : (tensor<?xi32>, !rows, !w) -> !rows
  %1 = call @first(%0, %seen) : (!rows, tensor<?xi8>) -> !rows
  %2 = call @second(%1, %seen) : (!rows, tensor<?xi8>) -> !rows
  %3 = qfuse.tail %wanted of %2 : !rows
  return %3 : !rows
}

// CHECK-LABEL: func.func private @"first.x86-64-avx2"
// CHECK-NOT:     alloc
// CHECK:         qfuse.check_weights
// CHECK:         scf.forall
// CHECK:           qfuse.append
// CHECK:         scf.forall
// CHECK:           qfuse.attend {{.*}}rows = 1
// CHECK:         scf.forall
// CHECK:           qfuse.pack_row
// CHECK:         scf.forall
// CHECK:           qfuse.run
// CHECK-NOT:       scf.forall
// CHECK:           qfuse.combine add
// CHECK-NOT:   func.func private @"second
func.func private @first(%x: !rows, %seen: tensor<?xi8>) -> !rows attributes {qfuse.part} {
  %w = qfuse.weight @a.weight : !w
  %a = qfuse.attention %x, %x, %x, %seen {head_size = 32} : !rows, !rows, tensor<?xi8>
  %y = qfuse.matmul %a, %w then add %x : !rows, !w then !rows -> !rows
  return %y : !rows
}
func.func private @second(%x: !rows, %seen: tensor<?xi8>) -> !rows attributes {qfuse.part} {
  %w = qfuse.weight @b.weight : !w
  %a = qfuse.attention %x, %x, %x, %seen {head_size = 32} : !rows, !rows, tensor<?xi8>
  %y = qfuse.matmul %a, %w then add %x : !rows, !w then !rows -> !rows
  return %y : !rows
}
