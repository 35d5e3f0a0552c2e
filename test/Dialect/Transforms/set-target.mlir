// RUN: qfuse-opt %s --qfuse-set-target | FileCheck %s --check-prefix=HOST
// RUN: qfuse-opt %s --qfuse-set-target=target=x86-64 --qfuse-set-target | FileCheck %s --check-prefix=KEPT
// RUN: not qfuse-opt %s --qfuse-set-target=target=z80 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// HOST: qfuse.target = "x86-64-{{avx512|avx2|baseline}}"
// KEPT: qfuse.target = "x86-64"
// UNKNOWN: no back end for the target 'z80'
module {}
