"""From a checkpoint's text and images to a prompt."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .capi import Error, Model
from .prompts import Prompt, Tiles
from .settings import read_settings

# The rest of the package needs only NumPy, so these are imported once they are used.
if TYPE_CHECKING:
    from .images import Source
    from .text import Tokenizer

_QWEN_MARKERS = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
_INTERN_MARKERS = ("<img>", "<IMG_CONTEXT>", "</img>")


class Processor:
    def __init__(self, folder: Path, max_pixels: int | None = None) -> None:
        self.folder, self._max_pixels = folder, max_pixels
        self.config = read_settings(folder / "config.json")
        self._is_intern = self.config.get("model_type") == "internvl_chat"

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from .text import Tokenizer

        return Tokenizer(self.folder)

    @cached_property
    def _markers(self) -> list[int]:
        """The tokens before an image, in its place, and after it."""
        if self._is_intern:
            return [self.tokenizer.find_id(marker) for marker in _INTERN_MARKERS]
        if missing := [key for key in _QWEN_MARKERS if key not in self.config]:
            raise Error(f"{self.folder} takes no images: its config.json has no '{missing[0]}'")
        return [self.config[key] for key in _QWEN_MARKERS]

    def mark_images(self, text: str, count: int) -> str:
        """Puts so many images before the text, unless it has its own places for them."""
        if not count:
            return text
        markers = [self.tokenizer.find_text(marker) for marker in self._markers]
        if markers[1] in text:
            return text
        return ("".join(markers) + "\n" * self._is_intern) * count + text

    def encode_images(self, model: Model, images: "Sequence[Source]") -> list[Tiles]:
        if not images:
            return []
        from .images import Preprocessor

        preprocess = Preprocessor(self.folder, model.require_tower(), self._max_pixels)
        return [[model.encode_image(tile) for tile in preprocess(image)] for image in images]

    def make_prompt(self, model: Model, tokens: Sequence[int], images: Sequence[Tiles]) -> Prompt:
        return Prompt(model, tokens, images, self._markers[1] if images else None)
