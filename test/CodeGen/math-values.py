# REQUIRES: numpy
# RUN: %python %s %t %baseline
"""Each function of `math` in a formula, over its whole range, with no call of libm."""

import math
import subprocess
import sys

import numpy as np
from harness import GPU, choose_targets, compile_decoder, rng, scratch

np.seterr(all="ignore")
EXACT = {
    "absf": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "roundeven": np.rint,
    "sqrt": np.sqrt,
    "trunc": np.trunc,
}
NEAR = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "tan": np.tan,
    "tanh": np.tanh,
}
BINARY = {"atan2": np.arctan2, "copysign": np.copysign, "powf": np.power}

ROWS = "tensor<?x37xf32>"
source = scratch / "math.mlir"
source.write_text(
    "\n".join(
        f"""func.func @{name}(%x: {ROWS}, %y: {ROWS}) -> {ROWS} {{
          %0 = math.{name} %x{", %y" * (name in BINARY)} : {ROWS}
          return %0 : {ROWS}
        }}"""
        for name in EXACT | NEAR | BINARY
    )
)

special = [0, 1, -1, 0.5, -0.5, 2.5, -3, 0.49999997, 88.5, 90, -100, 1e6, -1e6]
special += [1e-40] * (GPU != "vulkan")  # Vulkan lets a device take subnormals for zero.
special += [np.inf, -np.inf, np.nan]
x = rng.normal(size=(60, 37)) * np.geomspace(1e-6, 30, 60)[:, None]
x[0, : len(special)] = special
x = x.astype(np.float32)
y = np.where(np.arange(37) % 2, rng.integers(-3, 4, x.shape), rng.normal(size=x.shape))
y = y.astype(np.float32)
x[1, :2], y[1, :2] = -np.inf, (-0.25, 0.25)

for target in choose_targets("host", sys.argv[2]):
    model = compile_decoder(source, f"--target={target}")
    imports = subprocess.check_output(["llvm-nm", "-Du", model.path], text=True).split()
    assert not [name for name in imports if name.startswith(("__ext", "__trunc", *model.entries))]
    for name, function in (EXACT | NEAR | BINARY).items():
        operands = (x, y) if name in BINARY else (x,)
        expected = function(*(own.astype(np.float64) for own in operands)).astype(np.float32)
        (found,) = model.run(x, y, entry=name)
        limits = (0, 0) if name in EXACT else (1e-5, 1e-30)
        wrong = ~np.isclose(found, expected, *limits, equal_nan=True)
        assert not wrong.any(), (target, name, x[wrong], y[wrong], found[wrong], expected[wrong])
