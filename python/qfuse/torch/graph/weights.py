"""The layers and the arrays of a graph, which its entries share."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch


def quote(text: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], text.encode())
    return f'"{escaped.decode()}"'


def locate(place: str) -> str:
    """The compiler's messages then start with this, and not with a line of a temporary file."""
    return f"loc({quote(place)}:0:0)"


def spell_bytes(tensor: torch.Tensor) -> str:
    return str(tensor.contiguous().numpy().tobytes().hex())


def _identify(tensor: torch.Tensor | None) -> Hashable:
    """Equal for equal views of one memory."""
    if tensor is None:
        return None
    return tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), tensor.dtype


@dataclass(frozen=True)
class Layer:
    """`weight` and `bias` are None if a quantized checkpoint has them.

    No config rounds a matrix that is not learned, such as one of frequencies.
    """

    name: str
    kind: str
    n: int
    k: int
    has_bias: bool
    weight: torch.Tensor | None = None
    bias: torch.Tensor | None = None
    is_learned: bool = True

    @property
    def symbol(self) -> str:
        return "@" + quote(self.name + ".weight")

    @property
    def type(self) -> str:
        return f"tensor<{self.n}x{self.k}xf32>"

    def spell(self, with_values: bool) -> str:
        attributes = [] if self.is_learned else ['reason = "a constant, and no parameter"']
        if self.weight is not None and with_values:
            values = f'floats = dense<"0x{spell_bytes(self.weight.float())}"> : {self.type}'
            if self.bias is not None:
                bias = spell_bytes(self.bias.float())
                values += f', bias = dense<"0x{bias}"> : tensor<{self.n}xf32>'
            attributes.append(f"values = {{{values}}}")
        head = f"qfuse.param {self.symbol} {self.kind}{' bias' * self.has_bias}"
        return f"{head} : {self.type} {{{', '.join(attributes)}}}"


class Weights:
    def __init__(
        self, parameters: dict[str, torch.Tensor], stored: dict[str, Layer], entries: set[str]
    ) -> None:
        """`stored` has the layers of a quantized checkpoint, by their names there."""
        self.stored = stored
        self.layers: dict[Hashable, Layer] = {}
        self._arrays: dict[Hashable, tuple[str, torch.Tensor]] = {}
        self._taken = {*entries, *stored, *(f"{name}.weight" for name in stored)}
        self._spans = {
            name: range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)
            for name, tensor in parameters.items()
        }

    def _take(self, stem: str) -> str:
        """A layer's function, its parameter and the arrays are all symbols of one module."""
        name, number = stem, 0
        while name in self._taken or f"{name}.weight" in self._taken:
            name = f"{stem}.{(number := number + 1)}"
        self._taken |= {name, f"{name}.weight"}
        return name

    def _find_name(self, tensor: torch.Tensor, module: str) -> str | None:
        """A tied parameter has several names, of which the module's own is best."""
        start = tensor.data_ptr()
        names = [name for name, span in self._spans.items() if start in span]
        return max(names, key=lambda name: name.rpartition(".")[0] == module, default=None)

    def add_layer(
        self,
        kind: str,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        module: str,
        is_learned: bool,
    ) -> Layer:
        """`weight` has N rows, and its other axes make K."""
        key = kind, _identify(weight), _identify(bias)
        if key not in self.layers:
            stem = (self._find_name(weight, module) or module).removesuffix("weight").rstrip("._")
            n, k, name = weight.shape[0], weight[0].numel(), self._take(stem or kind)
            self.layers[key] = Layer(name, kind, n, k, bias is not None, weight, bias, is_learned)
        return self.layers[key]

    def add_stored(self, name: str) -> Layer:
        return self.layers.setdefault(name, self.stored[name])

    def add_array(self, tensor: torch.Tensor) -> str:
        """Returns the resource that holds these floats."""
        if (key := _identify(tensor)) not in self._arrays:
            name = f"array.{self._find_name(tensor, '') or 'constant'}"
            self._arrays[key] = self._take(re.sub(r"[^\w.]", "_", name, flags=re.ASCII)), tensor
        return f"dense_resource<{self._arrays[key][0]}>"

    def list_tensors(self) -> dict[str, torch.Tensor]:
        """The float layers, as a checkpoint has them."""
        tensors = {}
        for layer in self.layers.values():
            for part, tensor in (("weight", layer.weight), ("bias", layer.bias)):
                if tensor is not None:
                    shape = (layer.n, layer.k) if part == "weight" else (layer.n,)
                    is_half = layer.is_learned and tensor.dtype in (torch.float16, torch.bfloat16)
                    own = tensor if is_half else tensor.float()
                    tensors[f"{layer.name}.{part}"] = own.reshape(shape).contiguous()
        return tensors

    def spell_resources(self) -> Iterator[str]:
        yield "{-# dialect_resources: { builtin: {"
        for number, (name, tensor) in enumerate(self._arrays.values()):
            # A resource starts with its alignment.
            yield f'{"," * bool(number)}\n  {name}: "0x04000000{spell_bytes(tensor.float())}"'
        yield "\n} } #-}\n"
