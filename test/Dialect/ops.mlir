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

// CHECK: qfuse.array @norm.weight[8] {offset = 64 : i64}
qfuse.array @norm.weight[8] {offset = 64}
// CHECK: qfuse.entry @encode inputs [embeddings] outputs [hidden] model #qfuse.language<hidden_size = 8,
qfuse.entry @encode inputs [embeddings] outputs [hidden]
    model #qfuse.language<hidden_size = 8, vocabulary = 8, max_positions = 9, hidden = [0], stop_tokens = []>
func.func private @encode(%x: tensor<?x8xf32>) -> tensor<?x8xf32> { return %x : tensor<?x8xf32> }
// CHECK: qfuse.state @cache : !qfuse.cache<heads = 1, size = 4>
!cache = !qfuse.cache<heads = 1, size = 4>
qfuse.state @cache : !cache
!rows = tensor<?x8xf32>

// CHECK-LABEL: func.func @forward
func.func @forward(%ids: tensor<?xi32>, %given: !rows, %batch: !qfuse.batch, %i: index,
                   %w: tensor<8x8xf16>, %places: tensor<?x3xi32>) -> !rows {
  // CHECK: %[[X:.+]] = qfuse.embed %arg0, %arg1, %arg4
  %x = qfuse.embed %ids, %given, %w : (tensor<?xi32>, !rows, tensor<8x8xf16>) -> !rows
  // CHECK: %[[G:.+]] = qfuse.read @norm.weight
  %g = qfuse.read @norm.weight : tensor<8xf32>
  // CHECK: %[[N:.+]] = qfuse.rms_norm %[[X]], %[[G]] {epsilon
  %n = qfuse.rms_norm %x, %g {epsilon = 0.5 : f32} : (!rows, tensor<8xf32>) -> !rows
  // CHECK: %[[R:.+]] = qfuse.rotation %arg5, %arg0 {frequencies
  %r = qfuse.rotation %places, %ids {frequencies = array<f32: 1.0, 0.5>, scale = 1.0 : f32}
      : (tensor<?x3xi32>, tensor<?xi32>) -> tensor<?x4xf32>
  // CHECK: %[[Q:.+]] = qfuse.rotate %[[N]] by %[[R]]
  %q = qfuse.rotate %n by %r {head_size = 4} : (!rows, tensor<?x4xf32>) -> !rows
  // CHECK: %[[K:.+]] = qfuse.columns %[[Q]][1 for 2 every 4]
  %k = qfuse.columns %q[1 for 2 every 4] : (!rows) -> tensor<?x4xf32>
  // CHECK: %[[OLD:.+]] = qfuse.open @cache
  %old = qfuse.open @cache : !cache
  // CHECK: %[[NEW:.+]] = qfuse.write_cache %[[K]], %[[K]] to %[[OLD]] for %arg2
  %new = qfuse.write_cache %k, %k to %old for %batch : tensor<?x4xf32>, !cache -> !cache
  // CHECK: %[[A:.+]] = qfuse.dispatch own {
  %a = qfuse.dispatch own {
    // CHECK: qfuse.attention %[[Q]], %[[NEW]] for %arg2 {qfuse.places = [#qfuse.place<workspace 64 stride 128>]
    %0 = qfuse.attention %q, %new for %batch
        {qfuse.places = [#qfuse.place<workspace 64 stride 128>]} : !rows, !cache
    qfuse.yield %0 : !rows
  } : !rows
  // CHECK: qfuse.take_rows %arg3 of %[[A]]
  %t = qfuse.take_rows %i of %a for %batch : !rows
  return %t : !rows
}

// CHECK-LABEL: func.func @one_row
func.func @one_row(%b: memref<?xi8>, %row: memref<538xf32>, %x: memref<?x538xf32>,
                   %y: memref<?x?xf32>, %i: index) {
  // CHECK: qfuse.lookup @kernel %arg0[%arg4] into %arg1
  qfuse.lookup @kernel %b[%i] into %row : memref<?xi8>, memref<538xf32>
  // CHECK: qfuse.pack_row {{.*}} and [@kernel] into %arg0
  qfuse.pack_row @kernel %x[%i] into %b[%i] and [@kernel] into %b
      : memref<?x538xf32>, memref<?xi8>, memref<?xi8>
  // CHECK: qfuse.segment %arg0[%arg4]
  %segment:5 = qfuse.segment %b[%i]
  // CHECK: %[[PAGE:.+]] = qfuse.page %{{.+}}[%arg4]
  %page = qfuse.page %segment#4[%i]
  // CHECK: qfuse.append %arg1, %arg1 into %[[PAGE]][%arg4]
  qfuse.append %row, %row into %page[%i] {cache = !qfuse.cache<heads = 269, size = 2>}
      : memref<538xf32>, memref<?xi8>
  return
}
