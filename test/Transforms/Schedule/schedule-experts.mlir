// RUN: qfuse-opt %s --qfuse-resolve | FileCheck %s --check-prefix=SPLIT
// RUN: qfuse-opt %s --qfuse-resolve --convert-qfuse-to-linalg | FileCheck %s --check-prefix=LINALG
// RUN: qfuse-opt %s --qfuse-resolve --qfuse-fuse --qfuse-legalize=target=x86-64-avx2 --qfuse-layout \
// RUN:   --qfuse-schedule-forward | FileCheck %s

!rows = tensor<?x64xf32>
qfuse.rule quantize name = "experts.1.w" bits = 3 from "one is narrower"
qfuse.rule quantize bits = 4 group = 64 from "default"

qfuse.param @"experts.{0..2}.w.weight" linear : tensor<32x64xf32>
func.func @"experts.{0..2}.w"(%x: !rows, %expert: index, %zeros: tensor<?x32xf32>) -> tensor<?x32xf32> {
  %w = qfuse.weight @"experts.{0..2}.w.weight"[%expert] : tensor<32x64xf32>
  %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                                      affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %w : !rows, tensor<32x64xf32>) outs(%zeros : tensor<?x32xf32>) -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

qfuse.entry @forward inputs [embeddings] outputs [hidden]
    model #qfuse.language<hidden_size = 64, vocabulary = 64, max_positions = 9,
                          hidden = [1], stop_tokens = []>

// SPLIT: %[[MOST:.+]] = qfuse.weight @"experts.{0,2}.w.weight" :
// SPLIT: %[[ONE:.+]] = qfuse.weight @"experts.{1}.w.weight" :
// SPLIT: qfuse.grouped_matmul {{.*}} in %[[MOST]], %[[ONE]] {numbers = [array<i32: 0, 2>, array<i32: 1>]}

// LINALG-LABEL: func.func @forward
// LINALG-NOT:     qfuse.grouped_matmul
// LINALG-COUNT-2: linalg.matmul

// One loop chooses, one sorts, one gathers and one multiplies. The last two have code for each
// stack, and none for each expert.
// CHECK-LABEL: func.func @"forward.x86-64-avx2"
// CHECK:         scf.forall
// CHECK:         memref.get_global @constant
// CHECK:         scf.forall
// CHECK:           memref.store
// CHECK:         scf.forall
// CHECK-COUNT-2:   qfuse.pack_row
// CHECK-NOT:       qfuse.pack_row
// CHECK:         scf.forall
// CHECK:           qfuse.run @i4_
// CHECK:           qfuse.run @i3_
// CHECK:       memref.global "private" constant @constant : memref<12xi8> = dense<[0, 0, 0, 0, 3, 0, 0, 0, 1,
func.func private @forward(%x: !rows) -> !rows {
  %scores = qfuse.columns %x[0 for 3 every 64] : (!rows) -> tensor<?x3xf32>
  %experts = qfuse.top_k %scores : (tensor<?x3xf32>) -> tensor<?x2xi32>
  %w = qfuse.weight @"experts.{0..2}.w.weight" : tensor<32x64xf32>
  %y = qfuse.grouped_matmul %x by %experts in %w {numbers = [array<i32: 0, 1, 2>]}
      : (!rows, tensor<?x2xi32>, tensor<32x64xf32>) -> !rows
  return %y : !rows
}
