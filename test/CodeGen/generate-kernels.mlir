// RUN: qfuse-opt %s --qfuse-generate-kernels --cse | FileCheck %s

qfuse.kernel @k int8 : tensor<?x128x!quant.any<u6:f32>,
    #qfuse.layout<scheme = <group = 64, offset = bias, scale = f16>, planes = [4, 2], block = 64, strip = 16>>

// Step 0 is the low field of each plane, and step 1 the next. The sums are 16
// bits wide, and at 6 bits are widened after 4 steps of two vectors.
// CHECK-LABEL: func.func private @"k.x86-64-avx2.rows1"
// CHECK:         %[[CODES:.+]] = qfuse.unpack %{{.+}}, %{{.+}} shifts [0, 0] widths [4, 2] : vector<32xi8>
// CHECK:         qfuse.dot %{{.+}}, %[[CODES]], %{{.+}} : vector<16xi16>, vector<32xi8>
// CHECK:         qfuse.unpack {{.*}} shifts [4, 4] widths [4, 2]
// CHECK-COUNT-6: qfuse.dot
// CHECK-NEXT:    qfuse.widen
// CHECK:         qfuse.rescale
// CHECK:         vector.maskedstore
// CHECK-LABEL: func.func @pairs
// CHECK-NEXT:    call @"k.x86-64-avx2.rows1"
func.func @pairs(%b: memref<?xi8>, %y: memref<?x?xf32>, %i: index)
    attributes {qfuse.isa = "x86-64-avx2"} {
  qfuse.run @k tile <rows = 1> %b[%i to %i], %b[%i] into %y[%i]
      : memref<?xi8>, memref<?xi8>, memref<?x?xf32>
  return
}

// A panel is unpacked outside the loop over rows, and 32-bit sums need no widening.
// CHECK-LABEL: func.func private @"k.x86-64-avx512.panel2"
// CHECK:         qfuse.unpack {{.*}} : vector<64xi8>
// CHECK:         scf.for {{.*}} to %arg4 step %c2
// CHECK-NOT:     qfuse.{{unpack|widen}}
// CHECK:         qfuse.dot {{.*}} : vector<16xi32>, vector<64xi8>
// CHECK-NOT:     qfuse.{{unpack|widen}}
// CHECK-LABEL: func.func @quads
func.func @quads(%b: memref<?xi8>, %y: memref<?x?xf32>, %i: index)
    attributes {qfuse.isa = "x86-64-avx512"} {
  qfuse.run @k tile <rows = 2, staging = panel> %b[%i to %i], %b[%i] into %y[%i] using %b
      : memref<?xi8>, memref<?xi8>, memref<?x?xf32>, memref<?xi8>
  return
}

qfuse.kernel @arm int8 : tensor<?x8x!quant.any<u8:f32>,
    #qfuse.layout<scheme = <offset = zero, scale = f16>, planes = [8], block = 8, strip = 8>>

// Signed instructions take 8-bit codes less 128. One row takes the plain dot
// product, by lane.
// CHECK-LABEL: func.func private @"arm.aarch64-i8mm.rows1"
// CHECK:         %[[CODES:.+]] = arith.subi {{.*}} : vector<16xi8>
// CHECK:         vector.extract %{{.+}}[0] : i32 from vector<2xi32>
// CHECK:         qfuse.dot signed %{{.+}}, %[[CODES]]

// Two rows zip two steps into halves, and part their sums again.
// CHECK-LABEL: func.func private @"arm.aarch64-i8mm.rows2"
// CHECK:         vector.shuffle {{.*}} [0, 4, 1, 5]
// CHECK-COUNT-4: qfuse.matrix_dot
// CHECK-NEXT:    vector.shuffle {{.*}} [0, 2, 4, 6]
// CHECK-NEXT:    vector.shuffle {{.*}} [1, 3, 5, 7]
func.func @matrices(%b: memref<?xi8>, %y: memref<?x?xf32>, %i: index)
    attributes {qfuse.isa = "aarch64-i8mm"} {
  qfuse.run @arm tile <rows = 1> %b[%i to %i], %b[%i] into %y[%i]
      : memref<?xi8>, memref<?xi8>, memref<?x?xf32>
  qfuse.run @arm tile <rows = 2> %b[%i to %i], %b[%i] into %y[%i]
      : memref<?xi8>, memref<?xi8>, memref<?x?xf32>
  return
}

// RUN: sed 's/<rows = 2>/<rows = 3, staging = block>/' %s | not qfuse-opt --qfuse-generate-kernels 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ODD
// ODD: expected an even number of rows, since aarch64-i8mm packs them in pairs

// An outlier's step is known only when the code runs, so its planes are shifted
// by a register, and no dot product is needed.
// CHECK-LABEL: func.func private @"k.x86-64-avx2.outliers"
// CHECK-NOT:     qfuse.dot
// CHECK:         arith.shrui %{{.+}}, %{{[0-9]+}} : vector<8xi32>
// CHECK:         vector.fma
func.func @outliers(%b: memref<?xi8>, %y: memref<?x?xf32>, %i: index)
    attributes {qfuse.isa = "x86-64-avx2"} {
  qfuse.add_outliers @k tile <rows = 1> %b[%i to %i], %b[%i] into %y[%i]
      : memref<?xi8>, memref<?xi8>, memref<?x?xf32>
  return
}
