# REQUIRES: numpy, vulkan
# RUN: %lavapipe QFUSE_TEST_GPU=vulkan %python %s %t
"""An int8 cache rounds the same numbers as on a CPU, yet each kind keeps to its own files."""

from decoders import TOKENS, save_decoder
from harness import compile_decoder, distance, qfuse, scratch
from qfuse import Context, Model, Status
from references import check_fails

flags = [save_decoder(scratch / "llama", "llama"), "--activations=f32", "--cache-type=int8"]
qfuse("compile", *flags, "-o", scratch / "cpu.so")
on_gpu, on_cpu = Context(compile_decoder(*flags), 9), Context(Model(scratch / "cpu.so"), 9)
found, expected = (own.eval(TOKENS[:4], all_logits=True).logits for own in (on_gpu, on_cpu))
assert distance(found, expected) < 1e-4

on_gpu.save(scratch / "saved")
refusal, status = "another kind of --target", Status.BAD_CONTEXT_FILE
check_fails(refusal, on_cpu.load, scratch / "saved", status=status)
check_fails("this object is for a CPU", Model, scratch / "cpu.so", device=0)
