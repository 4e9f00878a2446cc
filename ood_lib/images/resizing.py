"""The ways to resize an image, and a measure of the noise that they leave.

The plain names are Pillow's filters, which widen as the image shrinks and so antialias. An
``-aliased`` filter keeps its width, as with ``antialias=False`` in torch. ``box-aliased`` is
``nearest`` at every size, and ``bilinear-aliased`` is ``box`` when a side is exactly halved.
Enlarging needs no antialiasing, so there each pair coincides, except that ``bicubic-aliased`` has
torch's sharper cubic and that ``lanczos-aliased`` treats the border differently.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from ood_lib.support.errors import InputError, check_choice, check_count

DEFAULT_METHOD = "bicubic"
SHAPE = "(N, height, width, channels)"
METHODS = (
    *("nearest", "bilinear", "bicubic", "box", "lanczos"),
    *("bilinear-aliased", "bicubic-aliased", "box-aliased", "lanczos-aliased"),
)


def _cubic(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


# Half the width of each kernel, and its value at a distance within that.
_FIXED_KERNELS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear-aliased": (1, lambda distance: 1 - distance),
    "bicubic-aliased": (2, _cubic),
    "lanczos-aliased": (3, lambda distance: np.sinc(distance) * np.sinc(distance / 3)),
}


@lru_cache(maxsize=64)
def _weights(old: int, new: int, method: str) -> np.ndarray:
    """The (new, old) matrix that resamples one axis. Past the border, its pixel repeats."""
    reach, kernel = _FIXED_KERNELS[method]
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)
    values = kernel(np.abs(taps - centres))
    matrix = np.zeros((new, old), np.float32)
    places = np.arange(new)[:, None], taps.clip(0, old - 1)
    np.add.at(matrix, places, values / values.sum(axis=1, keepdims=True))
    return matrix


def as_image(pixels: np.ndarray) -> Image.Image:
    """From uint8 of shape (height, width, channels)."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def resize_picture(image: Image.Image, height: int, width: int, method: str = "") -> np.ndarray:
    """(height, width, channels). Squeezed rather than cropped: what is new may sit at the edge."""
    if method not in _FIXED_KERNELS:
        name = "nearest" if method == "box-aliased" else method or DEFAULT_METHOD
        pixels = np.asarray(image.resize((width, height), Image.Resampling[name.upper()]))
        return pixels.reshape(height, width, -1)
    rows = _weights(image.height, height, method) @ np.asarray(image).reshape(image.height, -1)
    values = _weights(image.width, width, method) @ rows.reshape(height, image.width, -1)
    return np.floor(values + 0.5).clip(0, 255).astype(np.uint8)


def check_pixels(images: np.ndarray) -> None:
    shape, kind = np.shape(images), getattr(images, "dtype", type(images).__name__)
    if kind != np.uint8 or len(shape) != 4 or not 1 <= shape[3] <= 4:
        raise InputError(f"The images are {kind} of shape {shape}. Give uint8 of shape {SHAPE}.")


def resize(images: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    """uint8 images of shape (N, height, width, channels), at another size."""
    check_choice("resize method", method, METHODS)
    check_count("height", height)
    check_count("width", width)
    check_pixels(images)
    result = np.empty((len(images), height, width, images.shape[3]), np.uint8)
    for index, image in enumerate(images):
        result[index] = resize_picture(as_image(image), height, width, method)
    return result


def high_frequency_energy(images: np.ndarray) -> np.ndarray:
    """Each image's share of non-constant spectral energy above half the Nyquist frequency.

    A frequency counts by its distance from zero, and the channels' energies add up. A flat image
    gives 0, and white noise about 0.8.
    """
    images = np.asarray(images)
    if images.ndim not in (3, 4):
        raise InputError(f"The images have shape {images.shape}. Give {SHAPE}.")
    images = images[..., None] if images.ndim == 3 else images
    vertical, horizontal = (np.fft.fftfreq(side) for side in images.shape[1:3])
    is_high = np.hypot(vertical[:, None], horizontal) > 0.25  # cycles a pixel
    shares = np.zeros(len(images))
    for index, image in enumerate(images):
        varying = image.astype(np.float64) - image[0, 0]  # exactly zero for a flat image
        energy = (np.abs(np.fft.fft2(varying, axes=(0, 1))) ** 2).sum(axis=2)
        energy[0, 0] = 0
        shares[index] = energy[is_high].sum() / (energy.sum() or 1)
    return shares
