// RUN: qfuse-opt %s | qfuse-opt | FileCheck %s
// RUN: qfuse-opt %s --mlir-print-op-generic | qfuse-opt | FileCheck %s

// CHECK-DAG: #[[$LAYOUT:.+]] = #qfuse.layout<scheme = <group = 269, offset = bias, scale = f32>, planes = [4, 2], block = 96, strip = 16>
// CHECK-DAG: #[[$BLOCKS:.+]] = #qfuse.blocks<k = 538, group = 269, block = 96>
#layout = #qfuse.layout<scheme = <group = 269, offset = bias, scale = f32>,
                        planes = [4, 2], block = 96, strip = 16>
!weight = tensor<32x538x!quant.any<u6:f32>, #layout>
!packed = tensor<?x544x!quant.any<i8:f32>, #qfuse.blocks<k = 538, group = 269, block = 96>>

// CHECK: qfuse.rule skip name = "lm_head.weight" suffix = ".weight" from "skips"
qfuse.rule skip suffix = ".weight" name = "lm_head.weight" from "skips"
// CHECK: qfuse.rule set pattern = "q|k" bits = 6 floor group = -1 offset = zero ragged = short strength = guess from "x"
qfuse.rule set pattern = "q|k" bits = 6 floor group = -1 offset = zero
    ragged = short strength = guess from "x"
// CHECK: qfuse.modules ["norm"]
qfuse.modules ["norm"]

// CHECK: qfuse.param @a.weight embedding : tensor<8x?xf32> {stored = [#qfuse.stored<bits = 4, k = 64, group = 64, type = f16, lacks = "zero_point">]}
qfuse.param @a.weight embedding : tensor<8x?xf32>
    {stored = [#qfuse.stored<bits = 4, k = 64, group = 64, type = f16, lacks = "zero_point">]}
// CHECK: qfuse.param @"experts.{0..3,7}.weight" linear bias : tensor<32x538x!quant.any<u6:f32>, #[[$LAYOUT]]>
qfuse.param @"experts.{0..3,7}.weight" linear bias : !weight

// CHECK-LABEL: func.func @layer
func.func @layer(%x: tensor<?x538xf32>, %e: index) -> tensor<?x32xf32> {
  // CHECK: %[[W:.+]] = qfuse.weight @"experts.{0..3,7}.weight"[%arg1]
  %w = qfuse.weight @"experts.{0..3,7}.weight"[%e] : !weight
  // CHECK: %[[B:.+]] = qfuse.bias @"experts.{0..3,7}.weight"[%arg1] : tensor<32xf32>
  %b = qfuse.bias @"experts.{0..3,7}.weight"[%e] : tensor<32xf32>
  // CHECK: %[[A:.+]] = qfuse.pack_activations %arg0 {{.*}} #[[$BLOCKS]]>
  %a = qfuse.pack_activations %x : tensor<?x538xf32> -> !packed
  // CHECK: qfuse.matmul %[[A]], %[[W]] bias %[[B]]
  %y = qfuse.matmul %a, %w bias %b : !packed, !weight, tensor<32xf32> -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

// CHECK: qfuse.kernel @kernel int8 : tensor<?x538x
qfuse.kernel @kernel int8 : tensor<?x538x!quant.any<u6:f32>, #layout>
func.func private @task(index, index, memref<?xi8>, index)

// CHECK-LABEL: func.func @scheduled
func.func @scheduled(%pool: !qfuse.pool, %bytes: memref<?xi8>, %x: memref<?x538xf32>,
                     %y: memref<?x?xf32>, %i: index) {
  // CHECK: qfuse.pack_row @kernel %arg2[%arg4] into %arg1[%arg4]
  qfuse.pack_row @kernel %x[%i] into %bytes[%i] : memref<?x538xf32>, memref<?xi8>
  %s = qfuse.scratch : memref<?xi8>
  // CHECK: qfuse.run @kernel tile <rows = 6, strips = 4, staging = panel> {{.*}} using %0
  qfuse.run @kernel tile <rows = 6, strips = 4, staging = panel> %bytes[%i to %i], %bytes[%i]
      into %y[%i] using %s : memref<?xi8>, memref<?xi8>, memref<?x?xf32>, memref<?xi8>
  // CHECK: qfuse.parallel @task(%arg4) count %arg4 on %arg0 : index
  qfuse.parallel @task(%i) count %i on %pool : index
  return
}
