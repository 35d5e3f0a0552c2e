// RUN: qfuse-opt %s --qfuse-set-target=target=vulkan --qfuse-add-chooser --qfuse-add-chooser \
// RUN:   | FileCheck %s
// RUN: qfuse-opt %s --qfuse-set-target=target=x86-64-avx2 --qfuse-add-chooser | not grep qfuse.choose

qfuse.entry @forward inputs [embeddings] outputs [logits] model #qfuse.language<
    hidden_size = 8, vocabulary = 8, max_positions = 4, hidden = [], stop_tokens = []>
func.func private @forward(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %y = math.exp %x : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK:      qfuse.entry @qfuse.choose
// CHECK-NEXT: func.func private @qfuse.choose(%[[LOGITS:.+]]: tensor<?x8xf32>) -> tensor<?x1xi32>
// CHECK:        qfuse.top_k %[[LOGITS]]
// CHECK-NOT:  qfuse.entry
