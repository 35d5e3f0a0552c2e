// RUN: qfuse-opt %s --qfuse-legalize=target=x86-64-avx2 --qfuse-schedule-forward | FileCheck %s

!rows = tensor<?x12xf32>

// CHECK: qfuse.tower {embedding_size = 48 : i64, entries = [@"tower.x86-64-avx2"]
qfuse.tower @tower {patch_size = 2, merge = 2, embedding_size = 48}

// The workspace grows with the image, and holds the keys and values too.
// CHECK-LABEL: func.func @"tower.x86-64-avx2"
// CHECK-SAME:    %[[WORKSPACE:arg4]]: memref<?xi8>, %{{arg5}}: memref<?xi8>, %[[ROWS:arg6]]: index
// CHECK:         %[[ROUNDED:.+]] = arith.addi %[[ROWS]], %c511
// CHECK:         %[[CHUNKS:.+]] = arith.divui %[[ROUNDED]], %c512
// CHECK:         %[[OFFSET:.+]] = arith.muli %[[CHUNKS]],
// CHECK:         memref.view %[[WORKSPACE]][%[[OFFSET]]]
// CHECK:         qfuse.patches
// CHECK:         qfuse.append
// CHECK:         qfuse.attend {{.*}} to %{{[^ ,]+}} from %c0
// CHECK-NOT:     qfuse.attend
// CHECK:         arith.divui %{{.+}}, %c4
func.func @tower(%ids: tensor<?xi32>, %places: tensor<?x3xi32>, %pixels: tensor<?x?x3xf32>)
    -> tensor<?x48xf32> attributes {qfuse.part} {
  %0 = qfuse.patches %places of %pixels {size = 2, frames = 1} : (tensor<?x3xi32>, tensor<?x?x3xf32>) -> !rows
  %1 = qfuse.attention %0, %0, %0 {head_size = 4} : !rows, !rows
  %2 = qfuse.merge %1 : !rows -> tensor<?x48xf32>
  return %2 : tensor<?x48xf32>
}
