"""Crops of the photographs that come with scikit-learn and scikit-image: no download."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter
from sklearn.datasets import load_sample_image

from ood_lib.data.caching import on_disk
from ood_lib.data.pool import Source
from ood_lib.support.errors import InputError, check_count, check_seed

SKLEARN_PHOTOS = ("china", "flower")
SMALLEST_CROP = 32  # pixels of the photograph
SKIMAGE_PHOTOS = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "galaxies": "hubble_deep_field.jpg",
    "motorcycle": "motorcycle_left.png",
    "retina": "retina.jpg",
    "rocket": "rocket.jpg",
    "tissue": "ihc.png",
}
SKIMAGE_SIDE = 128
SKIMAGE_STRIDE = 4
SKIMAGE_CROPS = (125, 300)  # of each photograph, for the training and the test split
LEAST_CONTRAST = 12  # the standard deviation, in grey levels, below which a crop is nearly blank


@cache
def _halvings(name: str, mode: str) -> list[Image.Image]:
    """The photograph at 1, 1/2, 1/4 and 1/8 of its size, so that large crops cost little."""
    photo = Image.fromarray(load_sample_image(f"{name}.jpg")).convert(mode)
    return [photo.reduce(2**level) for level in range(4)]


def photo_crops(count: int, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """uint8 crops of scikit-learn's two photographs in turn, of random scale, place and mirror."""
    check_count("count", count)
    check_seed(seed)
    if len(shape) != 3 or shape[2] not in (1, 3) or min(shape) < 1:
        raise InputError(
            f"Crops of photographs have a shape (height, width, 1 or 3), not {tuple(shape)}. "
            "Give outliers of your own."
        )
    height, width, channels = shape
    photos = [_halvings(name, "L" if channels == 1 else "RGB") for name in SKLEARN_PHOTOS]
    crops = np.empty((count, *shape), np.uint8)
    draws = np.random.default_rng(seed).random((count, 4)).tolist()
    for index, (scale, across, down, mirror) in enumerate(draws):
        levels = photos[index % len(photos)]
        # The zoom is in pixels of the photograph for a pixel of the crop.
        widest = min(levels[0].width / width, levels[0].height / height)
        closest = min(max(1, SMALLEST_CROP / max(height, width)), widest / 2)
        zoom = closest * (widest / closest) ** scale
        level = min(max(int(zoom).bit_length() - 1, 0), len(levels) - 1)
        photo, zoom = levels[level], zoom / 2**level
        left, top = across * (photo.width - zoom * width), down * (photo.height - zoom * height)
        box = left, top, left + zoom * width, top + zoom * height
        crop = np.asarray(photo.resize((width, height), Image.Resampling.BICUBIC, box))
        crops[index] = (crop[:, ::-1] if mirror < 0.5 else crop).reshape(shape)
    return crops


def of_sklearn(count: int = 2000, side: int = 64) -> Source:
    """The source ``photos``, with ``count`` crops in each split."""
    crops = on_disk(("photos", count, side), lambda: photo_crops(2 * count, (side, side, 3), 0))
    labels = np.arange(count) % len(SKLEARN_PHOTOS)
    note = "photos is crops of 2 photographs that come with scikit-learn"
    return Source.of((crops[:count], labels), (crops[count:], labels), SKLEARN_PHOTOS, note=note)


def _lively_corners(photo: Image.Image) -> np.ndarray:
    """The (top, left) of each crop on a grid that is not nearly blank."""
    grey = np.asarray(photo.convert("L").reduce(SKIMAGE_STRIDE), np.float64)[:-1, :-1]
    side = SKIMAGE_SIDE // SKIMAGE_STRIDE
    variance = uniform_filter(grey**2, side) - uniform_filter(grey, side) ** 2
    inside = slice(side // 2, 1 - side // 2)
    return SKIMAGE_STRIDE * np.argwhere(variance[inside, inside] >= LEAST_CONTRAST**2)


def of_skimage() -> Source:
    """The source ``photos-skimage``: crops at the photographs' own resolution."""
    random = np.random.default_rng(0)
    shape = len(SKIMAGE_PHOTOS), SKIMAGE_SIDE, SKIMAGE_SIDE, 3
    crops = np.empty((sum(SKIMAGE_CROPS), *shape), np.uint8)
    for label, file in enumerate(SKIMAGE_PHOTOS.values()):
        with (files("skimage") / "data" / file).open("rb") as content:
            photo = Image.open(content).convert("RGB")
        pixels = np.asarray(photo)
        corners = random.choice(_lively_corners(photo), len(crops), replace=False)
        for index, (top, left) in enumerate(corners):
            crop = pixels[top : top + SKIMAGE_SIDE, left : left + SKIMAGE_SIDE]
            crops[index, label] = crop[:, ::-1] if index % 2 else crop
    train, test = (
        (split.reshape(-1, *shape[1:]), np.tile(np.arange(shape[0]), len(split)))
        for split in np.split(crops, SKIMAGE_CROPS[:1])
    )
    note = "photos-skimage is crops of 8 photographs that come with scikit-image"
    return Source.of(train, test, SKIMAGE_PHOTOS, note=note)
