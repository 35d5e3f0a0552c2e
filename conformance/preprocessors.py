"""Holds the Python package's image preprocessing to transformers', on files of many shapes.

usage: PYTHONPATH=python preprocessors.py OUT_DIR
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from qfuse import Tower
from qfuse.images import Preprocessor
from transformers.models.gemma3.image_processing_pil_gemma3 import Gemma3ImageProcessorPil
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil
from transformers.models.got_ocr2.image_processing_pil_got_ocr2 import GotOcr2ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

LIMIT = 1e-5
MODES = ["RGB", "RGBA", "L", "LA", "P", "CMYK", "1"]
# Ties in rounding and between grids, the extremes, and then any.
SIZES = [(448, 448), (80, 112), (48, 48), (2, 2), (5, 990), (633, 633), (634, 634), (1400, 1400)]
SIZES += [(560, 448), (1120, 448), (1800, 900), (448, 1792)]
SIZES += map(tuple, np.random.default_rng(0).integers(8, 1500, (30, 2)).tolist())
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def draw(index: int, size: tuple[int, int]) -> Image.Image:
    noise = np.random.default_rng(index).integers(0, 256, (size[1], size[0], 4), np.uint8)
    return Image.fromarray(noise).convert(MODES[index % len(MODES)])


def join_patches(output: Any) -> Any:
    """Qwen's are in blocks of 2 x 2, and each has its pixels twice."""
    _, rows, columns = output["image_grid_thw"][0]
    blocks = output["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)
    return blocks[..., 0, :, :].transpose(0, 2, 5, 1, 3, 6, 4).reshape(1, rows * 16, -1, 3)


def join_tiles(output: Any) -> Any:
    return output["pixel_values"].transpose(0, 2, 3, 1)


def join_placed(output: Any) -> Any:
    """Gemma 4's patches are in reading order, and padding follows them."""
    columns, rows = output["image_position_ids"][0].max(axis=0) + 1
    patches = output["pixel_values"][0, : rows * columns].reshape(rows, columns, 16, 16, 3)
    return patches.transpose(0, 2, 1, 3, 4).reshape(1, rows * 16, -1, 3)


def check(folder: Path, files: dict[str, Any], tower: Tower, theirs: Any, join: Any) -> None:
    folder.mkdir(parents=True)
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings))
    ours, worst = Preprocessor(folder, tower), 0.0
    for index, size in enumerate(SIZES):
        image = draw(index, size)
        image.save(folder / "image.tiff")
        found = np.stack(ours(folder / "image.tiff"))
        expected = join(theirs([image], return_tensors="np"))
        if found.shape != expected.shape:
            sys.exit(f"{folder.name}: {size} became {found.shape}, expected {expected.shape}")
        worst = max(worst, np.abs(found - expected).max())
    print(f"{folder.name}: {len(SIZES)} images, within {worst:.1e}")
    if worst > LIMIT:
        sys.exit(f"{folder.name}: the limit is {LIMIT}")


def main(out: Path) -> None:
    common = {"patch_size": 16, "image_mean": MEAN, "image_std": DEVIATION}
    sized = common | {"size": {"shortest_edge": 4096, "longest_edge": 600_000}}
    older = common | {"min_pixels": 65536, "max_pixels": 200_000, "resample": 2}
    for name, files, settings in (
        ("qwen", {"preprocessor_config.json": sized}, sized),
        ("qwen-nested", {"processor_config.json": {"image_processor": older}}, older),
    ):
        theirs = Qwen2VLImageProcessorPil(**settings)
        check(out / name, files, Tower(0, 1, 32, 0), theirs, join_patches)

    theirs = Gemma3ImageProcessorPil(size={"height": 224, "width": 224})
    third, fourth = ({"config.json": {"model_type": name}} for name in ("gemma3", "gemma4"))
    check(out / "gemma3", third, Tower(0, 1, 56, 224), theirs, join_tiles)
    check(out / "gemma4", fourth, Tower(0, 1, 48, 0), Gemma4ImageProcessorPil(), join_placed)

    for least, most in ((1, 12), (2, 6)):
        config = {"config.json": {"min_dynamic_patch": least, "max_dynamic_patch": most}}
        theirs = GotOcr2ImageProcessorPil(
            size={"height": 448, "width": 448},
            image_mean=MEAN,
            image_std=DEVIATION,
            crop_to_patches=True,
            min_patches=least,
            max_patches=most,
        )
        check(out / f"internvl-{most}", config, Tower(0, 1, 28, 448), theirs, join_tiles)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
