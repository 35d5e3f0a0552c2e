// RUN: qfuse-opt %s --qfuse-select-layers | FileCheck %s --implicit-check-not=qfuse.param --implicit-check-not=func.func

qfuse.rule keep pattern = "experts\\.[13]\\." from "--only"
qfuse.rule keep name = "b" from "--only"

qfuse.param @a.weight linear : tensor<8x8xf32>
func.func @a() -> tensor<8x8xf32> {
  %w = qfuse.weight @a.weight : tensor<8x8xf32>
  return %w : tensor<8x8xf32>
}
// CHECK: qfuse.param @b.weight
qfuse.param @b.weight linear : tensor<8x8xf32>
// CHECK: qfuse.param @"experts.{1,3}.w.weight"
qfuse.param @"experts.{0..7}.w.weight" linear : tensor<8x8xf32>
