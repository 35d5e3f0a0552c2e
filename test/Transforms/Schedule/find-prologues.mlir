// DEFINE: %{rest} = --qfuse-layout --qfuse-generalize --qfuse-decompose --qfuse-simplify-formulas \
// DEFINE:   --qfuse-form-dispatches --qfuse-find-prologues
// RUN: qfuse-opt %S/Inputs/mlp.mlir --qfuse-fuse --qfuse-legalize=target=vulkan %{rest} | FileCheck %s
// RUN: qfuse-opt %S/Inputs/mlp.mlir --qfuse-fuse --qfuse-legalize=target=x86-64-avx2 %{rest} \
// RUN:   | not grep qfuse.prologue

// The norm is cheap, and only the matmuls that follow read it.
// CHECK-LABEL: func.func private @mlp
// CHECK:         qfuse.dispatch rows
// CHECK-NOT:     qfuse.dispatch
// CHECK:         qfuse.prologue
// CHECK:         qfuse.dispatch panels
// CHECK:           qfuse.matmul
