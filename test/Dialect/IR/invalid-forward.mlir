// RUN: qfuse-opt %s --split-input-file --verify-diagnostics

qfuse.forward {hidden = array<i32>, hidden_size = 8, max_positions = 9, stop_tokens = array<i32>, vocabulary = 8}
// expected-error @+1 {{must be the module's only one}}
qfuse.forward {hidden = array<i32>, hidden_size = 8, max_positions = 9, stop_tokens = array<i32>, vocabulary = 8}

// -----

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

func.func @attention_c1(%q: tensor<?x12xf32>, %k: tensor<?x8xf32>, %seen: tensor<?xi8>) {
  // expected-error @+1 {{expected whole heads, in groups of equal size}}
  %0 = qfuse.attention %q, %k, %k, %seen {head_size = 4} : tensor<?x12xf32>, tensor<?x8xf32>, tensor<?xi8>
  return
}

// -----

func.func @rms_norm_c1(%x: tensor<?x8xf32>, %g: tensor<3xf32>) {
  // expected-error @+1 {{expected rows of whole pieces}}
  %0 = qfuse.rms_norm %x, %g {epsilon = 0.5 : f32} : (tensor<?x8xf32>, tensor<3xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @rotation_c1(%p: tensor<?xi32>, %i: index) {
  // expected-error @+1 {{expected to give rows of 2}}
  %0 = qfuse.rotation %p, %i {frequencies = array<f32: 1.0>, scale = 1.0 : f32}
      : (tensor<?xi32>, index) -> tensor<?x4xf32>
  return
}

// -----

func.func @rotation_c2(%p: tensor<?xi32>, %i: index) {
  // expected-error @+1 {{to stretch them a limit}}
  %0 = qfuse.rotation %p, %i {frequencies = array<f32: 1.0, 0.5>, scale = 1.0 : f32, stretch = 2.0 : f32}
      : (tensor<?xi32>, index) -> tensor<?x4xf32>
  return
}

// -----

func.func @rotate_c1(%x: tensor<?x6xf32>, %r: tensor<?x3xf32>) {
  // expected-error @+1 {{expected rows of whole heads, of even size}}
  %0 = qfuse.rotate %x by %r : (tensor<?x6xf32>, tensor<?x3xf32>) -> tensor<?x6xf32>
  return
}

// -----

func.func @columns_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected whole periods that hold the run}}
  %0 = qfuse.columns %x[3 for 2 every 4] : (tensor<?x8xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @combine_c1(%x: tensor<?x8xf32>, %y: tensor<?x4xf32>) {
  // expected-error @+1 {{expected operands of equal width}}
  %0 = qfuse.combine add %x, %y : (tensor<?x8xf32>, tensor<?x4xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @no_output(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected either a result or 'into'}}
  qfuse.combine add %x, %x : (tensor<?x8xf32>, tensor<?x8xf32>) -> ()
  return
}
