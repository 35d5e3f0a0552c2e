// RUN: qfuse-opt %s --qfuse-merge-blocks | FileCheck %s --implicit-check-not=@second
// RUN: sed 's/call @second/call @first/' %s | not qfuse-opt --qfuse-merge-blocks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TWICE

// TWICE: must give the state's only handle

!rows = tensor<?x64xf32>
!w = tensor<64x64xf16>
!cache = !qfuse.cache<heads = 2, size = 32>
qfuse.param @a.weight linear : !w
qfuse.param @b.weight linear : !w
qfuse.state @one : !cache
qfuse.state @two : !cache
qfuse.entry @forward inputs [embeddings, batch] outputs [hidden]
    model #qfuse.language<hidden_size = 64, vocabulary = 64, max_positions = 9,
                          hidden = [2], stop_tokens = []>

// CHECK-LABEL: func.func private @forward
// CHECK-NEXT:    %[[A:.+]] = qfuse.weight @a.weight
// CHECK-NEXT:    %[[ONE:.+]] = qfuse.open @one
// CHECK-NEXT:    %[[X:.+]] = call @first(%arg0, %arg1, %[[A]], %[[ONE]])
// CHECK-NEXT:    %[[B:.+]] = qfuse.weight @b.weight
// CHECK-NEXT:    %[[TWO:.+]] = qfuse.open @two
// CHECK-NEXT:    call @first(%[[X]], %arg1, %[[B]], %[[TWO]])
func.func private @forward(%x: !rows, %batch: !qfuse.batch) -> !rows {
  %0 = call @first(%x, %batch) : (!rows, !qfuse.batch) -> !rows
  %1 = call @second(%0, %batch) : (!rows, !qfuse.batch) -> !rows
  return %1 : !rows
}

// CHECK-LABEL: func.func private @first
// CHECK-SAME:    tensor<64x64xf16> {qfuse.stored}
// CHECK-NEXT:    qfuse.matmul %arg0, %arg2
func.func private @first(%x: !rows, %batch: !qfuse.batch) -> !rows {
  %w = qfuse.weight @a.weight : !w
  %k = qfuse.matmul %x, %w : !rows, !w -> !rows
  %old = qfuse.open @one : !cache
  %new = qfuse.write_cache %k, %k to %old for %batch : !rows, !cache -> !cache
  %y = qfuse.attention %x, %new for %batch : !rows, !cache
  return %y : !rows
}
func.func private @second(%x: !rows, %batch: !qfuse.batch) -> !rows {
  %w = qfuse.weight @b.weight : !w
  %k = qfuse.matmul %x, %w : !rows, !w -> !rows
  %old = qfuse.open @two : !cache
  %new = qfuse.write_cache %k, %k to %old for %batch : !rows, !cache -> !cache
  %y = qfuse.attention %x, %new for %batch : !rows, !cache
  return %y : !rows
}
