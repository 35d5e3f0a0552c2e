// RUN: qfuse-opt %s --qfuse-to-llvm | FileCheck %s

// CHECK:      llvm.func @task({{.*}}target_cpu = "x86-64-v4", target_features = #llvm.target_features<["+avx512vnni", "+fast-dpwssd"]>
func.func private @task(%begin: index, %end: index, %scratch: memref<?xi8>, %value: f32)
    attributes {qfuse.isa = "x86-64-avx512"} {
  return
}

// CHECK:      llvm.func @task.thunk(
// CHECK:        %[[CAPTURES:.+]] = llvm.load %arg0 : !llvm.ptr -> !llvm.struct<(f32)>
// CHECK:        %[[VALUE:.+]] = llvm.extractvalue %[[CAPTURES]][0]
// CHECK:        llvm.call @task(%arg1, %arg2, {{.*}}, %[[VALUE]])
// CHECK:      llvm.func @entry(
// CHECK:        %[[SLOT:.+]] = llvm.alloca
// CHECK:        %[[STRETCHES:.+]] = llvm.alloca
// CHECK:        %[[THUNK:.+]] = llvm.mlir.addressof @task.thunk
// CHECK:        llvm.call @qfuse_run_parallel(%arg0, %[[THUNK]], %[[SLOT]], %arg1, %[[STRETCHES]])
func.func @entry(%pool: !qfuse.pool, %count: index, %value: f32)
    attributes {qfuse.isa = "x86-64-avx512"} {
  qfuse.parallel @task(%value) count %count on %pool : f32
  return
}

// A buffer is 48 bytes, of which the second word is its rows.
// CHECK-LABEL: llvm.func @bound(%arg0: !llvm.ptr
// CHECK:         %[[BUFFER:.+]] = llvm.getelementptr %arg0[96]
// CHECK:         llvm.getelementptr %[[BUFFER]][8]
func.func @bound(%bindings: !qfuse.bindings) attributes {qfuse.isa = "x86-64-avx512"} {
  %0:4 = qfuse.binding %bindings[2] : memref<?xi8>
  return
}

// CHECK: llvm.func @_mlir_ciface_layer(
func.func @layer(%weights: memref<?xi8>) attributes {qfuse.isa = "x86-64-avx512"} {
  return
}
