// RUN: qfuse-opt %s --qfuse-legalize-activations --mlir-print-local-scope | FileCheck %s -D"TYPE=!quant.any<i8:f32>"
// RUN: qfuse-opt %s --qfuse-legalize-activations=activations=f32 --mlir-print-local-scope | FileCheck %s -DTYPE=f32

!q = tensor<8x4304x!quant.any<i4:f32>, #qfuse.layout<scheme = <group = 269, scale = f16>, block = 96>>
!d = tensor<8x4304xbf16, #qfuse.layout<block = 128>>

func.func @both(%x: tensor<?x4304xf32>, %q: !q, %d: !d) -> (tensor<?x8xf32>, tensor<?x8xf32>) {
  // CHECK: %[[A:.+]] = qfuse.pack_activations %arg0 {{.*}} -> tensor<?x4352x[[TYPE]], #qfuse.blocks<k = 4304, group = 269, block = 96>>
  // CHECK: qfuse.matmul %[[A]], %arg1
  %0 = qfuse.matmul %x, %q : tensor<?x4304xf32>, !q -> tensor<?x8xf32>
  // CHECK: qfuse.pack_activations %arg0 {{.*}} -> tensor<?x4304xf32, #qfuse.blocks<k = 4304, group = 4304, block = 128>>
  %1 = qfuse.matmul %x, %d : tensor<?x4304xf32>, !d -> tensor<?x8xf32>
  return %0, %1 : tensor<?x8xf32>, tensor<?x8xf32>
}
