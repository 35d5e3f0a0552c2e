// RUN: qfuse-opt %S/Inputs/mlp.mlir --qfuse-fuse --qfuse-legalize=target=x86-64-avx2 --qfuse-layout \
// RUN:   --qfuse-generalize --qfuse-decompose --qfuse-simplify-formulas -o %t
// RUN: qfuse-opt %t --qfuse-form-dispatches | FileCheck %s

// The norm joins the packing of its result.
// CHECK-LABEL:   func.func private @mlp
// CHECK:           qfuse.dispatch rows {
// CHECK-COUNT-2:     linalg.generic
// CHECK:             %[[PACKED:.+]] = qfuse.pack_activations
// CHECK-NEXT:        qfuse.yield %[[PACKED]] :

// The second matmul joins the first, although a formula came between them.
// CHECK:           qfuse.dispatch panels {
// CHECK-NEXT:        qfuse.matmul
// CHECK:             math.exp
// CHECK-NOT:         qfuse.dispatch
// CHECK:             qfuse.matmul
// CHECK-NEXT:        linalg.generic

// Packing needs whole rows, and a matmul all of them.
// CHECK:           qfuse.dispatch rows {
// CHECK-NEXT:        qfuse.pack_activations
// CHECK:           qfuse.dispatch panels {
// CHECK-NEXT:        qfuse.matmul
// CHECK-NEXT:        linalg.generic
// CHECK-NOT:       qfuse.dispatch
