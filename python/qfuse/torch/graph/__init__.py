"""Writes tensors of any shape as MLIR, in which every tensor is rows of a fixed width."""
