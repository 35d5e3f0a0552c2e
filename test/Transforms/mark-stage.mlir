// RUN: qfuse-opt %s --qfuse-mark-stage=stage=fuse | FileCheck %s

// CHECK: module attributes {qfuse.stage = "fuse"}
module attributes {qfuse.stage = "resolve"} {}
