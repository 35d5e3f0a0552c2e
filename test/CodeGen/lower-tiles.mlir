// RUN: qfuse-opt %s --qfuse-lower-tiles --cse --split-input-file | FileCheck %s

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
// CHECK-NEXT:    call @dot.4u.i32x16
// CHECK:       func.func private @dot.4u.i32x16{{.*}}qfuse.isa = "x86-64-baseline"
// CHECK-NOT:     llvm.x86
module attributes {qfuse.emulated = ["x86-64-avx512"]} {
  func.func @emulated(%s: vector<16xi32>, %c: vector<64xi8>) -> vector<16xi32>
      attributes {qfuse.isa = "x86-64-avx512"} {
    %0 = qfuse.dot %s, %c, %c : vector<16xi32>, vector<64xi8>
    return %0 : vector<16xi32>
  }
}

// -----

// CHECK-LABEL: func.func @i8mm
// CHECK-NEXT:    %[[S:.+]] = llvm.call_intrinsic "llvm.aarch64.neon.sdot"(%arg0, %arg1, %arg2)
// CHECK-NEXT:    llvm.call_intrinsic "llvm.aarch64.neon.smmla"(%[[S]], %arg1, %arg2)
func.func @i8mm(%s: vector<4xi32>, %c: vector<16xi8>, %v: vector<16xi8>) -> vector<4xi32>
    attributes {qfuse.isa = "aarch64-i8mm"} {
  %0 = qfuse.dot signed %s, %c, %v : vector<4xi32>, vector<16xi8>
  %1 = qfuse.matrix_dot %0, %c, %v
  return %1 : vector<4xi32>
}

// sdot would misread codes over 127.
// CHECK-LABEL: func.func @unsigned_codes
// CHECK-NOT:     sdot
// CHECK:         return
func.func @unsigned_codes(%s: vector<4xi32>, %c: vector<16xi8>) -> vector<4xi32>
    attributes {qfuse.isa = "aarch64-dotprod"} {
  %0 = qfuse.dot %s, %c, %c : vector<4xi32>, vector<16xi8>
  return %0 : vector<4xi32>
}

// Both steps' high fields are masked at once, by 0x33.
// CHECK-LABEL: func.func @two_steps
// CHECK:         %[[MASK:.+]] = arith.constant dense<51> : vector<16xi8>
// CHECK:         arith.andi %{{.+}}, %[[MASK]]
// CHECK-NOT:     dense<51>
// CHECK:         return
func.func @two_steps(%low: vector<16xi8>, %high: vector<16xi8>) -> (vector<16xi8>, vector<16xi8>)
    attributes {qfuse.isa = "aarch64-neon"} {
  %0 = qfuse.unpack %low, %high shifts [0, 2] widths [4, 2] : vector<16xi8>
  %1 = qfuse.unpack %low, %high shifts [4, 6] widths [4, 2] : vector<16xi8>
  return %0, %1 : vector<16xi8>, vector<16xi8>
}
