"""Turn an image file, as people really save it, into 8-bit RGB."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ood_lib.errors import InputError
from ood_lib.images.resizing import DEFAULT_METHOD, resize_picture

MAX_PIXELS = 100_000_000
# Told apart by content, never by suffix. Formats that Pillow hands to another program are left out.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by number of channels


class UnreadableImageError(InputError):
    """One file cannot be used. The message is the reason, without the path."""


def check_regular_file(path: Path) -> None:
    """Opening a pipe or a device would block for ever."""
    if not path.is_file():
        raise UnreadableImageError("broken link" if path.is_symlink() else "not a regular file")


def read_image(path: Path | io.BytesIO, smallest_side: int | None = None) -> Image.Image:
    """Decode one file upright. A large JPEG is decoded at a fraction above ``smallest_side``."""
    too_large = f"more than {MAX_PIXELS:,} pixels; scale it down"
    try:
        if not isinstance(path, io.BytesIO):
            check_regular_file(path)
            if path.stat().st_size == 0:
                raise UnreadableImageError("empty file")
        Image.init()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's own size limit, and odd EXIF blocks
            with Image.open(path, formats=[f for f in FORMATS if f in Image.OPEN]) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UnreadableImageError(too_large)
                if smallest_side:
                    image.draft(None, (2 * smallest_side, 2 * smallest_side))
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
                return to_rgb(image)
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(
            "not an image in a known format; save it as JPEG, PNG, WebP, TIFF or BMP"
        ) from error
    except PermissionError as error:
        raise UnreadableImageError("no permission to read it") from error
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise UnreadableImageError(f"truncated or damaged ({error})") from error


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        # Viewers show transparent pixels as white, whatever colour lies under them.
        with_alpha = image.convert("RGBA")
        flat = Image.new("RGB", image.size, "white")
        flat.paste(with_alpha, mask=with_alpha)
        return flat
    return image.convert("RGB")


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    if not np.isfinite(values).all():
        raise UnreadableImageError("holds NaN or infinite pixels")
    low, high = float(values.min()), float(values.max())
    ranges = (1, 255, 65535) if values.dtype.kind == "f" else (65535,)
    full = next((limit for limit in ranges if low >= 0 and high <= limit), None)
    if full is not None:
        low, high = 0, full
    scaled = values.astype(np.float32)
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def resized(image: Image.Image, height: int, width: int) -> np.ndarray:
    """The whole image, squeezed rather than cropped: what is new may sit at its edge."""
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))


def open_picture(picture: Path | np.ndarray, smallest_side: int | None = None) -> Image.Image:
    """RGB from a file, or from a uint8 array of shape (height, width, channels)."""
    if isinstance(picture, np.ndarray):
        return to_rgb(Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture))
    return read_image(picture, smallest_side)


def conform(
    images: Sequence[np.ndarray] | np.ndarray, shape: tuple[int, ...], method: str | None = None
) -> np.ndarray:
    """uint8 images brought to (height, width, channels); those that have it stay as they are."""
    height, width, channels = shape
    result = np.empty((len(images), *shape), np.uint8)
    for index, image in enumerate(images):
        if image.shape != shape:
            converted = open_picture(image).convert(MODES[channels])
            image = resize_picture(converted, height, width, method or DEFAULT_METHOD)
        result[index] = image
    return result
