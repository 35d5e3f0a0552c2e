// RUN: qfuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a positive group size, got 0}}
#scheme_c1 = #qfuse.scheme<group = 0, scale = f16>

// -----

// expected-error @+1 {{expected f8E8M0FNU, f8E4M3FN, f16, bf16 or f32 scales}}
#scheme_c2 = #qfuse.scheme<scale = i8>

// -----

// expected-error @+1 {{expected positive sizes}}
#blocks_c1 = #qfuse.blocks<k = 64, group = 64, block = 0>

// -----

// expected-error @+1 {{sizes in range}}
#stored_c1 = #qfuse.stored<bits = 33, k = 64, type = f16>

// -----

// expected-error @+1 {{a power of two to unroll}}
#tile_c1 = #qfuse.tile<rows = 1, unroll = 3>

// -----

// expected-error @+1 {{'*.q' is not a regular expression}}
qfuse.rule skip pattern = "*.q" from "c1"

// -----

// expected-error @+1 {{expected 1 to 32 bits}}
qfuse.rule set bits = 33 from "c2"

// -----

// expected-error @+1 {{expected a positive group size, or -1}}
qfuse.rule set group = 0 from "c2"

// -----

// expected-error @+1 {{cannot give fields when it is a 'skip'}}
qfuse.rule skip bits = 4 from "c3"

// -----

// expected-error @+1 {{expected a name such as}}
qfuse.param @"c1.{3..1}" linear : tensor<8x8xf32>

// -----

// expected-error @+1 {{codes with a #qfuse.scheme}}
qfuse.param @c2 linear : tensor<8x8x!quant.any<u4:f32>>

// -----

// expected-error @+1 {{expected signed codes without an offset}}
qfuse.param @c2 linear : tensor<8x8x!quant.any<u4:f32>, #qfuse.scheme<scale = f16>>

// -----

// expected-error @+1 {{nf4 has 4 bits, not 3}}
qfuse.param @c2 linear : tensor<8x8x!quant.any<u3:f32>, #qfuse.scheme<scale = f16, table = "nf4">>

// -----

// expected-error @+1 {{a rotation must be a power of two}}
qfuse.param @c2 linear
    : tensor<8x24x!quant.any<i4:f32>, #qfuse.scheme<scale = f16, sides = <rotation = 16>>>

// -----

// expected-error @+1 {{add up to 6}}
qfuse.param @c3 linear : tensor<8x8x!quant.any<i6:f32>,
    #qfuse.layout<scheme = <scale = f16>, planes = [4, 1], block = 8, strip = 16>>

// -----

// expected-error @+1 {{expected 'codes' of type 'tensor<8x8xi8>'}}
qfuse.param @c4 linear : tensor<8x8x!quant.any<i4:f32>, #qfuse.scheme<scale = f16>>
    {values = {codes = dense<0> : tensor<8x4xi8>}}

// -----

qfuse.param @p linear : tensor<8x8xf32>
func.func @weight_c1() {
  // expected-error @+1 {{expected the parameter's type}}
  %w = qfuse.weight @p : tensor<8x8xf16>
  return
}

// -----

qfuse.param @p linear : tensor<8x8xf32>
func.func @weight_c2(%member: index) {
  // expected-error @+1 {{takes a member exactly if it reads one of a stack}}
  %w = qfuse.weight @p[%member] : tensor<8x8xf32>
  return
}

// -----

qfuse.param @p linear : tensor<8x8xf32>
func.func @bias_c1() {
  // expected-error @+1 {{expected a parameter with a bias}}
  %b = qfuse.bias @p : tensor<8xf32>
  return
}

// -----

!weight = tensor<8x100x!quant.any<i3:f32>, #qfuse.scheme<group = 64, scale = f16>>
func.func @components_c1(%w: !weight) {
  // expected-error @+1 {{2 scales and offsets per row}}
  %c:3 = qfuse.components %w : !weight -> tensor<8x100xi8>, tensor<8x1xf32>, tensor<8x1xf32>
  return
}

// -----

func.func @matmul_c1(%x: tensor<?x8xf32>, %w: tensor<8x8xi8>) {
  // expected-error @+1 {{expected f16, bf16 or f32 values}}
  %y = qfuse.matmul %x, %w : tensor<?x8xf32>, tensor<8x8xi8> -> tensor<?x8xf32>
  return
}

// -----

func.func @matmul_c2(%x: tensor<?x128xf32>, %w: tensor<8x256xf16>) {
  // expected-error @+1 {{expected 256 input features, got 128}}
  %y = qfuse.matmul %x, %w : tensor<?x128xf32>, tensor<8x256xf16> -> tensor<?x8xf32>
  return
}

// -----

!input = tensor<?x256xf32, #qfuse.blocks<k = 256, group = 256, block = 64>>
!weight = tensor<8x256xf16, #qfuse.layout<block = 128>>
func.func @matmul_c3(%x: !input, %w: !weight) {
  // expected-error @+1 {{in groups of 256 and blocks of 128}}
  %y = qfuse.matmul %x, %w : !input, !weight -> tensor<?x8xf32>
  return
}

// -----

func.func @matmul_c4(%x: tensor<?x8xf32>, %w: tensor<4x8xf16>) {
  // expected-error @+1 {{4 output features}}
  %y = qfuse.matmul %x, %w : tensor<?x8xf32>, tensor<4x8xf16> -> tensor<?x8xf32>
  return
}

// -----

func.func @pack_activations_c1(%x: tensor<?x269xf32>) {
  // expected-error @+1 {{padded to 272}}
  %a = qfuse.pack_activations %x : tensor<?x269xf32>
      -> tensor<?x269xf32, #qfuse.blocks<k = 269, group = 269, block = 96>>
  return
}

// -----

// expected-error @+1 {{expected a weight with a complete layout}}
qfuse.kernel @c1 f32 : tensor<?x8xf16>

// -----

// expected-error @+1 {{expected float activations for a dense weight}}
qfuse.kernel @c2 int8 : tensor<?x8xf16, #qfuse.layout<block = 8, strip = 16>>

// -----

qfuse.kernel @k f32 : tensor<?x8xf16, #qfuse.layout<block = 8, strip = 16>>
func.func @pack_row_c1(%x: memref<?x4xf32>, %b: memref<?xi8>, %i: index) {
  // expected-error @+1 {{expected 8 input features}}
  qfuse.pack_row @k %x[%i] into %b[%i] : memref<?x4xf32>, memref<?xi8>
  return
}

// -----

func.func @run_c2(%y: memref<?x?xf32>, %b: memref<?xi8>, %i: index) {
  // expected-error @+1 {{takes scratch exactly if it stages a panel}}
  qfuse.run @k tile <rows = 6, staging = panel> %b[%i to %i], %b[%i] into %y[%i]
      : memref<?xi8>, memref<?xi8>, memref<?x?xf32>
  return
}

// -----

func.func @parallel_c1(%pool: !qfuse.pool, %i: index) {
  // expected-error @+1 {{expected a task that takes a range}}
  qfuse.parallel @parallel_c1() count %i on %pool
  return
}

// -----

func.func @unpack_c2(%v: vector<32xi8>) {
  // expected-error @+1 {{expected each field to lie within a byte}}
  %c = qfuse.unpack %v shifts [6] widths [4] : vector<32xi8>
  return
}

// -----

func.func @dot_c1(%s: vector<8xi16>, %v: vector<32xi8>) {
  // expected-error @+1 {{4 codes for each i32, or 2 or 1 for each i16}}
  %d = qfuse.dot %s, %v, %v : vector<8xi16>, vector<32xi8>
  return
}

// -----

func.func @widen_c1(%d: vector<8xi32>, %s: vector<8xi16>) {
  // expected-error @+1 {{of one size in bits}}
  %w = qfuse.widen %d, %s : vector<8xi32>, vector<8xi16>
  return
}

// -----

func.func @pair_dot_c1(%s: vector<8xf32>, %w: vector<8xbf16>) {
  // expected-error @+1 {{expected two weights for each sum}}
  %d = qfuse.pair_dot %s, %w, %w : vector<8xf32>, vector<8xbf16>
  return
}

// -----

// expected-error @+1 {{floats with fragments, and else no 16-bit floats but bf16}}
qfuse.kernel @kernel_c3 f16 : tensor<?x64xf16, #qfuse.layout<block = 64, strip = 16>>

// -----

qfuse.kernel @cpu f32 : tensor<?x64xf16, #qfuse.layout<block = 64, strip = 16>>
// expected-error @+1 {{whose layout is in fragments}}
qfuse.program @program_c1 multiply of @cpu tiles [#qfuse.warp_tile<rows = 8, warps = 4>]

// -----

// expected-error @+1 {{expected a region, a kernel}}
qfuse.program @program_c1 rows tiles [#qfuse.warp_tile<rows = 1, warps = 8>]

// -----

// expected-error @+1 {{ops that suit the job}}
qfuse.program @program_c2 attend tiles [#qfuse.warp_tile<rows = 1, warps = 8>] {
^bb0(%rows: i64, %columns: i64):
}

// -----

// expected-error @+1 {{a last tile for any device and any rows}}
qfuse.program @program_c3 rows tiles [#qfuse.warp_tile<method = bytes, rows = 1, warps = 8>]

// -----

func.func @launch_c1(%pool: !qfuse.pool, %one: i64) {
  // expected-error @+1 {{a program that takes so many words}}
  qfuse.launch @absent(%one, %one) on %pool : i64, i64
  return
}

// -----

// expected-error @+1 {{expected sizes in range, and powers of two}}
#warp_tile_c1 = #qfuse.warp_tile<rows = 2, warps = 3>

// -----

// expected-error @+1 {{expected a cluster of 1, 2, 4 or 8, and no stages}}
#warp_tile_c3 = #qfuse.warp_tile<method = mma, rows = 8, warps = 4, stages = 2, spans = 2>

// -----

// expected-error @+1 {{expected rows and stages that suit the method}}
#warp_tile_c2 = #qfuse.warp_tile<method = mma, rows = 8, warps = 4, stages = 1>

// -----

// expected-error @+1 {{expected at most 8 bits, and with them a group}}
#option_c1 = #qfuse.option<bits = 4, bytes = 8>

// -----

// expected-error @+1 {{expected bytes and a divergence in range}}
#option_c2 = #qfuse.option<bytes = 8, divergence = -1.0>

// -----

// expected-error @+1 {{expected valid names of layers, and an option}}
qfuse.sensitivity ["sensitivity_c1"] []
