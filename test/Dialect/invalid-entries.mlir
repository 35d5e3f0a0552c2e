// RUN: qfuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a private function of its own}}
qfuse.entry @entry_c1

// -----

// expected-error @+1 {{expected a function of type '(tensor<?x8xf32>, index) -> tensor<?x8xf32>'}}
qfuse.entry @entry_c2 inputs [embeddings, wanted] outputs [logits]
    model #qfuse.language<hidden_size = 8, vocabulary = 8, max_positions = 9,
                          hidden = [], stop_tokens = []>
func.func private @entry_c2(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  return %x : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{cannot have the input 'pixels'}}
qfuse.entry @entry_c2 inputs [pixels] outputs [logits]
    model #qfuse.language<hidden_size = 8, vocabulary = 8, max_positions = 9,
                          hidden = [], stop_tokens = []>

// -----

// expected-error @+1 {{expected the outputs that its model describes}}
qfuse.entry @entry_c2 outputs [embeddings]
    model #qfuse.tower<patch_size = 2, merge = 2, embedding_size = 8, deepstack = 1>

// -----

qfuse.entry @first outputs [logits]
    model #qfuse.language<hidden_size = 8, vocabulary = 8, max_positions = 9,
                          hidden = [], stop_tokens = []>
// expected-error @+1 {{must be the module's only one of its kind}}
qfuse.entry @entry_c3 outputs [logits]
    model #qfuse.language<hidden_size = 8, vocabulary = 8, max_positions = 9,
                          hidden = [], stop_tokens = []>

// -----

// expected-error @+1 {{cannot be a local cache}}
qfuse.state @state_c1 : !qfuse.cache<heads = 1, size = 4, local = true>

// -----

func.func @dispatch_c1(%x: tensor<?x8xf32>) {
  qfuse.dispatch panels {
    // expected-error @+1 {{cannot run in a dispatch of 'panels'}}
    %0 = qfuse.top_k %x : (tensor<?x8xf32>) -> tensor<?x2xi32>
    qfuse.yield
  }
  return
}

// -----

func.func @dispatch_c2(%x: tensor<?x8xf32>, %w: tensor<8x8xf16>) {
  qfuse.dispatch panels {
    %0 = qfuse.matmul %x, %w : tensor<?x8xf32>, tensor<8x8xf16> -> tensor<?x8xf32>
    // expected-error @+1 {{reads what other tasks make, so it needs a barrier}}
    %1 = qfuse.matmul %0, %w : tensor<?x8xf32>, tensor<8x8xf16> -> tensor<?x8xf32>
    qfuse.yield
  }
  return
}

// -----

func.func @dispatch_c3(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{expected to yield its results, from its own ops}}
  %0 = qfuse.dispatch rows {
    qfuse.yield %x : tensor<?x8xf32>
  } : tensor<?x8xf32>
  return
}

// -----

func.func @slice_c1(%row: index) {
  // expected-error @+1 {{expected one linalg.generic on memrefs}}
  qfuse.slice rows[%row] {
    %0 = arith.addi %row, %row : index
  }
  return
}

// -----

func.func @binding_c1(%bindings: !qfuse.bindings) {
  // expected-error @+1 {{expected a slot under}}
  %0:4 = qfuse.binding %bindings[999] : memref<?xi8>
  return
}

// -----

// expected-error @+1 {{must have an affine map as the qfuse.shape of each argument and result}}
qfuse.entry @entry_c2
func.func private @entry_c2(%x: tensor<?xf32> {qfuse.shape = affine_map<()[n] -> (n)>})
    -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{no dimensions and at most 1 symbols}}
qfuse.entry @entry_c5
func.func private @entry_c5(%x: tensor<?xf32> {qfuse.shape = affine_map<()[n] -> (n)>})
    -> (tensor<?xf32> {qfuse.shape = affine_map<()[n, m] -> (m)>}) {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{for a last result of 'tensor<1x1xi64>'}}
qfuse.entry @entry_c6
func.func private @entry_c6(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
    attributes {qfuse.checks = ["too large"]} {
  return %x, %x : tensor<?xf32>, tensor<?xf32>
}
