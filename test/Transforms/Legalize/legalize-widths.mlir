// RUN: qfuse-opt %s --qfuse-legalize-widths --mlir-print-local-scope 2>&1 | FileCheck %s

// CHECK: warning: codes of over 8 bits are expanded to f32, which is large and slow: 'wide'
#scheme = #qfuse.scheme<scale = f16>
// CHECK: @one {{.*}}planes = [1]>
qfuse.param @one linear : tensor<8x8x!quant.any<i1:f32>, #scheme>
// CHECK: @three {{.*}}planes = [2, 1]>
qfuse.param @three linear : tensor<8x8x!quant.any<i3:f32>, #scheme>
// CHECK: @seven {{.*}}planes = [4, 2, 1]>
qfuse.param @seven linear : tensor<8x8x!quant.any<i7:f32>, #scheme>
// CHECK: @eight {{.*}}planes = [8]>
qfuse.param @eight linear : tensor<8x8x!quant.any<i8:f32>, #scheme>
// CHECK: @dense linear : tensor<8x8xf16>
qfuse.param @dense linear : tensor<8x8xf16>
// CHECK: @wide linear : tensor<8x8xf32> {expands = tensor<8x8x!quant.any<i12:f32>
qfuse.param @wide linear : tensor<8x8x!quant.any<i12:f32>, #scheme>
