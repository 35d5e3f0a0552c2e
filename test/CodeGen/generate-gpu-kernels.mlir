// RUN: qfuse-opt %s --qfuse-generate-gpu-kernels --cse | FileCheck %s

qfuse.kernel @k bf16 : tensor<?x1024x!quant.any<u6:f32>,
    #qfuse.layout<scheme = <group = 64, offset = zero, scale = f16>, planes = [4, 2], block = 64, strip = 16, fragments = true>>

// Six bits are a load of four words and one of two. The warps meet once, after
// their loop, and two lanes share each of the 32 outputs.
// CHECK-LABEL: gpu.func @streamed
// CHECK:         gpu.thread_id x upper_bound 64
// CHECK:         scf.for
// CHECK:           vector.load {{.*}}alignment = 16{{.*}}global{{.*}}vector<16xi8>
// CHECK:           vector.load {{.*}}alignment = 8{{.*}}global{{.*}}vector<8xi8>
// CHECK:           nvgpu.ldmatrix
// CHECK-COUNT-4:   nvvm.mma.sync {{.*}}mma_type<bf16>
// CHECK-NOT:       gpu.barrier
// CHECK:           scf.yield
// CHECK:         gpu.barrier
// CHECK:         gpu.shuffle xor
qfuse.launch @streamed of @k tile <rows = 2, warps = 2> up_to 2

// Two step groups are under way before the loop, which has one barrier.
// CHECK-LABEL: gpu.func @staged
// CHECK-COUNT-2: nvvm.cp.async.commit.group
// CHECK:         nvvm.cp.async.wait.group 1
// CHECK:         scf.for
// CHECK:           gpu.barrier
// CHECK:           nvgpu.device_async_copy {{.*}}bypassL1
// CHECK:           vector.load {{.*}}workgroup
// CHECK-COUNT-8:   nvvm.mma.sync
// CHECK:           nvvm.cp.async.wait.group 1
// CHECK-NOT:     gpu.barrier
qfuse.launch @staged of @k tile <rows = 16, warps = 4, stages = 3>
