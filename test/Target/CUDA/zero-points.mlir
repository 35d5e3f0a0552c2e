// A zero point that bf16 could not subtract exactly is refused, not rounded.

// RUN: not qfuse compile %s --target cuda-sm80 -o %t/model.o 2>&1 | FileCheck %s
// RUN: sed 's/0.5:201/0.5:16/' %s | qfuse verify - --target cuda-sm80 --activations bf16 --emulate
// CHECK: error: 'layer' has a zero point that is no integer from 0 to 16

!weight = tensor<16x4x!quant.uniform<u4:f32, 0.5:201>>
func.func @layer(%x: tensor<5x16xf32>, %start: tensor<5x4xf32>) -> tensor<5x4xf32> {
  %codes = arith.constant dense<3> : tensor<16x4xi4>
  %q = quant.scast %codes : tensor<16x4xi4> to !weight
  %w = quant.dcast %q : !weight to tensor<16x4xf32>
  %y = linalg.matmul ins(%x, %w : tensor<5x16xf32>, tensor<16x4xf32>)
      outs(%start : tensor<5x4xf32>) -> tensor<5x4xf32>
  return %y : tensor<5x4xf32>
}
