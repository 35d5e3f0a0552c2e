// A norm, a gated MLP and a residual.
!rows = tensor<?x128xf32>
!w = tensor<128x128x!quant.any<i4:f32>, #qfuse.scheme<group = 64, scale = f16>>
qfuse.param @gate.weight linear : !w
func.func @gate(%x: !rows) -> !rows {
  %w = qfuse.weight @gate.weight : !w
  %y = qfuse.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}
qfuse.param @up.weight linear : !w
func.func @up(%x: !rows) -> !rows {
  %w = qfuse.weight @up.weight : !w
  %y = qfuse.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}
qfuse.param @down.weight linear : !w
func.func @down(%x: !rows) -> !rows {
  %w = qfuse.weight @down.weight : !w
  %y = qfuse.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}
qfuse.array @gains[128]

func.func @mlp(%x: !rows) -> !rows {
  %gains = qfuse.read @gains : tensor<128xf32>
  %0 = qfuse.rms_norm %x, %gains {epsilon = 0.5 : f32} : (!rows, tensor<128xf32>) -> !rows
  %1 = call @gate(%0) : (!rows) -> !rows
  %2 = qfuse.activate silu %1 : (!rows) -> !rows
  %3 = call @up(%0) : (!rows) -> !rows
  %4 = arith.mulf %2, %3 : !rows
  %5 = call @down(%4) : (!rows) -> !rows
  %6 = qfuse.add %5, %x : (!rows, !rows) -> !rows
  return %6 : !rows
}
