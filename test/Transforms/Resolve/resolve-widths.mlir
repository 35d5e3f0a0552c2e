// RUN: qfuse-opt %s --qfuse-resolve-widths --split-input-file --verify-diagnostics | FileCheck %s

#yes = #qfuse.choice<quantized = true>
qfuse.rule set pattern = "low|high" bits = 6 floor offset = none from "floor"
qfuse.rule set pattern = "low|high" bits = 3 from "later"
qfuse.rule set name = "high" bits = 8 base from "own"
qfuse.rule set bits = 4 base offset = bias from "default"

// CHECK: @plain.weight {{.*}}bits = 4, offset = bias>
qfuse.param @plain.weight linear : tensor<8x8xf32> {choice = #yes}
// The floor is above this layer's base, so it counts...
// CHECK: @low.weight {{.*}}bits = 6>, reason = "floor"
qfuse.param @low.weight linear : tensor<8x8xf32> {choice = #yes}
// ...and below this one's, so the scan goes on.
// CHECK: @high.weight {{.*}}bits = 3, offset = bias>, reason = "later"
qfuse.param @high.weight linear : tensor<8x8xf32> {choice = #yes}
// CHECK: @dense.weight {{.*}}<quantized = false>
qfuse.param @dense.weight linear : tensor<8x8xf32> {choice = #qfuse.choice<quantized = false>}

// -----

// expected-error @+1 {{'a' is quantized, but no rule gives its bits}}
qfuse.param @a.weight linear : tensor<8x8xf32> {choice = #qfuse.choice<quantized = true>}
