// RUN: qfuse-opt %S/Inputs/mlp.mlir --qfuse-fuse --qfuse-legalize=target=x86-64-avx2 --qfuse-layout \
// RUN:   --qfuse-generalize --qfuse-decompose --qfuse-simplify-formulas --qfuse-form-dispatches \
// RUN:   --qfuse-plan-buffers -o %t
// RUN: qfuse-opt %t --qfuse-distribute | FileCheck %s
// RUN: sed 's/#qfuse.place<result 0>/#qfuse.place<result 1>/' %t | not qfuse-opt --qfuse-distribute 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EDITED

// EDITED: 'qfuse.matmul' op has no places

// CHECK-LABEL: func.func @"mlp.x86-64-avx2"(%arg0: !qfuse.pool, %arg1: !qfuse.bindings)
// CHECK-NOT:     tensor<
// CHECK:         qfuse.check_weights
// CHECK:         scf.forall
// CHECK:           qfuse.scratch
// CHECK:           qfuse.slice rows
// CHECK:           qfuse.pack_row
// CHECK:         scf.forall
// CHECK:           qfuse.run
// CHECK:           qfuse.slice panels
// CHECK-NOT:       scf.forall
// CHECK:           qfuse.run
// CHECK:           qfuse.slice panels
// CHECK-COUNT-2: scf.forall
// CHECK-NOT:     {{scf.forall|memref.copy|tensor<}}
// CHECK:         return
