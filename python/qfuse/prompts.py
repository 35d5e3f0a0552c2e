"""Tokens with images among them, as the inputs of a context."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .capi import ImageFeatures, Model
from .errors import Error

# The features of one image: its tiles', or just its own.
Tiles = Sequence[ImageFeatures]


def is_inside_image(ids: Sequence[int], length: int) -> bool:
    """The tokens of an image may see each other, so nothing is cut there."""
    return 0 < length < len(ids) and ids[length - 1] < 0 and ids[length] < 0


def _count_tokens(image: Tiles) -> int:
    return sum(len(tile.embeddings) for tile in image)


def _count_rows(tokens: NDArray[Any], images: Sequence[Tiles], marker: int | None) -> NDArray[Any]:
    """The rows that each token stands for."""
    is_marker, counts = tokens == marker, [_count_tokens(image) for image in images]
    repeats = np.ones(len(tokens), int)
    if is_marker.sum() == len(images):
        repeats[is_marker] = counts
    elif is_marker.sum() != sum(counts):
        raise Error(
            f"the prompt has {is_marker.sum()} image tokens, expected {len(images)}, one for each "
            f"image, or all their {sum(counts)}"
        )
    return repeats


def _find_coordinates(tokens: NDArray[Any], tiles: Tiles) -> NDArray[Any]:
    """Text counts on along all axes. An image lies at one time, and takes up its longer side."""
    coordinates = np.empty((len(tokens), 3), np.int32)
    index, position, remaining = 0, 0, iter(tiles)
    while index < len(tokens):
        tile = next(remaining) if tokens[index] < 0 else None
        shape = (1, tile.rows, tile.columns) if tile else (1, 1, 1)
        grid = np.indices(shape).reshape(3, -1).T
        coordinates[index : index + len(grid)] = position + grid
        index, position = index + len(grid), position + max(shape)
    return coordinates


class Prompt:
    """`inputs` are arguments of `Context.eval`, with a row for each token."""

    def __init__(
        self,
        model: Model,
        tokens: Sequence[int],
        images: Sequence[Tiles] = (),
        marker: int | None = None,
    ) -> None:
        """The token `marker` stands once for each image, or once for each of their tokens."""
        ids = np.array(tokens)
        self.inputs: dict[str, NDArray[Any]] = {"tokens": ids}
        self._rows = _count_rows(ids, images, marker) if images else np.ones(len(ids), int)
        if not images:
            return
        ids = self.inputs["tokens"] = np.repeat(np.where(ids == marker, -1, ids), self._rows)
        tiles = [tile for image in images for tile in image]
        for name in ("embeddings", "deepstack") if model.deepstack_count else ("embeddings",):
            rows = np.concatenate([getattr(tile, name) for tile in tiles])
            self.inputs[name] = np.zeros((len(ids), *rows.shape[1:]), np.float32)
            self.inputs[name][ids < 0] = rows
        if model.has_coordinates:
            self.inputs["coordinates"] = _find_coordinates(ids, tiles)

    def __len__(self) -> int:
        return len(self.inputs["tokens"])

    def locate(self, count: int) -> int:
        """The length of the prompt up to so many of the tokens that it was made from."""
        return int(self._rows[:count].sum())

    def cut(self, start: int, end: int) -> dict[str, Any]:
        return {name: rows[start:end] for name, rows in self.inputs.items()}

    def identify(self) -> list[int]:
        """The ids of text, and negative numbers that tell images apart."""
        return [
            token if token >= 0 else -1 - abs(hash(self.inputs["embeddings"][index].tobytes()))
            for index, token in enumerate(self.inputs["tokens"].tolist())
        ]
