// RUN: qfuse-opt %s --split-input-file --verify-diagnostics

qfuse.array @gains[8]
func.func @read_c1() {
  // expected-error @+1 {{expected a qfuse.array of this size}}
  %0 = qfuse.read @gains : tensor<9xf32>
  return
}

// -----

func.func @embed_c1(%ids: tensor<?xi32>, %x: tensor<?x8xf32>, %w: tensor<8x4xf16>) {
  // expected-error @+1 {{expected rows as wide as the weight's}}
  %0 = qfuse.embed %ids, %x, %w : (tensor<?xi32>, tensor<?x8xf32>, tensor<8x4xf16>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rms_norm_c1(%x: tensor<?x8xf32>, %g: tensor<3xf32>) {
  // expected-error @+1 {{expected rows of whole pieces}}
  %0 = qfuse.rms_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<3xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rotation_c1(%p: tensor<?x3xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{expected to give rows of 2}}
  %0 = qfuse.rotation %p, %i {frequencies = array<f32: 1.0>, scale = 1.0 : f32}
      : (tensor<?x3xi32>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @rotation_c2(%p: tensor<?x3xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{to stretch them an extent and a limit}}
  %0 = qfuse.rotation %p, %i {frequencies = array<f32: 1.0, 0.5>, scale = 1.0 : f32, stretch = 2.0 : f32}
      : (tensor<?x3xi32>, tensor<?xi32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @rotate_c1(%x: tensor<?x6xf32>, %r: tensor<?x3xf32>) {
  // expected-error @+1 {{expected rows of whole heads, of which an even part turns}}
  %0 = qfuse.rotate %x by %r {head_size = 3} : (tensor<?x6xf32>, tensor<?x3xf32>) -> tensor<?x6xf32>
  return
}

// -----

func.func @columns_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected whole periods that hold the run}}
  %0 = qfuse.columns %x[3 for 2 every 4] : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @add_c1(%x: tensor<?x8xf32>, %y: tensor<?x4xf32>) {
  // expected-error @+1 {{expected operands of equal width}}
  %0 = qfuse.add %x, %y : (tensor<?x8xf32>, tensor<?x4xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @layer_norm_c1(%x: tensor<?x8xf32>, %g: tensor<4xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{expected rows of whole pieces}}
  %0 = qfuse.layer_norm %x, %g, %b {epsilon = 0.5 : f32}
      : (tensor<?x8xf32>, tensor<4xf32>, tensor<8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rotation_c3(%p: tensor<?x3xi32>, %i: tensor<?xi32>) {
  // expected-error @+1 {{an axis of the positions for each frequency}}
  %0 = qfuse.rotation %p, %i {frequencies = array<f32: 1.0>, axes = array<i32: 3>, scale = 1.0 : f32}
      : (tensor<?x3xi32>, tensor<?xi32>) -> tensor<?x2xf32>
  return
}

// -----

func.func @repeat_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{to repeat each column equally often}}
  %0 = qfuse.repeat %x : (tensor<?x8xf32>) -> tensor<?x12xf32>
  return
}

// -----

func.func @top_k_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{no more columns than there are scores}}
  %0 = qfuse.top_k %x : (tensor<?x8xf32>) -> tensor<?x9xi32>
  return
}

// -----

func.func @mix_c1(%x: tensor<?x8xf32>, %w: tensor<?x3xf32>) {
  // expected-error @+1 {{a piece for each weight}}
  %0 = qfuse.mix %x, %w : (tensor<?x8xf32>, tensor<?x3xf32>) -> tensor<?x2xf32>
  return
}

// -----

func.func @patches_c1(%p: tensor<?x3xi32>, %x: tensor<?x?x4xf32>) {
  // expected-error @+1 {{three coordinates and three colours}}
  %0 = qfuse.patches %p of %x {size = 2, frames = 1} : (tensor<?x3xi32>, tensor<?x?x4xf32>) -> tensor<?x12xf32>
  return
}

// -----

func.func @corners_c1(%p: tensor<?x3xi32>, %i: index) {
  // expected-error @+1 {{expected to give rows of 4}}
  %0 = qfuse.corners %p in %i, %i {side = 2} : (tensor<?x3xi32>, index, index) -> tensor<?x3xi32>
  return
}

// -----

func.func @merge_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected to join whole rows}}
  %0 = qfuse.merge %x : tensor<?x8xf32> -> tensor<?x12xf32>
  return
}

// -----

func.func @write_cache_c1(%k: tensor<?x4xf32>, %old: !qfuse.cache<heads = 2, size = 4>, %b: !qfuse.batch) {
  // expected-error @+1 {{expected rows of 8}}
  %0 = qfuse.write_cache %k, %k to %old for %b : tensor<?x4xf32>, !qfuse.cache<heads = 2, size = 4>
      -> !qfuse.cache<heads = 2, size = 4>
  return
}

// -----

func.func @write_cache_c2(%k: tensor<?x8xf32>, %old: !qfuse.cache<heads = 2, size = 4>, %b: !qfuse.batch) {
  %stale = qfuse.attention %k, %old for %b : tensor<?x8xf32>, !qfuse.cache<heads = 2, size = 4>
  // expected-error @+1 {{must be the only user of the handle that it writes}}
  %0 = qfuse.write_cache %k, %k to %old for %b : tensor<?x8xf32>, !qfuse.cache<heads = 2, size = 4>
      -> !qfuse.cache<heads = 2, size = 4>
  return
}

// -----

func.func @attention_c1(%q: tensor<?x12xf32>, %c: !qfuse.cache<heads = 2, size = 4>, %b: !qfuse.batch) {
  // expected-error @+1 {{expected whole heads, in groups of equal size}}
  %0 = qfuse.attention %q, %c for %b : tensor<?x12xf32>, !qfuse.cache<heads = 2, size = 4>
  return
}

// -----

!cache = !qfuse.cache<heads = 2, size = 4, local = true>
func.func @attention_c4(%q: tensor<?x8xf32>, %c: !cache) {
  // expected-error @+1 {{expected a bias of 64 columns, or as many for each head}}
  %0 = qfuse.attention %q, %c bias(%q : tensor<?x8xf32>) : tensor<?x8xf32>, !cache
  return
}

// -----

func.func @attention_c2(%q: tensor<?x8xf32>, %c: !qfuse.cache<heads = 2, size = 4>) {
  // expected-error @+1 {{takes a batch exactly if its cache is a state}}
  %0 = qfuse.attention %q, %c : tensor<?x8xf32>, !qfuse.cache<heads = 2, size = 4>
  return
}

// -----

func.func @convolve_c1(%x: tensor<?x8xf32>, %t: tensor<7x4xf32>, %s: !qfuse.recurrent<24>, %b: !qfuse.batch) {
  // expected-error @+1 {{taps for each column}}
  %0 = qfuse.convolve %x, %t with %s for %b : tensor<?x8xf32>, tensor<7x4xf32>, !qfuse.recurrent<24>
  return
}

// -----

func.func @convolve_c2(%x: tensor<?x8xf32>, %t: tensor<8x4xf32>, %s: !qfuse.recurrent<8>, %b: !qfuse.batch) {
  // expected-error @+1 {{a state of 24 floats}}
  %0 = qfuse.convolve %x, %t with %s for %b : tensor<?x8xf32>, tensor<8x4xf32>, !qfuse.recurrent<8>
  return
}

// -----

func.func @delta_rule_c1(%x: tensor<?x8xf32>, %r: tensor<?x3xf32>, %s: !qfuse.recurrent<32>, %b: !qfuse.batch) {
  // expected-error @+1 {{expected whole heads, in groups of equal size}}
  %0 = qfuse.delta_rule %x, %x, %x, %r, %r with %s for %b {key_size = 4}
      : tensor<?x8xf32>, tensor<?x8xf32>, tensor<?x3xf32>, !qfuse.recurrent<32>
  return
}

// -----

func.func @grouped_matmul_c1(%x: tensor<?x8xf32>, %w: tensor<4x8xf16>) {
  %e = qfuse.top_k %x : (tensor<?x8xf32>) -> tensor<?x2xi32>
  // expected-error @+1 {{expected each of 8 experts once}}
  %0 = qfuse.grouped_matmul %x by %e in %w {numbers = [array<i32: 0, 1, 2>]}
      : (tensor<?x8xf32>, tensor<?x2xi32>, tensor<4x8xf16>) -> tensor<?x8xf32>
  return
}

// -----

func.func @grouped_matmul_c2(%x: tensor<?x8xf32>, %w: tensor<4x8xf16>) {
  %e = qfuse.top_k %x : (tensor<?x8xf32>) -> tensor<?x2xi32>
  // expected-error @+1 {{expected pieces of 8 in, and of 4 out}}
  %0 = qfuse.grouped_matmul %x by %e in %w {numbers = [array<i32: 0, 1, 2, 3, 4, 5, 6, 7>]}
      : (tensor<?x8xf32>, tensor<?x2xi32>, tensor<4x8xf16>) -> tensor<?x4xf32>
  return
}

// -----

func.func @grouped_matmul_c3(%x: tensor<?x8xf32>, %w: tensor<4x8xf16>, %e: tensor<?x2xi32>) {
  // expected-error @+1 {{expected its experts from a qfuse.top_k}}
  %0 = qfuse.grouped_matmul %x by %e in %w {numbers = [array<i32: 0, 1, 2, 3, 4, 5, 6, 7>]}
      : (tensor<?x8xf32>, tensor<?x2xi32>, tensor<4x8xf16>) -> tensor<?x8xf32>
  return
}

// -----

qfuse.state @state : !qfuse.recurrent<8>
func.func @open_c1() {
  // expected-error @+1 {{expected a qfuse.state of this type}}
  %0 = qfuse.open @state : !qfuse.recurrent<9>
  return
}
