func.func @scale(%x: tensor<?x2xf32>, %counts: tensor<?x2xi32>) -> tensor<?x2xf32> {
  %factors = arith.sitofp %counts : tensor<?x2xi32> to tensor<?x2xf32>
  %y = arith.mulf %x, %factors : tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
