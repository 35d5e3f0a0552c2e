// RUN: qfuse-opt %s --qfuse-assign-layouts --mlir-print-local-scope --split-input-file --verify-diagnostics | FileCheck %s

!w = tensor<8x64xf16, #qfuse.layout<block = 64>>
module attributes {qfuse.target = "x86-64"} {
  // CHECK: qfuse.param @a.weight {{.*}}block = 64, strip = 16, bias = true>
  qfuse.param @a.weight linear bias : !w
  func.func @a(%x: tensor<?x64xf32>) -> tensor<?x8xf32> {
    %w = qfuse.weight @a.weight : !w
    // CHECK-NOT: qfuse.bias
    %b = qfuse.bias @a.weight : tensor<8xf32>
    // CHECK: qfuse.matmul %arg0, %0 :
    %y = qfuse.matmul %x, %w bias %b : tensor<?x64xf32>, !w, tensor<8xf32> -> tensor<?x8xf32>
    return %y : tensor<?x8xf32>
  }
}

// -----

!w = tensor<8x64xf16, #qfuse.layout<block = 64>>
module attributes {qfuse.target = "x86-64"} {
  // expected-error @+1 {{'a' adds a bias that is not its own}}
  qfuse.param @a.weight linear : !w
  func.func @a(%x: tensor<?x64xf32>, %b: tensor<8xf32>) -> tensor<?x8xf32> {
    %w = qfuse.weight @a.weight : !w
    %y = qfuse.matmul %x, %w bias %b : tensor<?x64xf32>, !w, tensor<8xf32> -> tensor<?x8xf32>
    return %y : tensor<?x8xf32>
  }
}
