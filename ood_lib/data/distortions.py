"""Image operations on whole batches: float32 in 0-1, of shape (N, height, width, channels)."""

from __future__ import annotations

import io

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional

from ood_lib.images.resizing import as_image, resize

Random = np.random.Generator
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ICE_TINT = np.array([0.85, 0.94, 1.0], np.float32)


def to_bytes(images: np.ndarray) -> np.ndarray:
    return np.rint(images.clip(0, 1) * 255).astype(np.uint8)


def _grey(colours: np.ndarray) -> np.ndarray:
    return colours if colours.shape[-1] == 1 else (colours @ LUMA)[..., None]


def _grid(height: int, width: int) -> np.ndarray:
    """Each pixel's (row, column)."""
    return np.moveaxis(np.indices((height, width), np.float32), 0, -1)


def _sample(images: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Bilinear values at (N, height, width, 2) places, mirrored at the border."""
    last = np.maximum(np.array(images.shape[1:3]) - 1, 1)
    grid = np.ascontiguousarray((2 * places / last - 1)[..., ::-1], np.float32)
    planes = torch.from_numpy(images).permute(0, 3, 1, 2)
    sampled = functional.grid_sample(
        planes, torch.from_numpy(grid), padding_mode="reflection", align_corners=True
    )
    return sampled.permute(0, 2, 3, 1).numpy()


def _blur(images: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(images, (0, sigma, sigma, 0), mode="nearest")


def _zoom(images: np.ndarray, factor: float) -> np.ndarray:
    """Enlarged about the centre, bilinearly, at the same size."""

    def matrix(side: int) -> np.ndarray:
        places = (np.arange(side) - (side - 1) / 2) / factor + (side - 1) / 2
        return (1 - np.abs(places[:, None] - np.arange(side))).clip(0).astype(np.float32)

    count, height, width, _ = images.shape
    rows = matrix(height) @ images.reshape(count, height, -1)
    return matrix(width) @ rows.reshape(images.shape)


def _smear(images: np.ndarray, length: int, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """A one-sided Gaussian trail, in each image's own direction."""
    count, height, width, _ = images.shape
    weights = np.exp(-0.5 * (np.arange(2 * length + 1) / sigma) ** 2)
    weights = weights[weights > 1e-3]
    reach = len(weights)
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
    direction = np.stack([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    result = np.zeros((count, height, width, images.shape[3]), np.float32)
    for distance, weight in enumerate((weights / weights.sum()).tolist()):
        top, left = reach + np.rint(distance * direction).astype(int)
        result += weight * windows[np.arange(count), top, left, 0]
    return result


def _plasma(shape: tuple[int, ...], decay: float, random: Random) -> np.ndarray:
    """Clouds in 0-1, by the diamond-square algorithm on a torus."""
    count, height, width, _ = shape
    field, amplitude = np.zeros((count, 1, 1), np.float32), 1.0

    def jitter(total_of_four: np.ndarray) -> np.ndarray:
        return total_of_four / 4 + random.uniform(-amplitude, amplitude, total_of_four.shape)

    while field.shape[1] < max(height, width, 2):
        below, beside = field + np.roll(field, -1, 1), field + np.roll(field, -1, 2)
        centres = jitter(below + np.roll(below, -1, 2))
        finer = np.empty((count, 2 * field.shape[1], 2 * field.shape[2]), np.float32)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = field, centres
        finer[:, ::2, 1::2] = jitter(beside + centres + np.roll(centres, 1, 1))
        finer[:, 1::2, ::2] = jitter(below + centres + np.roll(centres, 1, 2))
        field, amplitude = finer, amplitude / decay**2
    field -= field.min(axis=(1, 2), keepdims=True)
    return (field / field.max(axis=(1, 2), keepdims=True))[:, :height, :width, None]


def gaussian_noise(images: np.ndarray, random: Random, sigma: float) -> np.ndarray:
    return images + sigma * random.standard_normal(images.shape, np.float32)


def shot_noise(images: np.ndarray, random: Random, photons: float) -> np.ndarray:
    return random.poisson(images * photons) / photons


def impulse_noise(images: np.ndarray, random: Random, share: float) -> np.ndarray:
    draw = random.random(images.shape, np.float32)
    return np.where(draw < share, draw < share / 2, images)


def defocus_blur(images: np.ndarray, _: Random, radius: float, softness: float) -> np.ndarray:
    disk = (np.hypot(*np.mgrid[-2:3, -2:3]) <= radius).astype(np.float32)
    kernel = ndimage.gaussian_filter(disk / disk.sum(), softness, mode="constant", radius=1)
    return ndimage.correlate(images, kernel[None, :, :, None], mode="mirror")


def glass_blur(images: np.ndarray, random: Random, sigma: float, rounds: int) -> np.ndarray:
    """From the bottom right, each pixel takes the value above it, left of it, both, or its own.

    The published generator means to swap the two, but on colour arrays its swap copies.
    """
    count, height, width, _ = images.shape
    images, each = _blur(images, sigma), np.arange(count)
    for _ in range(rounds):
        for row in range(height - 1, 1, -1):
            # A pixel's source is visited after it, so a whole row can move at once.
            up, back = random.integers(0, 2, (2, count, max(width - 2, 0)))
            images[:, row, 2:] = images[each[:, None], row - up, np.arange(2, width) - back]
    return _blur(images, sigma)


def motion_blur(images: np.ndarray, random: Random, length: int, sigma: float) -> np.ndarray:
    return _smear(images, length, sigma, random.uniform(-45, 45, len(images)))


def zoom_blur(images: np.ndarray, _: Random, steps: int) -> np.ndarray:
    zoomed = sum(_zoom(images, 1 + step / 100) for step in range(steps))
    return (images + zoomed) / (steps + 1)


def snow(
    images: np.ndarray,
    random: Random,
    mean: float,
    spread: float,
    flake_size: float,
    threshold: float,
    length: int,
    sigma: float,
    clearness: float,
) -> np.ndarray:
    noise = mean + spread * random.standard_normal((*images.shape[:3], 1), np.float32)
    flakes = _zoom(noise, flake_size)
    flakes = np.where(flakes < threshold, 0, flakes.clip(0, 1))
    streaks = _smear(flakes, length, sigma, random.uniform(-135, -45, len(images)))
    whitened = np.maximum(images, 1.5 * _grey(images) + 0.5)
    return clearness * images + (1 - clearness) * whitened + streaks + streaks[:, ::-1, ::-1]


def frost(images: np.ndarray, random: Random, clearness: float, cover: float) -> np.ndarray:
    """The published files overlay photographs of frost. This draws needles on a haze instead."""
    count, shape = len(images), (*images.shape[:3], 1)
    ice = 0.3 + 0.4 * _plasma(shape, 1.2, random)
    for _ in range(3):
        seeds = (random.random(shape, np.float32) < 0.03).astype(np.float32)
        ice += 1.2 * _smear(seeds, 3, 3.0, random.uniform(0, 360, count))
    tint = ICE_TINT if images.shape[3] == 3 else _grey(ICE_TINT)
    return clearness * images + cover * ice.clip(0, 1) * tint


def fog(images: np.ndarray, random: Random, density: float, decay: float) -> np.ndarray:
    brightest = images.max(axis=(1, 2, 3), keepdims=True)
    foggy = images + density * _plasma(images.shape, decay, random)
    return foggy * brightest / (brightest + density)


def brightness(images: np.ndarray, _: Random, gain: float) -> np.ndarray:
    """Raises HSV's value, and keeps hue and saturation."""
    value = images.max(axis=3, keepdims=True)
    colour = np.divide(images, value, out=np.ones_like(images), where=value > 0)
    return colour * np.minimum(value + gain, 1)


def contrast(images: np.ndarray, _: Random, factor: float) -> np.ndarray:
    mean = images.mean(axis=(1, 2), keepdims=True)
    return mean + factor * (images - mean)


def elastic_transform(
    images: np.ndarray, random: Random, strength: float, smoothness: float, skew: float
) -> np.ndarray:
    """A random affine map, then a smooth random displacement. Lengths are shares of the side."""
    count, height, width, _ = images.shape
    side, grid = min(height, width), _grid(height, width)
    corners = np.array([[1, 1], [1, -1], [-1, -1]])
    anchors = np.array([height, width]) // 2 + max(side // 3, 1) * corners
    moved = anchors + side * random.uniform(-skew, skew, (count, 3, 2))
    backwards = np.linalg.solve(np.dstack([moved, np.ones((count, 3))]), anchors[None])
    warped = _sample(images, grid @ backwards[:, None, :2] + backwards[:, None, 2:])
    noise = random.uniform(-1, 1, (count, height, width, 2)).astype(np.float32)
    sigma = side * smoothness
    shifts = ndimage.gaussian_filter(noise, (0, sigma, sigma, 0), truncate=3)
    return _sample(warped, grid + side * strength * shifts)


def pixelate(images: np.ndarray, _: Random, scale: float) -> np.ndarray:
    height, width = images.shape[1:3]
    rows, columns = (max(1, int(side * scale)) for side in (height, width))
    return resize(resize(to_bytes(images), rows, columns, "box"), height, width, "box") / 255


def jpeg_compression(images: np.ndarray, _: Random, quality: int) -> np.ndarray:
    pixels = to_bytes(images)
    for image in pixels:
        file = io.BytesIO()
        as_image(image).save(file, "JPEG", quality=quality)
        image[...] = np.asarray(Image.open(file, formats=["JPEG"])).reshape(image.shape)
    return pixels / 255
