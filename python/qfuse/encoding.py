"""A language model as the text encoder of an image generator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from .capi import Floats, Model
from .contexts import Context
from .errors import Error
from .hub import find_checkpoint, locate
from .processor import Processor

if TYPE_CHECKING:
    from .images import Source


@dataclass
class Encoding:
    """`hidden` has a row for each token, by state. `mask` is false for padding."""

    hidden: dict[int, Floats]
    mask: NDArray[np.bool_]


class Encoder:
    def __init__(
        self,
        model: Model,
        checkpoint: str | Path,
        max_pixels: int | None = None,
        *,
        mmproj: str | Path | None = None,
    ) -> None:
        """`checkpoint` gives the tokenizer, config.json and the preprocessor's settings."""
        if not model.hidden_states:
            raise Error(
                "the model gives no hidden states: load it with outputs such as 'hidden:-1'"
            )
        tower = locate(mmproj) if mmproj else None
        self.model, self._processor = (
            model,
            Processor(find_checkpoint(checkpoint), max_pixels, tower),
        )

    def encode(
        self,
        text: str | Sequence[int],
        *,
        images: "Sequence[Source]" = (),
        length: int | None = None,
        padding_side: Literal["left", "right"] = "right",
        pad_token: int | None = None,
    ) -> Encoding:
        """Takes a whole prompt, with any control tokens spelled out, and pads it to `length`."""
        processor = self._processor
        if padding_side not in ("left", "right"):
            raise Error(f"'padding_side' is {padding_side!r}, expected 'left' or 'right'")
        if isinstance(text, str):
            marked = processor.mark_images(processor.tokenizer.parse(text), len(images))
            text = processor.tokenizer.encode_whole(marked)
        prompt = processor.make_prompt(
            self.model, text, processor.encode_images(self.model, images)
        )
        length = len(prompt) if length is None else length
        if length < len(prompt):
            raise Error(f"the prompt has {len(prompt)} tokens, more than the length of {length}")
        if not length:
            raise Error("the prompt has no tokens")

        extra = length - len(prompt)
        ends = (extra, 0) if padding_side == "left" else (0, extra)
        # As in transformers, padding has the coordinates 0 if there are images. If there are none,
        # it counts among the positions.
        inputs: dict[str, Any] = {
            name: np.pad(rows, [ends] + [(0, 0)] * (rows.ndim - 1))
            for name, rows in prompt.inputs.items()
        }
        mask = np.pad(np.ones(len(prompt), bool), ends)
        if extra:
            inputs["tokens"][~mask] = self._find_padding() if pad_token is None else pad_token
        output = Context(self.model, length).eval(**inputs, mask=mask)
        return Encoding(output.hidden, mask)

    def _find_padding(self) -> int:
        token = self._processor.tokenizer.pad_token
        if token is None:
            raise Error(f"the tokenizer of {self._processor.path} has no pad_token: pass one")
        return token
