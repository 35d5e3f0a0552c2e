# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Reading and preprocessing images. conformance/preprocessors.py compares with transformers."""

import json

import numpy as np
from harness import scratch
from PIL import Image
from qfuse import Tower
from qfuse.images import Preprocessor, read_image
from references import check_fails

rgb = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
grey, half = rgb[..., :1], np.arange(10)[:, None] < 5
alpha = np.where(half, 255, 0 * grey)
sideways = Image.Exif()
sideways[0x0112] = 6  # The viewer is to turn it clockwise.
palette = Image.fromarray(grey[..., 0] % 2)
palette.putpalette([10, 20, 30, 40, 50, 60])

for image, options, expected in (
    (Image.fromarray(np.rot90(rgb)), {"exif": sideways}, rgb),
    (Image.fromarray(np.dstack([rgb, alpha])), {}, np.where(half, rgb, 255)),
    (Image.fromarray(grey[..., 0]), {}, grey.repeat(3, axis=2)),
    (Image.fromarray(grey[..., 0] * np.uint16(257)), {}, grey.repeat(3, axis=2)),
    (palette, {"transparency": 0}, np.where(grey % 2, [40, 50, 60], 255)),
):
    image.save(scratch / "image.png", **options)
    assert np.array_equal(read_image(scratch / "image.png"), expected), image.mode

(scratch / "text.png").write_text("no image")
Image.fromarray(rgb).save(scratch / "cut.png")
(scratch / "cut.png").write_bytes((scratch / "cut.png").read_bytes()[:100])
for name in ("text.png", "cut.png", "absent.png", "."):
    check_fails(f"cannot read the image {scratch / name}: ", read_image, scratch / name)


def shapes(tower, width, height, max_pixels=None):
    tiles = Preprocessor(scratch, tower, max_pixels)(Image.new("RGB", (width, height)))
    return [tile.shape[1::-1] for tile in tiles]


qwen, intern = Tower(0, 8, 32, 0), Tower(0, 8, 28, 448)
assert shapes(qwen, 500, 300) == [(512, 288)]
assert shapes(qwen, 20, 10) == [(384, 192)]
assert shapes(qwen, 2000, 1000, max_pixels=448**2) == [(608, 288)]
check_fails("the image is 402 x 2", shapes, qwen, 402, 2)
for width, height, count in ((448, 448, 1), (900, 900, 5), (800, 400, 3), (400, 300, 13)):
    assert shapes(intern, width, height) == [(448, 448)] * count
assert len(shapes(intern, 900, 900, max_pixels=448**2)) == 1

# The bounds on the area have three spellings, and a size that means anything else is refused.
for settings in (
    {"size": {"min_pixels": 4096, "max_pixels": 16384}},
    {"size": {"shortest_edge": 4096, "longest_edge": 16384, "height": None}},
    {"size": {"min_pixels": 1, "longest_edge": 10**6}, "min_pixels": 4096, "max_pixels": 16384},
):
    (scratch / "preprocessor_config.json").write_text(json.dumps(settings))
    assert shapes(qwen, 512, 512) + shapes(qwen, 9, 9) == [(128, 128), (64, 64)], settings
for size in (448, {"height": 448, "width": 448}, {"max_pixels": "large"}):
    (scratch / "preprocessor_config.json").write_text(json.dumps({"size": size}))
    check_fails("preprocessor_config.json: '", shapes, qwen, 512, 512)
(scratch / "preprocessor_config.json").write_text(json.dumps({"do_resize": False}))
assert shapes(qwen, 512, 512, max_pixels=16384) == [(128, 128)]

# Tiles are in reading order, and the nested settings take precedence.
settings = {"image_mean": [0, 0.5, 1], "image_std": [1, 0.5, 0.25]}
(scratch / "preprocessor_config.json").write_text(json.dumps({"image_mean": [9, 9, 9]}))
(scratch / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
*tiles, thumbnail = Preprocessor(scratch, Tower(0, 8, 1, 2))(Image.fromarray(rgb[:4, :6]))
joined = np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])
assert np.allclose(joined * [1, 0.5, 0.25] + [0, 0.5, 1], rgb[:4, :6] / 255, atol=1e-6)
assert thumbnail.shape == (2, 2, 3)
