// RUN: qfuse-opt %s --qfuse-legalize=target=x86-64-avx2 --mlir-print-local-scope | FileCheck %s

!x = tensor<?x128xf32>
!y = tensor<?x8xf32>
!q = tensor<8x128x!quant.any<i3:f32>, #qfuse.scheme<group = 64, scale = f16>>
!k = tensor<8x128x!quant.any<u8:f32>, #qfuse.scheme<group = 64, offset = bias, scale = f16>>
!v = tensor<8x128x!quant.any<i3:f32>, #qfuse.scheme<group = 32, scale = f16>>
qfuse.param @q.weight linear : !q
qfuse.param @k.weight linear : !k
qfuse.param @v.weight linear : !v

// Widths may differ, and groups may not.
// CHECK-LABEL: func.func private @projections
// CHECK-DAG:     %[[WIDE:.+]] = qfuse.pack_activations %arg0 {{.*}}block = 64
// CHECK-DAG:     %[[NARROW:.+]] = qfuse.pack_activations %arg0 {{.*}}block = 32
// CHECK-NOT:     pack_activations
// CHECK:         qfuse.matmul %[[WIDE]]
// CHECK:         qfuse.matmul %[[WIDE]]
// CHECK:         qfuse.matmul %[[NARROW]]
func.func private @projections(%x: !x) -> (!y, !y, !y) {
  %wq = qfuse.weight @q.weight : !q
  %wk = qfuse.weight @k.weight : !k
  %wv = qfuse.weight @v.weight : !v
  %q = qfuse.matmul %x, %wq : !x, !q -> !y
  %k = qfuse.matmul %x, %wk : !x, !k -> !y
  %v = qfuse.matmul %x, %wv : !x, !v -> !y
  return %q, %k, %v : !y, !y, !y
}

// An order is one weight's own, so its packing is too.
!o = tensor<8x128x!quant.any<i3:f32>, #qfuse.scheme<group = 64, scale = f16, sides = <order = true>>>
qfuse.param @a.weight linear : !o
qfuse.param @b.weight linear : !o
// CHECK-LABEL: func.func private @ordered
// CHECK-DAG:     %[[A:.+]] = qfuse.weight @a.weight
// CHECK-DAG:     %[[B:.+]] = qfuse.weight @b.weight
// CHECK-DAG:     qfuse.pack_activations %arg0 for %[[A]]
// CHECK-DAG:     qfuse.pack_activations %arg0 for %[[B]]
func.func private @ordered(%x: !x) -> (!y, !y) {
  %wa = qfuse.weight @a.weight : !o
  %wb = qfuse.weight @b.weight : !o
  %a = qfuse.matmul %x, %wa : !x, !o -> !y
  %b = qfuse.matmul %x, %wb : !x, !o -> !y
  return %a, %b : !y, !y
}
