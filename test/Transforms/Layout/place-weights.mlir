// RUN: qfuse-opt %s --qfuse-place-weights | FileCheck %s
// RUN: grep -v ^qfuse.entry %s | qfuse-opt --qfuse-place-weights | not grep offset

#layout = #qfuse.layout<block = 64, strip = 16>
qfuse.entry @main
func.func private @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }

// A strip takes 2048 bytes, and an array whole cache lines.
// CHECK: @first.weight[3] {offset = 8192
qfuse.array @first.weight[3]
// CHECK: @a.weight {{.*}}offset = 0
qfuse.param @a.weight linear : tensor<17x64xf16, #layout>
// CHECK: @"e.{0..1}.weight" {{.*}}offset = 4096
qfuse.param @"e.{0..1}.weight" linear : tensor<16x64xf16, #layout>
// CHECK: @second.weight[64] {offset = 8256
qfuse.array @second.weight[64]
