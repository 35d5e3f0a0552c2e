// RUN: qfuse-opt %s --qfuse-outline-tasks --split-input-file --verify-diagnostics | FileCheck %s

// CHECK:      func.func private @fill.task(%[[BEGIN:.+]]: index, %[[END:.+]]: index, %[[SCRATCH:.+]]: memref<?xi8>, %[[VALUE:.+]]: i8)
// CHECK-SAME:   qfuse.isa = "x86-64-avx2"
// CHECK:        scf.for %[[I:.+]] = %[[BEGIN]] to %[[END]]
// CHECK-NEXT:     memref.store %[[VALUE]], %[[SCRATCH]][%[[I]]]
// CHECK:      func.func @fill
// CHECK-NEXT:   qfuse.parallel @fill.task(%arg2) count %arg1 on %arg0 : i8
func.func @fill(%pool: !qfuse.pool, %count: index, %value: i8)
    attributes {qfuse.isa = "x86-64-avx2"} {
  scf.forall (%i) in (%count) {
    %scratch = qfuse.scratch : memref<?xi8>
    memref.store %value, %scratch[%i] : memref<?xi8>
  }
  return
}

// -----

func.func @no_pool(%count: index) {
  // expected-error @+1 {{must be in a function that takes a pool first}}
  scf.forall (%i) in (%count) {}
  return
}
