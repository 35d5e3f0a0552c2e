// RUN: qfuse-opt %s --qfuse-set-target=cpu=haswell --qfuse-choose-tiles | FileCheck %s --check-prefix=CPU
// RUN: qfuse-opt %s --qfuse-set-target=cpu=znver3 --qfuse-choose-tiles | FileCheck %s --check-prefix=WIDTH
// RUN: qfuse-opt %s --qfuse-set-target=target=x86-64-avx2 \
// RUN:   --qfuse-choose-tiles='int8=rows=3;rows=4,staging=panel,tail=2' | FileCheck %s --check-prefix=OWN
// RUN: not qfuse-opt %s --qfuse-set-target=cpu=haswell --qfuse-choose-tiles='int8=rows=3' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ORDER
// RUN: not qfuse-opt %s --qfuse-set-target=cpu=haswell --qfuse-choose-tiles='int8=rows=4,staging=panel,tail=3' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TAIL
// RUN: not qfuse-opt %s --qfuse-set-target='target=x86-64 cpu=apple-m1' 2>&1 | FileCheck %s --check-prefix=FAMILY

// CPU: qfuse.cpu = "haswell", qfuse.target = "x86-64-avx2"
// CPU: qfuse.kernel @k {{.*}}tiles = {"x86-64-avx2" = [#qfuse.tile<rows = 1,{{.*}}staging = panel
// WIDTH: qfuse.kernel @k {{.*}}[#qfuse.tile<rows = 1, strips = 4,
// OWN: [#qfuse.tile<rows = 3>, #qfuse.tile<rows = 4, staging = panel, tail = 2>]
// ORDER: The last must stage a panel, or repeat an even number of rows
// TAIL: expected a tail that divides
// FAMILY: the CPU apple-m1 does not run x86-64
qfuse.kernel @k int8 : tensor<?x64x!quant.any<i4:f32>,
    #qfuse.layout<scheme = <group = 64, scale = f16>, planes = [4], block = 64, strip = 16>>

// WIDTH: qfuse.kernel @narrow {{.*}}[#qfuse.tile<rows = 1, unroll = 16, prefetch = 2048>
qfuse.kernel @narrow int8 : tensor<?x64x!quant.any<i2:f32>,
    #qfuse.layout<scheme = <group = 64, scale = f16>, planes = [2], block = 64, strip = 16>>
