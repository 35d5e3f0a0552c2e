// RUN: qfuse-opt %s --qfuse-simplify-formulas | FileCheck %s --implicit-check-not=math.tanh

!rows = tensor<?x8xf32>

// CHECK-LABEL: func.func private @scaled
// CHECK:         %[[ROWS:.+]] = tensor.dim %arg0
// CHECK:         tensor.empty(%[[ROWS]])
// CHECK:         linalg.generic
// CHECK-DAG:       tensor.extract %arg1[]
// CHECK-DAG:       math.fma
func.func private @scaled(%x: !rows, %scale: tensor<f32>) -> !rows {
  %c0 = arith.constant 0 : index
  %y = qfuse.activate relu %x : (!rows) -> !rows
  %rows = tensor.dim %y, %c0 : !rows
  %empty = tensor.empty(%rows) : !rows
  %factor = tensor.extract %scale[] : tensor<f32>
  %0 = linalg.generic {indexing_maps = [affine_map<(m, i) -> (m, i)>, affine_map<(m, i) -> (m, i)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%y : !rows) outs(%empty : !rows) {
  ^bb0(%element: f32, %unused: f32):
    %1 = math.tanh %element : f32
    %2 = arith.mulf %1, %factor : f32
    linalg.yield %2 : f32
  } -> !rows
  return %0 : !rows
}
