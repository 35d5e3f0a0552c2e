// What a user's graph, or edited IR, may get wrong.
// RUN: qfuse-opt %s --qfuse-fuse --qfuse-legalize=target=x86-64-avx2 --qfuse-layout \
// RUN:   --qfuse-schedule --qfuse-generate --split-input-file --verify-diagnostics

func.func @unknown_op(%x: tensor<4xf32>, %y: tensor<2xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'tensor.insert_slice' is not supported}}
  %0 = tensor.insert_slice %y into %x[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @dynamic_columns(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %empty = tensor.empty(%rows, %rows) : tensor<?x?xf32>
  // expected-error @+1 {{may be dynamic only in its rows}}
  %0 = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                                      affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %x : tensor<?x4xf32>, tensor<?x4xf32>) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
  %1 = linalg.matmul ins(%0, %x : tensor<?x?xf32>, tensor<?x4xf32>) outs(%x : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// -----

func.func @other_rows(%x: tensor<?x2x4xf32>, %y: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x2x4xf32> into tensor<?x4xf32>
  // expected-error @+1 {{expected operands with as many rows as its result}}
  %1 = arith.addf %0, %y : tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// -----

func.func @needs_libm(%x: tensor<4xf64>) -> tensor<4xf64> {
  // expected-error @+1 {{'math.exp' of 'f64' is not supported in a formula}}
  %0 = math.exp %x : tensor<4xf64>
  return %0 : tensor<4xf64>
}

// -----

// expected-error @+1 {{'scalar' takes or returns 'f32', but expected a tensor}}
func.func @scalar(%x: f32) -> f32 {
  return %x : f32
}

// -----

func.func @elided() -> tensor<4xf32> {
  // expected-error @+1 {{the resource '__elided__' has 0 bytes}}
  %0 = arith.constant dense_resource<__elided__> : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// The caller has room for only the wanted rows' logits.
// expected-error @+1 {{expected a row of 'logits' for each wanted token}}
qfuse.entry @forward inputs [embeddings] outputs [logits]
    model #qfuse.language<hidden_size = 64, vocabulary = 64, max_positions = 9,
                          hidden = [], stop_tokens = []>
func.func private @forward(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  return %x : tensor<?x64xf32>
}

// -----

qfuse.entry @forward inputs [embeddings, batch, wanted] outputs [logits]
    model #qfuse.language<hidden_size = 64, vocabulary = 64, max_positions = 9,
                          hidden = [], stop_tokens = []>
func.func private @forward(%x: tensor<?x64xf32>, %batch: !qfuse.batch, %wanted: index) -> tensor<?x64xf32> {
  %0 = qfuse.take_rows %wanted of %x for %batch : tensor<?x64xf32>
  // expected-error @+1 {{expected a row for each token of its batch}}
  %1 = qfuse.take_rows %wanted of %0 for %batch : tensor<?x64xf32>
  return %1 : tensor<?x64xf32>
}

// -----

qfuse.state @state : !qfuse.recurrent<4>
func.func @no_context(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{can be part only of a language model}}
  %state = qfuse.open @state : !qfuse.recurrent<4>
  return %x : tensor<?x4xf32>
}
