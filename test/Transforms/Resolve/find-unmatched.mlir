// RUN: qfuse-opt %s --qfuse-find-unmatched --split-input-file --verify-diagnostics | FileCheck %s

// A norm, an alias, a shadowed match and one of an entry's two rules all count.
// CHECK: qfuse.unmatched = ["head", "gone*"]
qfuse.rule skip name = "norm" from "skips"
qfuse.rule skip name = "other.name" from "skips"
qfuse.rule skip pattern = "^a$" entry = "a" from "skips"
qfuse.rule skip name = "head" from "skips"
qfuse.rule skip pattern = "^gone" entry = "gone*" from "skips"
qfuse.rule set pattern = "a" kind = embedding bits = 2 entry = "twice" from "widths"
qfuse.rule set pattern = "a" bits = 3 entry = "twice" from "widths"
qfuse.rule quantize kind = embedding from "default"
qfuse.modules ["norm"]
qfuse.param @a.weight linear : tensor<8x8xf32> {aliases = ["other.name"]}

// -----

// expected-warning @+1 {{'LM_head' matches no layer, since its letter case differs from 'lm_head'}}
module {
  qfuse.rule skip name = "LM_head" from "skips"
  qfuse.param @model.lm_head.weight linear : tensor<8x8xf32>
}

// -----

// expected-error @+1 {{--set 'b' matches no layer}}
qfuse.rule skip pattern = "b" strength = override entry = "b" from "--set"
qfuse.param @c.weight linear : tensor<8x8xf32>
