// RUN: qfuse-opt %s --qfuse-generate-kernels --cse | FileCheck %s

qfuse.kernel @k int8 : tensor<?x128x!quant.any<u6:f32>,
    #qfuse.layout<scheme = <group = 64, offset = bias, scale = f16>, planes = [4, 2], block = 64, strip = 16>>

// Step 0 is the low field of each plane, and step 1 the next. The sums are 16
// bits wide, and at 6 bits are widened after 4 steps of two vectors.
// CHECK-LABEL: func.func private @"k.x86-64-avx2.rows1"
// CHECK:         %[[CODES:.+]] = qfuse.unpack %{{.+}}, %{{.+}} shifts [0, 0] widths [4, 2] : vector<32xi8>
// CHECK:         qfuse.dot %{{.+}}, %[[CODES]], %{{.+}} : vector<16xi16>, vector<32xi8>
// CHECK:         qfuse.unpack {{.*}} shifts [4, 2] widths [4, 2]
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
