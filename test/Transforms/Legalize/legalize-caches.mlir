// RUN: qfuse-opt %s --qfuse-legalize-caches=bits=8 | FileCheck %s

!cache = !qfuse.cache<heads = 2, size = 4, window = 9>

// CHECK: qfuse.state @cache : !qfuse.cache<heads = 2, size = 4, window = 9, bits = 8>
qfuse.state @cache : !cache

// CHECK: func.func private @block({{.*}}bits = 8>
// CHECK:   qfuse.write_cache {{.*}} -> !qfuse.cache<heads = 2, size = 4, window = 9, bits = 8>
// CHECK:   qfuse.write_cache {{.*}} -> !qfuse.cache<heads = 2, size = 4, local = true>
func.func private @block(%k: tensor<?x8xf32>, %old: !cache, %batch: !qfuse.batch) {
  %0 = qfuse.write_cache %k, %k to %old for %batch : tensor<?x8xf32>, !cache -> !cache
  %1 = qfuse.write_cache %k, %k : tensor<?x8xf32> -> !qfuse.cache<heads = 2, size = 4, local = true>
  return
}
