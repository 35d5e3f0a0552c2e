// RUN: qfuse-opt %s --split-input-file --qfuse-set-target | FileCheck %s
// RUN: echo 'module {}' | qfuse-opt --qfuse-set-target=target=x86-64 --qfuse-set-target | FileCheck %s --check-prefix=KEPT
// RUN: not qfuse-opt %s --split-input-file --qfuse-set-target=target=z80 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not qfuse-opt %s --split-input-file --qfuse-set-target=target=x86-64 2>&1 | FileCheck %s --check-prefix=OTHER

// CHECK: qfuse.target = "{{x86-64|aarch64}}-{{[a-z0-9]+}}"
// KEPT: qfuse.target = "x86-64"
// UNKNOWN: no back end for the target 'z80'
module {}

// -----

// CHECK: qfuse.target = "aarch64"
// OTHER: x86-64 code cannot run on arm64-apple-macos
module attributes {qfuse.triple = "arm64-apple-macos"} {}
