"""Small pictures for a page or a widget."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

from ood_lib.images.table import ImageTable

HEAT_COLOUR = (255, 40, 0)
# Patch scores, in the units of an image's score, from no tint to the strongest.
COLD, HOT = 0.0, 3.0


def thumbnail(images: ImageTable, position: int, side: int) -> Image.Image | None:
    if (image := images.open(position, side)) is None:
        return None
    image = image.convert("RGB")
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    image.info.clear()  # the original's comment and profile do not belong in the page
    return image


def with_heat(image: Image.Image | None, heat: np.ndarray | None) -> Image.Image | None:
    if image is None or heat is None:
        return None
    # A strong defect raises every patch a little, so the scale follows it.
    hottest = max(HOT, float(heat.max()))
    coldest = max(COLD, (hottest + float(np.median(heat))) / 2 - 1)
    tint = 170 * ((heat - coldest) / (hottest - coldest)).clip(0, 1)
    mask = Image.fromarray(tint.astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    grey = image.convert("L").convert("RGB")
    return Image.composite(Image.new("RGB", image.size, HEAT_COLOUR), grey, mask)


def data_uri(image: Image.Image | None) -> str | None:
    if image is None:
        return None
    content, kind = io.BytesIO(), "png" if max(image.size) <= 48 else "jpeg"
    image.save(content, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
