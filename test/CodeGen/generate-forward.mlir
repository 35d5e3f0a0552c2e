// RUN: qfuse-opt %s --qfuse-generate-forward | FileCheck %s --implicit-check-not=math.exp

!rows = memref<?x?xf32>
!bytes = memref<?xi8>
!cache = !qfuse.cache<heads = 1, size = 16>
!wide = memref<?x20xf32>

// The row's own factor is read once. Whole registers follow, and then what is left.
// CHECK-LABEL: func.func @formula
// CHECK:         memref.load %arg1[%arg2]
// CHECK:         scf.for
// CHECK-NOT:       memref.load
// CHECK:           arith.divf {{.*}} : vector<8xf32>
// CHECK:         arith.divf {{.*}} : vector<4xf32>
// CHECK-NOT:     linalg.generic
func.func @formula(%x: !wide, %sums: memref<?xf32>, %row: index) attributes {qfuse.isa = "x86-64-avx2"} {
  qfuse.slice rows[%row] {
    linalg.generic {indexing_maps = [affine_map<(m, i) -> (m)>, affine_map<(m, i) -> (m, i)>],
                    iterator_types = ["parallel", "parallel"]}
        ins(%sums : memref<?xf32>) outs(%x : !wide) {
    ^bb0(%sum: f32, %element: f32):
      %0 = math.exp %element : f32
      %1 = arith.divf %0, %sum : f32
      linalg.yield %1 : f32
    }
  }
  return
}

// Two passes over the state for each token, the second of which stores it.
// CHECK-LABEL: func.func @recur
// CHECK:         scf.for
// CHECK-COUNT-2:   math.sqrt
// CHECK:           scf.for
// CHECK-NOT:         vector.store
// CHECK:           scf.for
// CHECK:             vector.store {{.*}} memref<?xi8>
func.func @recur(%x: !rows, %s: memref<?xi8>, %i: index) attributes {qfuse.isa = "x86-64-avx2"} {
  qfuse.delta_columns %x, %x, %x, %x, %x, %i, %s, %i, %x {count = 32, key_size = 8, value_size = 64, group = 1}
      : !rows, !rows, !rows, !rows, !rows, index, memref<?xi8>, index, !rows
  return
}

// Equal attentions share a function.
// CHECK-LABEL: func.func @twice
// CHECK-NEXT:    call @[[NAME:[^(]+]](
// CHECK-NEXT:    call @[[NAME]](
func.func @twice(%x: !rows, %b: memref<?xi8>, %i: index) attributes {qfuse.isa = "x86-64-avx2"} {
  qfuse.attend %x, %i, %i, %i, %i, %b, %i, %b, %i, %i, %x, %x, %b
      {cache = !cache, rows = 1, group = 2, sharers = 1, stride = 1, scale = 0.25,
       operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0>}
      : !rows, index, index, index, index, !bytes, index, !bytes, index, index, !rows, !rows, !bytes
  qfuse.attend %x, %i, %i, %i, %i, %b, %i, %b, %i, %i, %x, %x, %b
      {cache = !cache, rows = 1, group = 2, sharers = 1, stride = 1, scale = 0.25,
       operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0>}
      : !rows, index, index, index, index, !bytes, index, !bytes, index, index, !rows, !rows, !bytes
  return
}
