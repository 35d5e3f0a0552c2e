// RUN: qfuse-opt %S/Inputs/mlp.mlir --qfuse-fuse --qfuse-legalize=target=x86-64 --qfuse-layout \
// RUN:   --qfuse-generalize --qfuse-decompose --qfuse-simplify-formulas --qfuse-form-dispatches -o %t
// RUN: qfuse-opt %t --qfuse-plan-buffers | FileCheck %s

// CHECK:       qfuse.entry @mlp {{.*}}variants = [@"mlp.x86-64-amx", {{.*}}@"mlp.x86-64-baseline"]

// The norm's rows never leave their task.
// CHECK-LABEL: func.func private @"mlp.x86-64-avx512"
// CHECK-SAME:    qfuse.scratch = {{[0-9]+}} : i64, qfuse.workspace =
// CHECK:         linalg.generic {{.*}}#qfuse.place<scratch 0>
// CHECK:         linalg.generic {{.*}}#qfuse.place<scratch {{[1-9][0-9]*}}>
// CHECK:         qfuse.pack_activations {{.*}}#qfuse.place<workspace 0 stride

// The activation and the product overwrite the gates.
// CHECK:         qfuse.matmul {{.*}}[[GATES:#qfuse.place<workspace [0-9]+ stride 576>]]
// CHECK:         linalg.generic {{.*}}[[GATES]]
// CHECK:         qfuse.matmul
// CHECK-NOT:       [[GATES]]
// CHECK-NEXT:    linalg.generic
// CHECK-SAME:      [[GATES]]

// The first packing is dead by then, and the last matmul writes to the caller.
// CHECK:         qfuse.pack_activations {{.*}}#qfuse.place<workspace 0 stride
// CHECK:         qfuse.matmul {{.*}}#qfuse.place<result 0>
// CHECK:         linalg.generic {{.*}}#qfuse.place<result 0>
// CHECK-NOT:   func.func private @mlp(
