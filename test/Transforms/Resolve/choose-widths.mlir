// RUN: qfuse-opt %s --qfuse-choose-widths --split-input-file --verify-diagnostics | FileCheck %s

// There is room to widen one of two equal layers, and the sensitive one gets it.
// CHECK-NOT: qfuse.budget
// CHECK: qfuse.rule quantize name = "dull" bits = 2 group = 32 from "budget: KL 1.0e-02, at 4 bits 1.0e-03"
// CHECK-NEXT: qfuse.rule quantize name = "keen" bits = 4 group = 32 from "budget: KL 1.0e-02, at 2 bits 1.0e-01"
// CHECK-NEXT: qfuse.rule set offset = bias
// CHECK-NOT: qfuse.sensitivity
qfuse.budget 399 fixed 50 weights 800
qfuse.sensitivity ["dull"] [
  #qfuse.option<bits = 2, group = 32, bytes = 100, divergence = 1.0e-2>,
  #qfuse.option<bits = 4, group = 32, bytes = 200, divergence = 1.0e-3>]
qfuse.sensitivity ["keen"] [
  #qfuse.option<bits = 2, group = 32, bytes = 100, divergence = 1.0e-1>,
  #qfuse.option<bits = 4, group = 32, bytes = 200, divergence = 1.0e-2>]
qfuse.rule set offset = bias from "default"
qfuse.param @dull.weight linear : tensor<8x32xf32>
qfuse.param @keen.weight linear : tensor<8x32xf32>

// -----

// An override of one layer binds those that are joined to it, and the rest make
// room. A tower that was left out has no rule, but takes its widest codes' bytes.
// CHECK: qfuse.rule quantize pattern = "v" bits = 8
// CHECK-NEXT: qfuse.rule quantize name = "k" bits = 8 group = 64
// CHECK-NEXT: qfuse.rule quantize name = "v" bits = 8 group = 64
// CHECK-NEXT: qfuse.rule quantize name = "experts" bits = 4 group = 64
// CHECK-NEXT: qfuse.rule skip name = "odd" from "budget: the format keeps it dense"
// CHECK-NEXT: qfuse.param
qfuse.budget 799 fixed 0 weights 800
qfuse.sensitivity ["k", "v"] [
  #qfuse.option<bits = 4, group = 64, bytes = 100, divergence = 1.0e-5>,
  #qfuse.option<bits = 8, group = 64, bytes = 200, divergence = 1.0e-6>]
qfuse.sensitivity ["experts[{0..1}]"] [
  #qfuse.option<bits = 4, group = 64, bytes = 100, divergence = 1.0>,
  #qfuse.option<bits = 8, group = 64, bytes = 200, divergence = 1.0e-2>]
qfuse.sensitivity ["tower"] [
  #qfuse.option<bits = 4, group = 64, bytes = 100>,
  #qfuse.option<bits = 8, group = 64, bytes = 200>,
  #qfuse.option<bytes = 400>]
qfuse.sensitivity ["odd"] [#qfuse.option<bytes = 200>]
qfuse.rule quantize pattern = "v" bits = 8 strength = override from "--set"
qfuse.param @k.weight linear : tensor<8x64xf32>
qfuse.param @v.weight linear : tensor<8x64xf32>
qfuse.param @"experts[{0..1}].weight" linear : tensor<8x64xf32>
qfuse.param @odd.weight linear : tensor<8x33xf32>

// -----

// expected-error @+1 {{nothing fits the budget of 149 bytes: the least size is 150 bytes, or 1.72bpw}}
qfuse.budget 149 fixed 50 weights 700
qfuse.sensitivity ["a"] [#qfuse.option<bits = 2, group = 32, bytes = 100, divergence = 1.0>]

// -----

qfuse.budget 1000 fixed 0 weights 800
// expected-error @+1 {{--set leaves no way to store 'a'}}
qfuse.sensitivity ["a"] [#qfuse.option<bits = 2, group = 32, bytes = 100, divergence = 1.0>]
qfuse.rule quantize pattern = "a" bits = 7 strength = override from "--set"

// -----

// expected-error @-2 {{expected one qfuse.budget}}
qfuse.sensitivity ["a"] [#qfuse.option<bytes = 100>]
