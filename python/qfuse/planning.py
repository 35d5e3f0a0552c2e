"""`qfuse plan --json`, as typed values."""

import json
from dataclasses import dataclass, fields
from typing import Literal, Unpack

from .compiler import Options, Source, run_on


@dataclass(frozen=True)
class PlannedLayer:
    """With no shapes, just the name, the width, the group and the reason are known."""

    name: str
    n: int | None
    k: int | None
    quantized: bool
    bits: int
    group_size: int | None
    bytes: int | None
    reason: str
    kind: Literal["linear", "embedding", "convolution"] | None = None
    offset: Literal["none", "zero", "bias"] | None = None
    float_type: str | None = None
    float_type_assumed: bool = False
    bias: bool = False
    table: str | None = None
    factor: bool = False
    order: bool = False
    gains: bool = False
    rotation: int = 0
    rank: int = 0
    span: int = 0
    inner_bits: int = 0


@dataclass(frozen=True)
class Plan:
    """`layers` is by name. `keys` tells what is done with each key of the config."""

    format: str
    default: dict[str, int] | None
    layers: dict[str, PlannedLayer]
    unmatched_rules: list[str]
    other_tensors: list[str]
    not_reproduced: list[str]
    rules: list[dict[str, str]]
    keys: dict[str, str]


def plan(source: Source, **options: Unpack[Options]) -> Plan:
    """Each layer's shape, width, group and bytes, and the rule that decided it."""
    found = {"rules": [], "keys": {}} | json.loads(
        run_on("plan", source, options, "--json", "--keys").output
    )
    known = {field.name for field in fields(PlannedLayer)}
    found["layers"] = {
        layer["name"]: PlannedLayer(**{key: layer[key] for key in layer.keys() & known})
        for layer in found["layers"]
    }
    return Plan(**{field.name: found[field.name] for field in fields(Plan)})
