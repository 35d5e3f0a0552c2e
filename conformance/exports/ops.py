"""Each family of ops, with fixed shapes and with dynamic ones, and what must be refused."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import qfuse
import qfuse.torch
import torch
from torch import nn
from torch.nn import functional

from .checking import FLOAT_LIMIT, Calling, compare

attend = functional.scaled_dot_product_attention
Tensors = Iterator[torch.Tensor]


def pointwise(x: torch.Tensor) -> Tensors:
    size, whole = x.abs() + 0.5, (x * 50).long()
    yield from (f(x) for f in (torch.erf, torch.sin, torch.sigmoid, torch.sign, torch.floor))
    yield from (f(x) for f in (functional.gelu, functional.silu, functional.elu, functional.mish))
    yield from (functional.gelu(x, approximate="tanh"), functional.hardswish(x), x.clamp(max=0.3))
    yield from (size.log(), size.rsqrt(), size**-0.7, x**3, 2**x, x % 0.7, x.atan2(size), 1 - x)
    yield from (whole // 7, whole % -7, whole.div(7, rounding_mode="trunc"), whole / 7, ~whole)
    yield from (whole.to(torch.uint8) + 200, whole.to(torch.int8) * 3, whole.int() & 12)
    yield from ((x > 0) ^ (whole < 9.5), x.masked_fill(x < 0, -torch.inf), x.log().isnan())
    yield x * x.shape[1] ** -0.5 + torch.arange(x.shape[1], 0, -1)[:, None]


def views(x: torch.Tensor) -> Tensors:
    batch, length, _ = x.shape
    yield from (x.transpose(0, 2), x.flatten(1), x.view(batch, 5 * length, 8), x[:, -1], x[0])
    yield from (x[:, 1:, 3:37:2], x[..., -21:], x.flip(1, 2), x.roll(3, 2), x.repeat(2, 1, 2))
    yield from (torch.cat([x, x[:, :1] + 1, -x], 1), torch.cat([-x[..., 17:], x[..., :17]], 2))
    yield from (functional.pad(x, (3, -2, 1, 2), value=7), functional.pad(x, (5, 2), "reflect"))
    yield from (torch.stack(x.chunk(2, 2), 1), x.unfold(2, 6, 4), x.tril(1), x.mT.flatten(1))
    changed = x.clone()
    changed[:, 1:, 4:30:3] = x[:, :-1, :9]
    changed[:, 0] *= 2
    changed[x > 1] = 5
    yield changed


def reductions(x: torch.Tensor) -> Tensors:
    yield from (x.sum(), x.sum(1), x.mean((0, 2), keepdim=True), x.var(2), x.amin(1), x.prod(2))
    yield from (*x.max(1), x.argmin(2), x.argmax(), (x > 2).any(1), (x > -2).all(), x.norm(dim=2))
    yield from (x.softmax(1), x.log_softmax(2), x.cumsum(1), (x > 0).cumsum(2), x.logsumexp(2))
    yield from (*x.topk(3), *x.round().sort(dim=1, stable=True, descending=True))
    yield from (x @ x.mT, x.mT @ x, torch.einsum("bij,bik->jk", x, x))


def gathers(tables: nn.ModuleList, x: torch.Tensor) -> Tensors:
    ids = (x * 9).long().abs() % 7
    yield from (table(ids[..., 0]) for table in tables)
    yield from (x.gather(2, ids), x[:, :, ids[0, 0] - 7], x.index_select(2, ids[0, :, 0]))
    yield x[torch.arange(x.shape[0]), x[..., 0].argmax(1)]
    yield from (x.scatter_add(2, ids, x), x.scatter(2, ids[..., :3], 9.0))
    yield x * x.max().item() + ids.sum().item()
    yield from (x.index_add(2, ids[0, 0], x), functional.one_hot(ids[..., 0], 7))


def attention(x: torch.Tensor) -> Tensors:
    q = x.unflatten(2, (4, 10)).transpose(1, 2)
    k, seen = torch.cat([q, -q[:, :, 1:]], 2).sin(), x[..., 0] > -0.5
    yield from (attend(q, q, q), attend(q, k, k, scale=0.9), attend(q[:, :, :1], k, k))
    yield from (attend(q, q, q.cos(), is_causal=True), attend(x, x, x, seen[:, None]))
    yield attend(q, q, q, seen[:, None, None] & seen[:, None, :, None])
    yield attend(q, q, q, (~seen[:, None, :, None]) * torch.finfo().min)
    yield attend(q, k[:, :2], k[:, 2:, :, :7], (q @ k.mT)[:1].cos(), enable_gqa=True)
    yield from (attend(x, x, x), attend(x[0], x[0], x[0]), attend(x.mT, x.mT, x.mT))


def apply_all(layers: nn.ModuleList, x: torch.Tensor) -> Tensors:
    yield from (layer(x) for layer in layers)


def make_image_layers() -> nn.ModuleList:
    layers = nn.ModuleList(
        [nn.Conv2d(6, 20, 3, 2, 1), nn.Conv2d(6, 9, (2, 3), dilation=2, groups=3)]
    )
    layers.append(nn.Sequential(nn.Conv2d(6, 24, 1), nn.BatchNorm2d(24), nn.Conv2d(24, 8, 3, 1, 1)))
    layers += [nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.Conv2d(6, 6, 5, padding="same", groups=6)]
    layers += [nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, True), nn.AdaptiveAvgPool2d((3, 2))]
    layers += [nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.GroupNorm(2, 6)]
    layers += [nn.InstanceNorm2d(6, affine=True), nn.Upsample(scale_factor=2)]
    layers += [
        nn.Upsample((7, 9), mode="bilinear"),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(6, 5, 4)),
    ]
    return layers


def make_row_layers() -> nn.ModuleList:
    block = nn.TransformerEncoderLayer(40, 4, 50, batch_first=True)
    return nn.ModuleList([nn.Linear(40, 70), nn.LayerNorm(40), nn.RMSNorm(40), block])


def list_cases() -> Iterator[tuple[str, Calling, Sequence[Sequence[int]]]]:
    rows = [(3, 7, 40), (1, 130, 40), (5, 3, 40)]
    tables = nn.ModuleList([nn.Embedding(7, 3), nn.Embedding(7, 50)])
    cases: list[tuple[Callable[..., Tensors], Any]] = [(gathers, tables)]
    cases += [(function, None) for function in (pointwise, views, reductions, attention)]
    for function, inner in cases:
        yield function.__name__, Calling(lambda *x, f=function: list(f(*x)), inner), rows
    yield "layers", Calling(lambda *x: list(apply_all(*x)), make_row_layers()), rows
    images = [(2, 6, 11, 14), (1, 6, 31, 20), (3, 6, 8, 9)]
    yield "images", Calling(lambda *x: list(apply_all(*x)), make_image_layers()), images


def expect_error(text: str, call: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    try:
        call(*arguments, **options)
    except qfuse.Error as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error about {text}")


def check_refusals(library: Path) -> None:
    x, export = torch.randn(3, 8), qfuse.torch.export
    inner = nn.Sequential(nn.Linear(8, 8), Calling(lambda y: torch.linalg.inv(y.T @ y)))
    expect_error("aten.linalg_inv_ex.default in '1' (Calling)", export, inner, (x,), library)
    expect_error("aten.nonzero", export, Calling(torch.nonzero), (x,), library)
    expect_error("aten.rand", export, Calling(lambda y: y + torch.rand(8)), (x,), library)
    expect_error("keeps no state", export, Calling(lambda y: y.add_(1) * 2), (x,), library)
    assert not library.exists()

    export(nn.Sequential(nn.Embedding(9, 32)), (torch.arange(3),), library)
    for ids in ([0, 9, 1], [-1, 0, 0], [1 << 32, 0, 0]):
        expect_error("in '0', an index lies outside its axis of 9", qfuse.load(library).run, ids)

    length = torch.export.Dim("length", max=20)
    shapes = {"inputs": ({0: length}, {0: length})}
    export(Calling(torch.add), (x, x), library, dynamic_shapes=shapes)
    run = qfuse.load(library).run
    assert torch.equal(torch.tensor(run(x, -x)[0]), 0 * x)
    expect_error("is 2, expected 3", run, x, x[:2])
    expect_error("axis 0 of 'inputs_0' <= 20", run, *torch.zeros(2, 21, 8))


def check_policy(library: Path) -> None:
    """A policy reaches the layers by their paths, and leaves a matrix that is no parameter."""
    frequencies, x = torch.randn(64, 64), torch.randn(3, 64)
    module = nn.Sequential(Calling(lambda y: y @ frequencies), nn.Linear(64, 64), nn.Linear(64, 8))
    qfuse.torch.export(module, (x,), library, set=[".*=bits:4", "^2$=bits:8"])
    assert {n: own.bits for n, own in qfuse.load(library).layers.items()} == {
        "0": 0,
        "1": 4,
        "2": 8,
    }


def check_derived_axes(library: Path) -> None:
    count = torch.export.Dim("count")
    shapes = {"inputs": ({0: 2 * count + 1},)}
    pairs = Calling(lambda x: x[1:].view(-1, 2).sum(1))
    qfuse.torch.export(pairs, (torch.zeros(7),), library, dynamic_shapes=shapes)
    run = qfuse.load(library).run
    assert run(torch.arange(5.0))[0].tolist() == [3, 7]
    expect_error("is 6, expected 5", run, torch.zeros(6))
    expect_error("requires that (axis 0 of", run, torch.zeros(1))


def check(out: Path, pattern: str) -> None:
    for name, module, shapes in list_cases():
        if pattern not in name:
            continue
        for parameter in module.parameters():
            parameter.normal_(0, 0.3)
        for kind, own in (("fixed", shapes[:1]), ("dynamic", shapes)):
            calls = [[torch.randn(shape)] for shape in own]
            error = compare(module, calls, out / f"{name}_{kind}.so")
            print(f"{name}, {kind}: {error:.1e}", flush=True)
            assert error <= FLOAT_LIMIT
    check_derived_axes(out / "derived.so")
    check_policy(out / "policy.so")
    check_refusals(out / "refused.so")
