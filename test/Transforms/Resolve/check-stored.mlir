// RUN: qfuse-opt %s --qfuse-check-stored --split-input-file --verify-diagnostics | FileCheck %s

#four = #qfuse.stored<bits = 4, k = 128, groups = 2, group = 64, offset = zero, type = f16>
// expected-warning @+1 {{'wider' is stored as 4 bits in groups of 64, not 8 bits in groups of 64 (rule); following the tensors}}
module {
  // Constant zero points do not contradict a symmetric rule.
  // CHECK: @agrees.weight {{.*}}bits = 4, group = 64>, reason = "rule"
  qfuse.param @agrees.weight linear : tensor<8x128xf32> {reason = "rule", stored = [#four],
      choice = #qfuse.choice<quantized = true, bits = 4, group = 64>}
  // CHECK: @wider.weight {{.*}}bits = 4, group = 64, offset = zero>, reason = "as stored"
  qfuse.param @wider.weight linear : tensor<8x128xf32> {reason = "rule", stored = [#four],
      choice = #qfuse.choice<quantized = true, bits = 8, group = 64>}
  // CHECK: @guess.weight {{.*}}quantized = false
  qfuse.param @guess.weight linear : tensor<8x128xf32> {reason = "rule",
      stored = [#qfuse.stored<k = 128, type = bf16>],
      choice = #qfuse.choice<quantized = true, bits = 4, group = 64, strength = guess>}
}

// -----

// expected-error @+1 {{'a' is stored as 4 bits in groups of 64, not dense (--set)}}
qfuse.param @a.weight linear : tensor<8x64xf32> {reason = "--set",
    stored = [#qfuse.stored<bits = 4, k = 64, group = 64, type = f16>],
    choice = #qfuse.choice<quantized = false, bits = 4, group = 64, strength = override>}

// -----

// expected-error @+1 {{its tensors can be read in several ways}}
qfuse.param @a.weight linear : tensor<8x192xf32> {reason = "rule",
    stored = [#qfuse.stored<bits = 4, k = 192, groups = 2, type = f16>],
    choice = #qfuse.choice<quantized = true, bits = 4, group = 64>}

// -----

// expected-error @+1 {{missing tensor 'a.zero_point'}}
qfuse.param @a.weight linear : tensor<8x64xf32> {reason = "rule",
    stored = [#qfuse.stored<bits = 4, k = 64, group = 64, type = f16, lacks = "zero_point">],
    choice = #qfuse.choice<quantized = true, bits = 4, group = 64, offset = bias>}

// -----

// The rules give the table of open codes, and the rotation; the tensors give the other sides.
// CHECK: @open.weight {{.*}}table = "e2m1", sides = <rotation = 16, rank = 2>>
qfuse.param @open.weight linear : tensor<8x64xf32> {reason = "rule",
    stored = [#qfuse.stored<bits = 4, k = 64, group = 64, type = f16, open = true, sides = <rank = 2>>],
    choice = #qfuse.choice<quantized = true, bits = 4, group = 64, table = "e2m1",
                           sides = <rotation = 16, rank = 32>>}
