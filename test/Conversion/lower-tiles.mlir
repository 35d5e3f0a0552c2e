// RUN: qfuse-opt %s --qfuse-lower-tiles --split-input-file | FileCheck %s

// CHECK-LABEL: func.func @vnni
// CHECK-NEXT:    llvm.call_intrinsic "llvm.x86.avx512.vpdpbusd.512"(%arg0, %arg1, %arg2)
func.func @vnni(%s: vector<16xi32>, %c: vector<64xi8>, %v: vector<64xi8>) -> vector<16xi32>
    attributes {qfuse.isa = "x86-64-avx512"} {
  %0 = qfuse.dot %s, %c, %v : vector<16xi32>, vector<64xi8>
  return %0 : vector<16xi32>
}

// CHECK-LABEL: func.func @avx2
// CHECK:         %[[PAIRS:.+]] = llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"(%arg1, %arg2)
// CHECK:         %[[SUM:.+]] = arith.addi %arg0, %[[PAIRS]]
// CHECK:         llvm.inline_asm has_side_effects "", "=x,0" %[[SUM]]
func.func @avx2(%s: vector<16xi16>, %c: vector<32xi8>, %v: vector<32xi8>) -> vector<16xi16>
    attributes {qfuse.isa = "x86-64-avx2"} {
  %0 = qfuse.dot %s, %c, %v : vector<16xi16>, vector<32xi8>
  return %0 : vector<16xi16>
}

// The high field moves from bit 2 to bit 4, as 16-bit words.
// CHECK-LABEL: func.func @unpack
// CHECK:         arith.constant dense<3855> : vector<16xi16>
// CHECK:         arith.shli
// CHECK:         arith.constant dense<12336> : vector<16xi16>
// CHECK:         arith.ori
func.func @unpack(%low: vector<32xi8>, %high: vector<32xi8>) -> vector<32xi8>
    attributes {qfuse.isa = "x86-64-avx2"} {
  %0 = qfuse.unpack %low, %high shifts [4, 2] widths [4, 2] : vector<32xi8>
  return %0 : vector<32xi8>
}

// CHECK-LABEL: func.func @no_f16c
// CHECK-NOT:     arith.extf
// CHECK:         return
func.func @no_f16c(%h: vector<4xf16>) -> vector<4xf32> attributes {qfuse.isa = "x86-64-baseline"} {
  %0 = arith.extf %h : vector<4xf16> to vector<4xf32>
  return %0 : vector<4xf32>
}

// -----

// CHECK-LABEL: func.func @emulated
// CHECK-NEXT:    call @dot.i32x16
// CHECK:       func.func private @dot.i32x16{{.*}}qfuse.isa = "x86-64-baseline"
// CHECK-NOT:     llvm.x86
module attributes {qfuse.emulated = ["x86-64-avx512"]} {
  func.func @emulated(%s: vector<16xi32>, %c: vector<64xi8>) -> vector<16xi32>
      attributes {qfuse.isa = "x86-64-avx512"} {
    %0 = qfuse.dot %s, %c, %c : vector<16xi32>, vector<64xi8>
    return %0 : vector<16xi32>
  }
}
