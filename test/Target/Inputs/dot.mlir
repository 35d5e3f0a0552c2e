// One dot product on vectors in memory, as an entry point that C can call.
func.func @NAME(%sums: memref<?xi8>, %codes: memref<?xi8>, %values: memref<?xi8>)
    attributes {qfuse.isa = "ISA"} {
  %c0 = arith.constant 0 : index
  %bytes = vector.load %sums[%c0] : memref<?xi8>, vector<BYTESxi8>
  %s = vector.bitcast %bytes : vector<BYTESxi8> to vector<SUMS>
  %c = vector.load %codes[%c0] : memref<?xi8>, vector<BYTESxi8>
  %v = vector.load %values[%c0] : memref<?xi8>, vector<BYTESxi8>
  %d = qfuse.dot %s, %c, %v : vector<SUMS>, vector<BYTESxi8>
  %r = vector.bitcast %d : vector<SUMS> to vector<BYTESxi8>
  vector.store %r, %sums[%c0] : memref<?xi8>, vector<BYTESxi8>
  return
}
