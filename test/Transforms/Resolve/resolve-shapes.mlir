// RUN: qfuse-opt %s --qfuse-resolve-shapes --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: qfuse.param @a.weight linear : tensor<8x32xf32>
qfuse.param @a.weight linear : tensor<8x?xf32> {
  choice = #qfuse.choice<quantized = true, bits = 8>,
  stored = [#qfuse.stored<bits = 4, k = 64, type = f16>, #qfuse.stored<bits = 8, k = 32, type = f16>]}
// CHECK: func.func @a(%{{.+}}: tensor<?x32xf32>,
func.func @a(%x: tensor<?x?xf32>, %y: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // CHECK: qfuse.weight @a.weight : tensor<8x32xf32>
  %w = qfuse.weight @a.weight : tensor<8x?xf32>
  %0 = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
           affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
       ins(%x, %w : tensor<?x?xf32>, tensor<8x?xf32>) outs(%y : tensor<?x8xf32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{'a' should have 6 bits, which the shapes of its tensors do not allow}}
qfuse.param @a.weight linear : tensor<8x?xf32> {
  choice = #qfuse.choice<quantized = true, bits = 6>,
  stored = [#qfuse.stored<bits = 4, k = 64, type = f16>, #qfuse.stored<bits = 8, k = 32, type = f16>]}
