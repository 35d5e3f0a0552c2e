// RUN: qfuse-opt %s --qfuse-insert-casts | FileCheck %s --implicit-check-not=qfuse.rule --implicit-check-not=choice

module attributes {qfuse.scale_type = f16, qfuse.dense_type = bf16} {
  qfuse.rule quantize from "default"
  // CHECK: @a.weight linear : tensor<8x64x!quant.any<u3:f32>, #qfuse.scheme<group = 32, offset = zero, scale = f16>>
  qfuse.param @a.weight linear : tensor<8x64xf32>
      {choice = #qfuse.choice<quantized = true, bits = 3, group = 32, offset = zero>}
  // CHECK: @b.weight linear : tensor<8x64xbf16>
  qfuse.param @b.weight linear : tensor<8x64xf32> {choice = #qfuse.choice<quantized = false>}
  // A stored type beats the assumed one.
  // CHECK: @c.weight linear : tensor<8x64x!quant.any<i8:f32>, #qfuse.scheme<scale = f32>>
  qfuse.param @c.weight linear : tensor<8x64xf32> {
      choice = #qfuse.choice<quantized = true, bits = 8, group = -1>,
      stored = [#qfuse.stored<bits = 8, k = 64, type = f32>]}

  func.func @both() -> (tensor<8x64xf32>, tensor<8x64xf32>) {
    // CHECK: %[[CODES:.+]] = qfuse.weight @a.weight
    // CHECK: %[[A:.+]] = quant.dcast %[[CODES]]
    %a = qfuse.weight @a.weight : tensor<8x64xf32>
    // CHECK: %[[B:.+]] = arith.extf
    %b = qfuse.weight @b.weight : tensor<8x64xf32>
    // CHECK: return %[[A]], %[[B]]
    return %a, %b : tensor<8x64xf32>, tensor<8x64xf32>
  }
}
