// RUN: qfuse-opt %s --convert-qfuse-to-linalg | FileCheck %s

!q = tensor<8x100x!quant.any<u3:f32>, #qfuse.scheme<group = 64, offset = bias, scale = f16>>
// CHECK-LABEL: func.func @cast
// CHECK:         %[[CODES:.+]], %[[SCALES:.+]], %[[BIASES:.+]] = qfuse.components %arg0 {{.*}} -> tensor<8x100xi8>, tensor<8x2xf32>, tensor<8x2xf32>
// CHECK:         linalg.generic {{.*}} ins(%[[CODES]]
// CHECK:           %[[GROUP:.+]] = arith.divui %{{.+}}, %c64
// CHECK:           %[[SCALE:.+]] = tensor.extract %[[SCALES]][%{{.+}}, %[[GROUP]]]
// CHECK:           %[[BIAS:.+]] = tensor.extract %[[BIASES]][%{{.+}}, %[[GROUP]]]
// CHECK:           %[[SCALED:.+]] = arith.mulf %{{.+}}, %[[SCALE]]
// CHECK:           arith.addf %[[SCALED]], %[[BIAS]]
func.func @cast(%q: !q) -> tensor<8x100xf32> {
  %w = quant.dcast %q : !q to tensor<8x100xf32>
  return %w : tensor<8x100xf32>
}

// CHECK-LABEL: func.func @fused
// CHECK:         %[[START:.+]] = linalg.broadcast ins(%arg2
// CHECK:         %[[W:.+]] = arith.extf %arg1
// CHECK:         linalg.matmul {{.*}} ins(%arg0, %[[W]] {{.*}} outs(%[[START]]
func.func @fused(%x: tensor<?x4xf32>, %w: tensor<8x4xbf16>, %b: tensor<8xf32>) -> tensor<?x8xf32> {
  %y = qfuse.matmul %x, %w bias %b : tensor<?x4xf32>, tensor<8x4xbf16>, tensor<8xf32> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
