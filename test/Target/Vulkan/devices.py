# REQUIRES: numpy, vulkan
# RUN: %cc -shared -fPIC %S/Inputs/loader.c -DLOADER='"%vulkan/lib/libvulkan.so.1"' \
# RUN:   -I %vulkan/include -Wl,-soname,libvulkan.so.1 -o %t.so
# RUN: %lavapipe QFUSE_TEST_GPU=vulkan %python %s %t
"""Choosing a device, what a decoding step asks of it, and what its failures become."""

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
from decoders import TOKENS, save_decoder
from harness import compile_decoder, scratch
from qfuse import Context, Model, Status, eval_greedy
from references import check_fails

loader = ctypes.CDLL(f"{scratch}.so")


@contextlib.contextmanager
def setting(name, value):
    ctypes.c_long.in_dll(loader, name).value = value
    yield
    ctypes.c_long.in_dll(loader, name).value = 0


def count(work):
    names = ("submissions", "allocations", "recordings", "dispatches", "barriers")
    counters = [ctypes.c_long.in_dll(loader, name) for name in names]
    before = [counter.value for counter in counters]
    work()
    return [counter.value - start for counter, start in zip(counters, before, strict=True)]


model = compile_decoder(save_decoder(scratch / "llama", "llama"), "--activations=f32")
path = model.path
assert model.device == "device 1" and Model(path, device=0).device == "device 0"
with warnings.catch_warnings(record=True, action="always") as caught:
    assert Model(path, device=2).variant == "vulkan-baseline"
assert "device 2 (software) is no GPU" in str(caught[0].message)
check_fails("no device 3: Vulkan has 3", Model, path, device=3, status=Status.NO_DEVICE)
check_fails("has no variant 'x86-64-avx2'", Model, path, variant="x86-64-avx2")
check_fails("cannot run", Model, path, variant="vulkan-matrix16", status=Status.NO_DEVICE)
with setting("discreteLacksInt64", 1):
    assert Model(path).device == "device 0"
    check_fails("device 1 lacks shaderInt64", Model, path, device=1, status=Status.NO_DEVICE)

# The first step is recorded. The others replay it, also into a new page and in another context.
model = Model(path)
context, other = Context(model, 99), Context(model, 99)
context.eval(TOKENS[:62])
submissions, _, recordings, dispatches, barriers = count(lambda: eval_greedy([(context, [5])]))
print(dispatches, "dispatches for three blocks")
assert (submissions, recordings) == (1, 1) and dispatches <= 3 * 6 + 4
# The validation layers cannot see what a kernel reaches by address.
assert barriers > dispatches
for own in (context, context, context, other):
    assert count(lambda own=own: eval_greedy([(own, [5])])) == [1, 0, 0, 0, 0]

with setting("isLost", 1):
    check_fails("the device is lost", context.eval, [1], status=Status.DEVICE_ERROR)
assert len(context) == 66

# A forked child is told, and can let go of everything.
with warnings.catch_warnings(action="ignore"):
    child = os.fork()
if child == 0:
    signal.alarm(60)
    check_fails("forked child", context.eval, [1], status=Status.DEVICE_ERROR)
    check_fails("forked child", Context, model, 9, status=Status.DEVICE_ERROR)
    del context, other, own, model
    gc.collect()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0

with setting("heapBytes", 50000):
    both = "bytes, and device 1 has 50000 free of 50000"
    check_fails(both, Model, path, status=Status.NO_RESOURCES)

# Weights that are too large for one allocation take several.
config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 8, "group_size": 64}}')
layers = [f"--layer={name}=1500x512" for name in "abcd"]
whole = compile_decoder(config, *layers, "--random-weights=1")
x = np.ones((1, 512))
expected = [whole.linear(name, x) for name in "abcd"]
with setting("largestAllocation", 2 << 20):
    cut = Model(whole.path)
assert np.array_equal([cut.linear(name, x) for name in "abcd"], expected)
assert not np.array_equal(*expected[:2])

# The validation layers do end a process that has two copies with no barrier between them.
script = f"""import ctypes, qfuse
ctypes.c_long.in_dll(ctypes.CDLL('{scratch}.so'), 'repeatsCopies').value = 1
qfuse.Model('{path}')"""
done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
assert done.returncode != 0 and "SYNC-HAZARD" in done.stdout + done.stderr, done
