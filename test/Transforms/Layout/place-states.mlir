// RUN: qfuse-opt %s --qfuse-place-states | FileCheck %s

// A page holds 64 tokens of keys and of values in f16. Floats take whole cache lines.
// CHECK: @first {{.*}}offset = 0
qfuse.state @first : !qfuse.cache<heads = 2, size = 8>
// CHECK: @inputs {{.*}}offset = 0
qfuse.state @inputs : !qfuse.recurrent<17>
// CHECK: @second {{.*}}offset = 4096
qfuse.state @second : !qfuse.cache<heads = 1, size = 8>
// CHECK: @matrices {{.*}}offset = 128
qfuse.state @matrices : !qfuse.recurrent<4>
// Another window makes another group, with pages of its own.
// CHECK: @sliding {{.*}}offset = 0
qfuse.state @sliding : !qfuse.cache<heads = 2, size = 8, window = 100>
