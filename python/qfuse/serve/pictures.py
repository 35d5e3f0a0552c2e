"""Images from the data in a request. Nothing is ever fetched or opened by name."""

import base64
import hashlib
import io
from collections import OrderedDict

from PIL import Image

from ..capi import Model
from ..processor import Processor
from ..prompts import Tiles
from .refusals import MAX_IMAGE_PIXELS, Refusal

# Pillow has others, of which some start programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_KEPT_BYTES = 256 << 20


def _refuse(reason: str) -> Refusal:
    return Refusal(f"an image {reason}", "messages", "invalid_image")


def open_picture(url: str) -> Image.Image:
    """It reads just the header."""
    header, _, encoded = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise _refuse("must be a URL of the form data:image/png;base64,...; none is fetched")
    try:
        image = Image.open(io.BytesIO(base64.b64decode(encoded)), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise _refuse(f"has more than {MAX_IMAGE_PIXELS} pixels") from None
    except (OSError, SyntaxError, ValueError):
        raise _refuse(f"is not in base64, or in none of {', '.join(_FORMATS)}") from None
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise _refuse(f"of {image.width} x {image.height} has more than {MAX_IMAGE_PIXELS} pixels")
    return image


def _measure_bytes(tiles: Tiles) -> int:
    return sum(tile.embeddings.nbytes + tile.deepstack.nbytes for tile in tiles)


class Pictures:
    """It keeps the latest features, since each turn of a chat brings all its images again."""

    def __init__(self, processor: Processor, model: Model) -> None:
        self._processor, self._model = processor, model
        self._kept: OrderedDict[bytes, Tiles] = OrderedDict()

    def encode(self, url: str) -> Tiles:
        key = hashlib.sha256(url.encode()).digest()
        if key not in self._kept:
            image = open_picture(url)
            try:
                image.load()
            except (OSError, SyntaxError, ValueError) as error:
                raise _refuse(f"is damaged: {error}") from None
            [self._kept[key]] = self._processor.encode_images(self._model, [image])
        self._kept.move_to_end(key)
        tiles = self._kept[key]
        while sum(map(_measure_bytes, self._kept.values())) > _KEPT_BYTES:
            self._kept.popitem(last=False)
        return tiles
