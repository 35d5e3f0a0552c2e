// RUN: qfuse-opt %s --qfuse-digest-forward > %t
// RUN: sed 's/@block/@renamed/' %s | qfuse-opt --qfuse-digest-forward >> %t
// RUN: sed 's/arith.addf/arith.mulf/' %s | qfuse-opt --qfuse-digest-forward >> %t
// RUN: FileCheck %s < %t

// A name changes nothing, and an op within a callee's formula does.
// CHECK:     qfuse.entry @main {digest = "[[DIGEST:[0-9a-f]+]]"
// CHECK:     qfuse.entry @main {digest = "[[DIGEST]]"
// CHECK:     qfuse.entry @main {digest = "
// CHECK-NOT: [[DIGEST]]

!rows = tensor<?x64xf32>
qfuse.entry @main
func.func private @main(%x: !rows) -> !rows {
  %y = call @block(%x) : (!rows) -> !rows
  return %y : !rows
}
func.func private @block(%x: !rows) -> !rows {
  %y = linalg.map { arith.addf } ins(%x, %x : !rows, !rows) outs(%x : !rows)
  return %y : !rows
}
