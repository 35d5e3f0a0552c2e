"""From a checkpoint's text and images to a prompt."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .capi import Model
from .errors import Error
from .gguf import read_image_settings
from .prompts import Prompt, Tiles
from .settings import read_settings

# The rest of the package needs only NumPy, so these are imported once they are used.
if TYPE_CHECKING:
    from .images import Source
    from .text import Text, Tokenizer

_QWEN_MARKERS = ("vision_start_token_id", "image_token_id", "vision_end_token_id")
_QWEN_SPELLINGS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
_SPELLINGS = {
    "internvl_chat": ("<img>", "<IMG_CONTEXT>", "</img>"),
    "gemma3": ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
    "gemma4": ("<|image>", "<|image|>", "<image|>"),
}
# InternVL keeps its conversation in Python code, which qfuse never runs. The key is `template`.
_INTERN_SYSTEM_PROMPTS = {
    "internvl2_5": "你是书生·万象，英文名是InternVL，"  # noqa: RUF001
    "是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"
}
_INTERN_TEMPLATE = (
    "{{ bos_token or '' }}{% for turn in messages %}"
    "<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)


class Processor:
    def __init__(
        self, path: Path, max_pixels: int | None = None, mmproj: Path | None = None
    ) -> None:
        """Takes a checkpoint's folder, or a GGUF file and any tower's."""
        self.path, self._max_pixels, self._mmproj = path, max_pixels, mmproj
        self.config = read_image_settings(mmproj) if mmproj else read_settings(path / "config.json")
        self._family = str(self.config.get("model_type"))
        self._is_intern = self._family == "internvl_chat"

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from .text import Tokenizer

        tokenizer = Tokenizer(self.path)
        if self._family == "gemma3":  # Its template would trim these, so they come after it.
            start, _, end = _SPELLINGS["gemma3"]
            tokenizer.surroundings = {start: ("\n\n", ""), end: ("", "\n\n")}
        return tokenizer

    @cached_property
    def _markers(self) -> list[int]:
        """The tokens before an image, in its place, and after it."""
        if self._mmproj or self._family in _SPELLINGS:
            return list(map(self.tokenizer.find_id, _SPELLINGS.get(self._family, _QWEN_SPELLINGS)))
        if missing := [key for key in _QWEN_MARKERS if key not in self.config]:
            raise Error(f"{self.path} takes no images: its config.json has no '{missing[0]}'")
        return [self.config[key] for key in _QWEN_MARKERS]

    def find_template(self) -> str | None:
        is_known = self._is_intern and str(self.config.get("template")) in _INTERN_SYSTEM_PROMPTS
        return self.tokenizer.chat_template or (_INTERN_TEMPLATE if is_known else None)

    def find_system_prompt(self) -> str | None:
        """The model's own, if its chat template does not know it."""
        default = _INTERN_SYSTEM_PROMPTS.get(str(self.config.get("template")))
        return (self.config.get("system_message") or default) if self._is_intern else None

    def is_marker(self, text: str) -> bool:
        return text == self.tokenizer.find_text(self._markers[1])

    def mark_images(self, text: "Text", count: int) -> "Text":
        """Puts so many images before the text, unless it has its own places for them."""
        from .text import Control
        from .vocabularies import match_any

        if not count:
            return text
        markers = [Control(self.tokenizer.find_text(marker)) for marker in self._markers]
        if not any(markers[1] in piece for piece in text):
            return [*markers, "\n" * self._is_intern] * count + list(text)
        marked = []
        for piece in text:
            parts = [piece] if isinstance(piece, Control) else match_any(markers).split(piece)
            marked += [Control(part) if part in markers else part for part in parts]
        return marked

    def encode_images(self, model: Model, images: "Sequence[Source]") -> list[Tiles]:
        if not images:
            return []
        from .images import Preprocessor

        preprocess = Preprocessor(
            self._mmproj or self.path, model.require_tower(), self._max_pixels
        )
        return [[model.encode_image(tile) for tile in preprocess(image)] for image in images]

    def make_prompt(self, model: Model, tokens: Sequence[int], images: Sequence[Tiles]) -> Prompt:
        return Prompt(model, tokens, images, self._markers[1] if images else None)
