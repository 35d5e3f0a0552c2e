"""From an image file to the pixels that a checkpoint's vision tower takes."""

import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from .capi import Floats, Tower
from .errors import Error
from .gguf import read_image_settings
from .hub import is_gguf
from .settings import read_settings

Source: TypeAlias = str | Path | Image.Image

# What each family's own preprocessor_config.json has, for a checkpoint that comes without.
_QWEN_DEFAULTS = {"image_mean": 0.5, "image_std": 0.5}
# Each bound on the area: its name, the edge that `size` may call it all the same, and its default.
_QWEN_AREAS = [("min_pixels", "shortest_edge", 256**2), ("max_pixels", "longest_edge", 4096**2)]
_INTERN_DEFAULTS = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_GEMMA_DEFAULTS = {
    "gemma3": {"image_mean": 0.5, "image_std": 0.5, "resample": Image.Resampling.BILINEAR},
    "gemma4": {"do_normalize": False, "max_soft_tokens": 280},
}
_LONGEST_RATIO = 200


def _drop_nulls(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _flatten(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip these, and not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def read_image(source: Source) -> Image.Image:
    """Upright, in RGB, and with white behind whatever is transparent."""
    if isinstance(source, Image.Image):
        return _flatten(source)
    try:
        with Image.open(source) as image:
            return _flatten(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error(f"cannot read the image {source}: {reason}") from error


def fit_area(size: tuple[int, int], step: int, least: int, most: int) -> tuple[int, int]:
    """The nearest sides that are multiples of `step`, scaled if their area is out of bounds."""
    if max(size) > _LONGEST_RATIO * min(size):
        shape = f"{size[0]} x {size[1]}"
        raise Error(
            f"the image is {shape}, and no side may be over {_LONGEST_RATIO} times the other"
        )
    steps = [round(side / step) for side in size]
    if math.prod(steps) * step**2 > most:
        shrink = math.sqrt(math.prod(size) / most)
        steps = [max(1, math.floor(side / shrink / step)) for side in size]
    elif math.prod(steps) * step**2 < least:
        stretch = math.sqrt(least / math.prod(size))
        steps = [math.ceil(side * stretch / step) for side in size]
    return steps[0] * step, steps[1] * step


def fill_tokens(size: tuple[int, int], step: int, tokens: int) -> tuple[int, int]:
    """The largest sides of the image's shape that are multiples of `step`, for so many tokens."""
    scale = math.sqrt(tokens * step**2 / math.prod(size))
    steps = [math.floor(scale * side / step) for side in size]
    if not min(steps):  # A thin image gets one line of tokens.
        steps = [min(max(size) // min(size), tokens) if count else 1 for count in steps]
    return steps[0] * step, steps[1] * step


def choose_grid(size: tuple[int, int], side: int, least: int, most: int) -> tuple[int, int]:
    """The columns and rows of tiles whose shape is nearest the image's.

    Of several that are as near, it is the largest of which the image would cover more than half,
    or else the smallest.
    """
    counts = range(1, most + 1)
    grids = [
        (across, down) for across in counts for down in counts if least <= across * down <= most
    ]
    misfits = {grid: abs(size[0] / size[1] - grid[0] / grid[1]) for grid in grids}
    nearest = sorted(
        (grid for grid in grids if misfits[grid] == min(misfits.values())), key=math.prod
    )
    covered = [grid for grid in nearest if 2 * math.prod(size) > math.prod(grid) * side**2]
    return covered[-1] if covered else nearest[0]


class Preprocessor:
    """Resizes as Gemma does for its models. For others it resizes as Qwen does, or cuts tiles as
    InternVL does if the tower takes only one size."""

    def __init__(self, folder: Path, tower: Tower, max_pixels: int | None = None) -> None:
        """Takes a checkpoint's folder, or a tower's GGUF file. `max_pixels` replaces its limit on
        the area, or on that of all tiles."""
        self._tower, self._max_pixels = tower, max_pixels
        if is_gguf(folder):
            self._file = folder
            self._config = stored = read_image_settings(folder)
        else:
            self._config = read_settings(folder / "config.json")
            self._file = folder / "processor_config.json"
            if not (stored := read_settings(self._file).get("image_processor", {})):
                self._file = folder / "preprocessor_config.json"
                stored = read_settings(self._file)
        defaults = _INTERN_DEFAULTS if tower.image_side else _QWEN_DEFAULTS
        self._family = str(self._config.get("model_type"))
        own: Any = _GEMMA_DEFAULTS.get(self._family, defaults)
        self._settings: dict[str, Any] = {**own, **_drop_nulls(stored)}

    def __call__(self, source: Source) -> list[Floats]:
        """The arguments for `Model.encode_image`, whose tokens in turn stand for the image."""
        image = read_image(source)
        if self._family in _GEMMA_DEFAULTS:
            pieces = [self._fit_for_gemma(image)]
        else:
            pieces = self._cut_tiles(image) if self._tower.image_side else [self._fit(image)]
        return [self._normalize(piece) for piece in pieces]

    def _resize(self, image: Image.Image, size: tuple[int, int]) -> Image.Image:
        return image.resize(size, self._settings.get("resample", Image.Resampling.BICUBIC))

    def _read_areas(self) -> list[int]:
        """The least and the most. As in transformers, a key beside `size` overrides it."""
        size, areas = self._settings.get("size", {}), []
        known = {key for name, edge, _ in _QWEN_AREAS for key in (name, edge)}
        if not isinstance(size, dict) or (size := _drop_nulls(size)).keys() - known:
            raise Error(f"{self._file}: 'size' is {size}, expected 'min_pixels' and 'max_pixels'")
        for name, edge, default in _QWEN_AREAS:
            area = self._settings.get(name, size.get(edge, size.get(name, default)))
            if not isinstance(area, int | float) or not area > 0:
                raise Error(f"{self._file}: '{name}' is {area!r}, expected a number of pixels")
            areas.append(int(area))
        return areas

    def _fit(self, image: Image.Image) -> Image.Image:
        if not self._settings.get("do_resize", True) and not self._max_pixels:
            return image
        least, most = self._read_areas()
        most = self._max_pixels or most
        least = min(least, most)
        return self._resize(image, fit_area(image.size, self._tower.token_side, least, most))

    def _fit_for_gemma(self, image: Image.Image) -> Image.Image:
        if self._settings.get("do_pan_and_scan"):
            raise Error(f"{self._file}: 'do_pan_and_scan' asks for crops, which qfuse does not cut")
        if side := self._tower.image_side:
            return self._resize(image, (side, side))
        step, tokens = self._tower.token_side, self._settings["max_soft_tokens"]
        if not isinstance(tokens, int) or tokens < 1:
            raise Error(f"{self._file}: 'max_soft_tokens' is {tokens!r}, expected a count")
        tokens = max(1, self._max_pixels // step**2) if self._max_pixels else tokens
        return self._resize(image, fill_tokens(image.size, step, tokens))

    def _cut_tiles(self, image: Image.Image) -> list[Image.Image]:
        config, side = self._config, self._tower.image_side
        most = config.get("max_dynamic_patch", 12)
        most = max(1, self._max_pixels // side**2) if self._max_pixels else most
        most = most if config.get("dynamic_image_size", True) else 1
        least = min(config.get("min_dynamic_patch", 1), most)
        columns, rows = choose_grid(image.size, side, least, most)
        canvas = self._resize(image, (columns * side, rows * side))
        tiles = [
            canvas.crop((left, top, left + side, top + side))
            for top in range(0, canvas.height, side)
            for left in range(0, canvas.width, side)
        ]
        if len(tiles) > 1 and config.get("use_thumbnail", True):
            tiles.append(self._resize(image, (side, side)))
        return tiles

    def _normalize(self, image: Image.Image) -> Floats:
        settings, pixels = self._settings, np.array(image, np.float32)
        if settings.get("do_rescale", True):
            pixels *= settings.get("rescale_factor", 1 / 255)
        if settings.get("do_normalize", True):
            pixels -= settings["image_mean"]
            pixels /= settings["image_std"]
        return pixels
