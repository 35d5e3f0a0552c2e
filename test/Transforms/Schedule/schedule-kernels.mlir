// RUN: qfuse-opt %s --qfuse-schedule-kernels | FileCheck %s

#layout = #qfuse.layout<scheme = <group = 64, scale = f16>, planes = [4], block = 64, strip = 16>
module attributes {qfuse.target = "x86-64"} {
  qfuse.kernel @k int8 : tensor<?x2048x!quant.any<i4:f32>, #layout>
  // CHECK: entries = [@"k.x86-64-amx", @"k.x86-64-avx512", @"k.x86-64-avx512bw", @"k.x86-64-avxvnni", @"k.x86-64-avx2", @"k.x86-64-baseline"]
  qfuse.param @a.weight linear : tensor<99x2048x!quant.any<i4:f32>, #layout> {kernel = @k}
}

// CHECK-LABEL: func.func @"k.x86-64-avx2"
// CHECK-SAME:    qfuse.isa = "x86-64-avx2", qfuse.scratch = {{[0-9]+}} : i64, qfuse.workspace =
// CHECK:         scf.for {{.*}} step %c576
// CHECK:           scf.forall
// CHECK:             qfuse.pack_row @k
// CHECK:           scf.forall
// Few rows stream their weights.
// CHECK:             scf.if
// CHECK-NEXT:          qfuse.run @k tile <rows = 1,
// CHECK:               qfuse.run @k tile <rows = 4, staging = block
// Many rows share staged panels.
// CHECK:               %[[SCRATCH:.+]] = qfuse.scratch
// CHECK:               qfuse.run @k tile <rows = 6, staging = panel, repeat = 4{{.*}} using %[[SCRATCH]]
