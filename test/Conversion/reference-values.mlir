// The reference lowering of a graph's layer, run. The weights are
// (1 + 1) * 0.5, (3 + 1) * 0.5, (-2 - 0) * 2, (7 - 0) * 2 in the first row.
// REQUIRES: mlir-runner
// RUN: qfuse-opt %s --convert-quant-to-qfuse | FileCheck %s --check-prefix=FUSED
// RUN: qfuse-opt %s --convert-quant-to-qfuse --convert-qfuse-to-linalg \
// RUN:   --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:   --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN: | mlir-runner -e main --entry-point-result=f32 | FileCheck %s

// FUSED: qfuse.matmul
// CHECK: 1.362100e+04
!q = tensor<2x4x!quant.uniform<i4:f32:{0:1, 1:2}, {{0.5:-1, 2.0}, {1.0, 1.0}}>>
func.func private @main() -> f32 {
  %x = arith.constant dense<[[1.0, 10.0, 100.0, 1000.0]]> : tensor<1x4xf32>
  %codes = arith.constant dense<[[1, 3, -2, 7], [0, 0, 0, 0]]> : tensor<2x4xi4>
  %q = quant.scast %codes : tensor<2x4xi4> to !q
  %w = quant.dcast %q : !q to tensor<2x4xf32>
  %zeros = arith.constant dense<0.0> : tensor<1x2xf32>
  %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
           affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
       ins(%x, %w : tensor<1x4xf32>, tensor<2x4xf32>) outs(%zeros : tensor<1x2xf32>) -> tensor<1x2xf32>
  %c0 = arith.constant 0 : index
  %first = tensor.extract %y[%c0, %c0] : tensor<1x2xf32>
  return %first : f32
}
