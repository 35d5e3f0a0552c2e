// RUN: qfuse-opt %s --qfuse-resolve-skips --split-input-file | FileCheck %s

qfuse.rule skip name = "moe.gate.weight" suffix = ".weight" from "exact"
qfuse.rule quantize pattern = "kept" entry = "kept" from "first"
qfuse.rule skip pattern = "head" entry = "head" from "second"
qfuse.rule quantize kind = linear from "default"

// CHECK: @moe.gate.weight {{.*}}quantized = false>, reason = "exact"
qfuse.param @moe.gate.weight linear : tensor<8x8xf32>
// CHECK: @moe.gate_proj.weight {{.*}}quantized = true>, reason = "default"
qfuse.param @moe.gate_proj.weight linear : tensor<8x8xf32>
// CHECK: @kept_head.weight {{.*}}quantized = true>, reason = "first 'kept'"
qfuse.param @kept_head.weight linear : tensor<8x8xf32>
// CHECK: @tokens.weight {{.*}}quantized = false>, reason = "no rule quantizes it"
qfuse.param @tokens.weight embedding : tensor<8x8xf32>

// -----

// A stack splits where its members differ, and its function with it.
qfuse.rule skip name = "experts.2.up" from "one"
qfuse.rule quantize from "default"
// CHECK:      qfuse.param @"experts.{0..1,3}.up.weight" {{.*}}quantized = true
// CHECK-NEXT: func.func @"experts.{0..1,3}.up"
// CHECK-NEXT:   qfuse.weight @"experts.{0..1,3}.up.weight"
// CHECK:      qfuse.param @"experts.{2}.up.weight" {{.*}}quantized = false
// CHECK-NEXT: func.func @"experts.{2}.up"
// CHECK-NEXT:   qfuse.weight @"experts.{2}.up.weight"
// CHECK-NOT:  0..3
qfuse.param @"experts.{0..3}.up.weight" linear : tensor<8x8xf32>
func.func @"experts.{0..3}.up"(%e: index) -> tensor<8x8xf32> {
  %w = qfuse.weight @"experts.{0..3}.up.weight"[%e] : tensor<8x8xf32>
  return %w : tensor<8x8xf32>
}

// -----

// A pattern leaves the preferred layers only if it matches none of them.
qfuse.rule skip pattern = "proj" prefer = "^blocks" from "inside"
qfuse.rule skip pattern = "head" prefer = "^blocks" from "outside"
qfuse.rule quantize from "default"
// CHECK: @blocks.proj.weight {{.*}}reason = "inside"
qfuse.param @blocks.proj.weight linear : tensor<8x8xf32>
// CHECK: @last.proj.weight {{.*}}reason = "default"
qfuse.param @last.proj.weight linear : tensor<8x8xf32>
// CHECK: @head.weight {{.*}}reason = "outside"
qfuse.param @head.weight linear : tensor<8x8xf32>
