"""Writes arrays into MLIR, and runs the reference lowering."""

import subprocess

import numpy as np

LOWERING = """--convert-qfuse-to-linalg --convert-elementwise-to-linalg
    --one-shot-bufferize=bufferize-function-boundaries
    --convert-linalg-to-loops --expand-strided-metadata --lower-affine --convert-scf-to-cf
    --convert-math-to-libm --convert-to-llvm --reconcile-unrealized-casts"""


def type_of(array, is_dynamic=False):
    element = "i1" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
    sizes = ["?" if is_dynamic and axis == 0 else size for axis, size in enumerate(array.shape)]
    return f"tensor<{'x'.join(map(str, [*sizes, element]))}>"


def constant(name, array):
    return f'%{name} = arith.constant dense<"0x{array.tobytes().hex()}"> : {type_of(array)}'


def resources(arrays):
    """The end of a file that has these `dense_resource` constants, each aligned to 4."""
    blobs = (f'"{name}": "0x04000000{array.tobytes().hex()}"' for name, array in arrays.items())
    return "\n{-# dialect_resources: { builtin: {" + ", ".join(blobs) + "} } #-}\n"


def run_reference(body, expected, header=""):
    """The largest error of the matrix that `body` calls %found."""
    own, matrix = type_of(expected), type_of(expected.astype(np.float32))
    cast = "arith.sitofp" if expected.dtype.kind == "i" else "tensor.cast"
    text = f"""{header}
    func.func @main() -> f32 {{
      {body}
      {constant("expected", expected.astype(np.float32))}
      %floats = {cast} %found : {own} to {matrix}
      %zero = arith.constant dense<0.0> : tensor<f32>
      %errors = arith.subf %floats, %expected : {matrix}
      %worst = linalg.reduce ins(%errors : {matrix}) outs(%zero : tensor<f32>)
          dimensions = [0, 1] (%error: f32, %most: f32) {{
        %size = math.absf %error : f32
        %larger = arith.maximumf %size, %most : f32
        linalg.yield %larger : f32
      }}
      %result = tensor.extract %worst[] : tensor<f32>
      return %result : f32
    }}"""
    lowered = subprocess.check_output(["qfuse-opt", *LOWERING.split()], input=text.encode())
    error = subprocess.check_output(["mlir-runner", "--entry-point-result=f32"], input=lowered)
    return float(error)
