// RUN: qfuse-opt %s --qfuse-digest-forward > %t
// RUN: sed 's/@block/@renamed/' %s | qfuse-opt --qfuse-digest-forward >> %t
// RUN: sed 's/head_size = 32/head_size = 16/' %s | qfuse-opt --qfuse-digest-forward >> %t
// RUN: FileCheck %s < %t

// A name changes nothing, and an attribute in a callee does.
// CHECK:     qfuse.forward @forward {digest = "[[DIGEST:[0-9a-f]+]]"
// CHECK:     qfuse.forward @forward {digest = "[[DIGEST]]"
// CHECK:     qfuse.forward @forward {digest = "
// CHECK-NOT: [[DIGEST]]

!rows = tensor<?x64xf32>
qfuse.forward @forward {hidden = array<i32>, hidden_size = 64, logits, max_positions = 9,
                        stop_tokens = array<i32>, vocabulary = 64}
func.func @forward(%x: !rows, %seen: tensor<?xi8>) -> !rows attributes {qfuse.part} {
  %y = call @block(%x, %seen) : (!rows, tensor<?xi8>) -> !rows
  return %y : !rows
}
func.func private @block(%x: !rows, %seen: tensor<?xi8>) -> !rows attributes {qfuse.part} {
  %y = qfuse.attention %x, %x, %x, %seen {head_size = 32} : !rows, !rows, tensor<?xi8>
  return %y : !rows
}
