// RUN: qfuse-opt %s --qfuse-apply-adapters | FileCheck %s

!rows = tensor<?x2xf32>

qfuse.param @head.weight linear : tensor<2x2xf32>
func.func @head(%x: !rows) -> !rows {
  %w = qfuse.weight @head.weight : tensor<2x2xf32>
  %y = qfuse.matmul %x, %w : !rows, tensor<2x2xf32> -> !rows
  return %y : !rows
}

// CHECK-LABEL: func.func private @block(
// CHECK-SAME: %[[X:.+]]: tensor<?x2xf32>, %[[ADAPTER:.+]]: tensor<?x1xf32>)
// CHECK: %[[PRODUCT:.+]] = call @head(%[[X]])
// CHECK: %[[RANKS:.+]] = call @head.lora_down(%[[X]])
// CHECK: %[[GAINS:.+]] = qfuse.read @head.lora_gains
// CHECK: %[[KEPT:.+]] = linalg.generic {{.*}} ins(%[[RANKS]] :
// CHECK: tensor.extract %[[ADAPTER]]
// CHECK: tensor.extract %[[GAINS]]
// CHECK: %[[MORE:.+]] = call @head.lora_up(%[[KEPT]])
// CHECK: %[[SUM:.+]] = qfuse.add %[[MORE]], %[[PRODUCT]]
// CHECK: return %[[SUM]]
func.func private @block(%x: !rows) -> !rows {
  %y = call @head(%x) : (!rows) -> !rows
  return %y : !rows
}

// CHECK: qfuse.entry @forward inputs [embeddings, batch, wanted, adapter]
qfuse.entry @forward inputs [embeddings, batch, wanted] outputs [logits]
    model #qfuse.language<hidden_size = 2, vocabulary = 2, max_positions = 8,
                          hidden = [], stop_tokens = []> {adapters = ["one"]}

// The wanted rows take their adapters with them.
// CHECK: func.func private @forward({{.*}}, %[[ALL:[^:]+]]: tensor<?x1xf32>)
// CHECK: call @block(%{{.+}}, %[[ALL]])
// CHECK: %[[WANTED:.+]] = qfuse.take_rows %{{.+}} of %[[ALL]]
// CHECK: call @block(%{{.+}}, %[[WANTED]])
func.func private @forward(%x: !rows, %batch: !qfuse.batch, %wanted: index) -> !rows {
  %all = call @block(%x) : (!rows) -> !rows
  %some = qfuse.take_rows %wanted of %all for %batch : !rows
  %y = call @block(%some) : (!rows) -> !rows
  return %y : !rows
}

// CHECK: qfuse.param @head.lora_down.weight linear : tensor<1x2xbf16>
// CHECK: qfuse.param @head.lora_up.weight linear : tensor<2x1xbf16>
// CHECK: qfuse.array @head.lora_gains[2]
// CHECK-NOT: qfuse.factors
qfuse.factors "head" : bf16 {down = dense<1.0> : tensor<1x2xf32>,
    up = dense<2.0> : tensor<2x1xf32>, gains = dense<[[0.0], [0.5]]> : tensor<2x1xf32>}
