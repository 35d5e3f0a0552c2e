// RUN: qfuse-opt %s --qfuse-fuse-matmul | FileCheck %s

#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>
!q = tensor<8x8x!quant.any<i4:f32>, #qfuse.scheme<scale = f16>>
!f = tensor<8x8xf32>

// CHECK-LABEL: func.func @bias_as_start
// CHECK-NEXT:    %[[Y:.+]] = qfuse.matmul %arg0, %arg1 bias %arg2
// CHECK-NEXT:    return %[[Y]]
func.func @bias_as_start(%x: !f, %q: !q, %b: tensor<8xf32>) -> !f {
  %w = quant.dcast %q : !q to !f
  %e = tensor.empty() : !f
  %s = linalg.broadcast ins(%b : tensor<8xf32>) outs(%e : !f) dimensions = [0]
  %y = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %w : !f, !f) outs(%s : !f) -> !f
  return %y : !f
}

// One value per row is no bias.
// CHECK-LABEL: func.func @other_start
// CHECK:         %[[Y:.+]] = qfuse.matmul %arg0, %arg1 :
// CHECK:         arith.addf %[[Y]]
func.func @other_start(%x: !f, %q: !q, %b: tensor<8xf32>) -> !f {
  %w = quant.dcast %q : !q to !f
  %e = tensor.empty() : !f
  %s = linalg.broadcast ins(%b : tensor<8xf32>) outs(%e : !f) dimensions = [1]
  %y = linalg.matmul indexing_maps = [#x, #w, #y] ins(%x, %w : !f, !f) outs(%s : !f) -> !f
  return %y : !f
}

// CHECK-LABEL: func.func @through_transpose
// CHECK-NEXT:    %[[Y:.+]] = qfuse.matmul %arg0, %arg1 :
// CHECK-NEXT:    return %[[Y]]
func.func @through_transpose(%x: !f, %q: !q) -> !f {
  %w = quant.dcast %q : !q to !f
  %zeros = arith.constant dense<0.0> : !f
  %t = linalg.transpose ins(%w : !f) outs(%zeros : !f) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %t : !f, !f) outs(%zeros : !f) -> !f
  return %y : !f
}

// The scheme groups along the second axis, which here is N.
// CHECK-LABEL: func.func @wrong_way_round
// CHECK-NOT:     qfuse.matmul
func.func @wrong_way_round(%x: !f, %q: !q, %s: !f) -> !f {
  %w = quant.dcast %q : !q to !f
  %y = linalg.matmul ins(%x, %w : !f, !f) outs(%s : !f) -> !f
  return %y : !f
}
