# REQUIRES: numpy
# RUN: %python %s %t

import os
import re
import subprocess
import time

import numpy as np
from calibrating import CACHE, UNIFORM, divergence, make_floats, predict, read_record, save_model
from checkpoints import load_tensors, save
from decoders import save_decoder
from harness import dequantize, plan, qfuse, scratch

floats = make_floats()
source = save_model("float", floats)
WEIGHTS = sum(values.size for values in floats.values())


def quantize(name, *flags, source=source):
    log = qfuse("quantize", source, *flags, "-o", scratch / name).stderr
    return (scratch / name / "model.safetensors").read_bytes(), log


def refuse(message, *arguments, status=1):
    log = qfuse("quantize", *arguments, "-o", scratch / "none", status=status).stderr
    assert message in log, log
    return log


# What cannot work is refused before anything is measured.
log = refuse("nothing fits the budget", source, "--budget=1bpw")
least, least_bpw = re.search(r"the least size is ([\d,]+) bytes, or (\S+)", log).groups()
for message, *arguments in (
    ("leaves no way to store 'lm_head'", source, "--set=lm_head=bits:7"),
    ("gives only bits, a group or skip", source, "--set=lm_head=offset:zero"),
    ("matches no layer", source, "--set=absent=bits:4"),
    ("would be read as a config", source, "--policy-out", scratch / "none" / "policy.json"),
    ("quantized already", save_decoder(scratch / "quantized", "llama")),
    ("only a config", source / "config.json"),
    ("language model", save(scratch / "bare", {}, {"a.weight": ("F32", np.ones((32, 32)))})),
):
    refuse(message, *arguments, "--budget=8bpw")
for message, *flags in (
    ("such as 4.5bpw", "--budget=4.5"),
    ("such as 4.5bpw", "--budget=-1MB"),
    ("takes the place of --config", "--budget=1MB", "--config", UNIFORM),
    ("expected one of mlx, gptq", "--budget=1MB", "--format=awq"),
    ("--policy-out needs --budget", "--config", UNIFORM, "--policy-out=policy.json"),
):
    refuse(message, source, *flags, status=2)
assert not CACHE.exists()

# The file fits, and beats one width for all at the same size.
uniform, _ = quantize("uniform", "--config", UNIFORM, "--rounding=feedback")
budget, policy = f"--budget={len(uniform)}B", scratch / "policy.json"
chosen, _ = quantize("chosen", budget, "--policy-out", policy)
assert len(uniform) - 8192 < len(chosen) <= len(uniform)
exact = predict(source)
errors = [divergence(exact, predict(scratch / name)) for name in ("uniform", "chosen")]
assert errors[1] < 0.7 * errors[0], errors
layers = plan(source, budget)["layers"]
idle, busy = (layers[f"model.layers.{index}.mlp.up_proj"] for index in range(2))
assert idle["bits"] == 2 < busy["bits"] and re.match(r"budget: KL \S+, at 3 bits", idle["reason"])

# A layer's sensitivity is the divergence of the model in which only that layer is rounded.
record = read_record()
held_out = [record["windows"][(2 * index + 1) * 68 // 8] for index in range(4)]
rounded, exact = dequantize(scratch / "uniform"), predict(source, windows=held_out)
for name in ("model.embed_tokens", "model.layers.1.self_attn.v_proj", "lm_head"):
    alone = save_model(name, floats | {name + ".weight": rounded[name + ".weight"]})
    expected = divergence(exact, predict(alone, windows=held_out))
    (found,) = (kl for key, kl in record["divergences"].items() if key.startswith(name + ":"))
    assert abs(found / expected - 1) < 0.01, (name, found, expected)
assert "qfuse.sensitivity" in qfuse("compile", source, budget, "--stop-after=import").stdout

# The policy repeats the choice, and compiling with a budget is both steps.
assert quantize("again", "--config", policy, "--rounding=feedback")[0] == chosen
quantize("again", budget, "--policy-out", policy)
policy.write_text(edited := policy.read_text().replace('"bits": 2', '"bits": 3'))
refuse("--policy-out names another place", source, budget, "--policy-out", policy)
assert policy.read_text() == edited
refuse("fits the budget as it is", source, "--budget=1GB")
qfuse("compile", source, budget, "--layers-only", "-o", scratch / "one" / "model.o")
qfuse("compile", scratch / "chosen", "--layers-only", "-o", scratch / "two" / "model.o")
assert len({(scratch / name / "model.qfw").read_bytes() for name in ("one", "two")}) == 1

# Another budget measures nothing. The least size is one that works, and overrides hold.
stored, log = quantize("least", f"--budget={least_bpw}")
assert "measuring" not in log and len(stored) <= float(least_bpw[:-3]) * WEIGHTS / 8
refuse("nothing fits", source, f"--budget={int(least.replace(',', '')) - 1}B")
layers = plan(source, "--budget=7bpw", "--set=0.mlp.up=bits:8", "--set=lm_head=skip")["layers"]
assert layers["model.layers.0.mlp.up_proj"]["bits"] == 8 and not layers["lm_head"]["quantized"]

# A killed run goes on where it was. Neither that, nor a damaged file, nor the number of threads
# changes a byte.
cache = scratch / "other-cache"
os.environ["QFUSE_CACHE"] = str(cache)
one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
with subprocess.Popen([*one_cpu, "qfuse", "quantize", source, budget, "-o", scratch / "k"]) as run:
    while len(kept := list(cache.glob("*/*.rows"))) < 3 and run.poll() is None:
        time.sleep(0.01)
    run.kill()
kept[0].write_bytes(b"!" + kept[0].read_bytes()[1:-99] + bytes(99))
resumed, log = quantize("resumed", budget)
assert resumed == chosen and "model writes" not in log and "rounding 15 layers" not in log
os.environ["QFUSE_CACHE"] = str(CACHE)

# A head that repeats its embedding is stored once. Other weights are measured anew.
twins = floats | {"lm_head.weight": floats["model.embed_tokens.weight"]}
tied = save_model("tied", twins, tie_word_embeddings=True)
stored, log = quantize("tied-chosen", "--budget=5bpw", source=tied)
assert "measuring" in log and len(stored) <= 5 * (WEIGHTS - twins["lm_head.weight"].size) / 8
assert "lm_head.weight" not in load_tensors(scratch / "tied-chosen" / "model.safetensors")
