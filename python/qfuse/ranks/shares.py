"""Which decoder blocks each rank takes, by its memory."""

import hashlib
import itertools
import os
import re
import socket
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from ..capi import Model
from ..compiler import Options, compile
from ..errors import Error
from ..loading import load
from ..planning import PlannedLayer, plan
from .world import World

_SAMPLES, _SAMPLE_BYTES = 16, 4096


@dataclass(frozen=True)
class _Offer:
    """`place` names the memory, which other ranks may have too, unless `is_own`."""

    place: tuple[str, object]
    memory_bytes: int
    is_own: bool
    cpus: tuple[str, frozenset[int]]


def _measure_host_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    # A container or a batch system may allow less, in any control group above this process.
    for group in re.findall(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
        for folder in (Path(group), *Path(group).parents):
            file = Path("/sys/fs/cgroup", folder, "memory.max")
            if file.exists() and (limit := file.read_text().strip()).isdecimal():
                limits.append(int(limit))
    return min(limits)


def _measure_device_bytes(target: str, device: int | None) -> int:
    """Only an object can ask a GPU, so this compiles the smallest."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        config, library = Path(folder, "config.json"), Path(folder, "probe.so")
        config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')
        compile(config, library, layer="probe=64x64", random_weights=1, target=target)
        return Model(library, 1, device=device).device_bytes


def _make_offer(memory_bytes: int | None, target: str | None, device: int | None) -> _Offer:
    host, is_gpu = socket.gethostname(), bool(target and re.match("vulkan|cuda", target))
    if not (found := memory_bytes):
        found = _measure_device_bytes(target or "", device) if is_gpu else _measure_host_bytes()
    place = (host, (target, device, os.environ.get("CUDA_VISIBLE_DEVICES")) if is_gpu else None)
    return _Offer(place, found, bool(memory_bytes), (host, frozenset(os.sched_getaffinity(0))))


def _share_memory(offers: Sequence[_Offer]) -> list[int]:
    users = Counter(offer.place for offer in offers)
    return [offer.memory_bytes // (1 if offer.is_own else users[offer.place]) for offer in offers]


def _identify(checkpoint: Path, layers: Sequence[PlannedLayer]) -> bytes:
    """Differs for another model, or another tuning of the same one. It reads only samples."""
    summary = hashlib.sha256(repr([replace(layer, reason="") for layer in layers]).encode())
    is_folder = checkpoint.is_dir()
    for path in sorted(checkpoint.glob("*.safetensors")) if is_folder else [checkpoint]:
        with path.open("rb") as file:
            for index in range(_SAMPLES):
                file.seek(path.stat().st_size * index // _SAMPLES)
                summary.update(file.read(_SAMPLE_BYTES))
    if is_folder:
        summary.update((checkpoint / "config.json").read_bytes())
    return summary.digest()


def weigh_blocks(layers: Sequence[PlannedLayer]) -> list[int]:
    """The bytes of each block. The first has the embeddings too, and the last the head."""
    blocks: Counter[int] = Counter()
    embeddings, heads = [], []
    for layer in layers:
        if number := re.search(r"(?:^|\.)(\d+)\.", layer.name):
            blocks[int(number[1])] += layer.bytes or 0
        elif layer.kind == "embedding":
            embeddings.append(layer.bytes or 0)
        else:
            heads.append(layer.bytes or 0)
    sizes = [blocks[number] for number in range(max(blocks) + 1)]
    sizes[0] += sum(embeddings)
    sizes[-1] += sum(heads) if heads else max(embeddings)  # A tied head is a copy of them.
    return sizes


def divide(sizes: Sequence[int], memories: Sequence[int]) -> list[int]:
    """The bounds of a range of blocks for each memory. They leave the fullest memory as empty as
    can be, and then the next fullest."""
    sums = [0, *itertools.accumulate(sizes)]
    # For each number of blocks that the ranks so far may have: their loads, and their bounds.
    best: dict[int, tuple[list[float], list[int]]] = {0: ([], [0])}
    for memory in memories:
        best = {
            end: min(
                (sorted([*loads, (sums[end] - sums[first]) / memory], reverse=True), [*bounds, end])
                for first, (loads, bounds) in best.items()
                if first < end
            )
            for end in range(min(best) + 1, len(sums))
        }
    return best[len(sizes)][1]


def load_share(
    world: World,
    path: Path,
    memory_bytes: int | None,
    *,
    threads: int = 0,
    device: int | None = None,
    **options: Unpack[Options],
) -> Model:
    """Every rank calls it, and gets its own blocks. Of the `outputs`, the first has "image", and
    the last has the others."""
    if options.get("budget") or options.get("calibrate"):
        note = "note: run qfuse quantize once, and give the ranks what it writes"
        raise Error(f"--budget and --calibrate need the whole model in one process\n{note}")
    options["outputs"] = options.get("outputs") or "logits"
    outputs, layers, tower = str(options["outputs"]).split(","), plan(path, **options).layers, set()
    if "image" in outputs:  # A --set that matches no layer of the tower would be an error.
        tower = {*plan(path, **options | {"outputs": "image", "set": None, "lora": None}).layers}
    sizes = weigh_blocks([layer for name, layer in layers.items() if name not in tower])
    sizes[0] += sum(layers[name].bytes or 0 for name in tower)
    if len(sizes) < world.size:
        raise Error(f"{path} has {len(sizes)} decoder blocks, for {world.size} ranks")
    identities = world.gather(_identify(path, list(layers.values())))
    if identities[world.rank] != identities[0]:
        raise Error(f"{path} is another checkpoint than rank 0 has, or has another policy")

    offers = world.gather(_make_offer(memory_bytes, options.get("target"), device))
    memories = _share_memory(offers)
    first, end = divide(sizes, memories)[world.rank : world.rank + 2]
    own, size, memory = offers[world.rank], sum(sizes[first:end]), memories[world.rank]
    share = f"the blocks {first}:{end}, {size / 1e9:.3g} GB of its {memory / 1e9:.3g} GB"
    sys.stderr.write(f"rank {world.rank} on {own.place[0]} takes {share}\n")
    if size > memory:
        warnings.warn(f"the weights of rank {world.rank} exceed its memory", stacklevel=2)
    if not threads and (neighbours := sum(offer.cpus == own.cpus for offer in offers)) > 1:
        threads = max(len(own.cpus[1]) // neighbours, 1)
    wanted = [name for name in outputs if world.rank == (0 if name == "image" else world.size - 1)]
    options |= {"blocks": f"{first}:{end}", "outputs": ",".join(wanted) or None}
    if "image" not in wanted:
        options["mmproj"] = None
    return load(path, threads=threads, device=device, **options)
