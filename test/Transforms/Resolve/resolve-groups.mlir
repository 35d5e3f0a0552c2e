// RUN: qfuse-opt %s --qfuse-resolve-groups | FileCheck %s

#four = #qfuse.choice<quantized = true, bits = 4>
qfuse.rule set pattern = "auto" group_per_level = 4 from "auto"
qfuse.rule set pattern = "dense" ragged = dense from "dense"
qfuse.rule set pattern = "short" ragged = short from "short"
qfuse.rule set group = 64 ragged = divisor from "default"

// CHECK: @even.weight {{.*}}group = 64>
qfuse.param @even.weight linear : tensor<8x1152xf32> {choice = #four}
// CHECK: @k4304.weight {{.*}}group = 269>, reason = "default; 64 does not divide 4304"
qfuse.param @k4304.weight linear : tensor<8x4304xf32> {choice = #four}
// Two groups of 65 would do, but the count must be below 130 / 64.
// CHECK: @k130.weight {{.*}}group = 130>
qfuse.param @k130.weight linear : tensor<8x130xf32> {choice = #four}
// CHECK: @k1000.weight {{.*}}group = 100>
qfuse.param @k1000.weight linear : tensor<8x1000xf32> {choice = #four}
// CHECK: @k40.weight {{.*}}group = 40>
qfuse.param @k40.weight linear : tensor<8x40xf32> {choice = #four}
// CHECK: @short.weight {{.*}}quantized = true, bits = 4, group = 64>
qfuse.param @short.weight linear : tensor<8x160xf32> {choice = #four}
// CHECK: @dense.weight {{.*}}quantized = false
qfuse.param @dense.weight linear : tensor<8x160xf32> {choice = #four}
// CHECK: @auto.weight {{.*}}group = 1024>
qfuse.param @auto.weight linear : tensor<8x2048xf32> {choice = #qfuse.choice<quantized = true, bits = 8>}
