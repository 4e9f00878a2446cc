"""Turn an image file, as people really save it, into 8-bit RGB."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ood_lib.images import dicom, tiff
from ood_lib.images.files import (
    MAX_PIXELS,
    ImageFile,
    UnreadableImageError,
    check_size,
    explained,
    missing_extra,
)
from ood_lib.images.resizing import DEFAULT_METHOD, resize_picture
from ood_lib.images.scale import Scale

# A file, or a uint8 array of shape (height, width, channels).
Picture = Path | ImageFile | np.ndarray
Pictures = Sequence[Picture] | np.ndarray

# Told apart by content, never by suffix. Formats that Pillow hands to another program are left out.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
NOT_IMAGES = {
    b"PK\3\4": "a zip archive; give it by itself, or unpack it",
    b"\x1f\x8b": "a compressed archive; unpack it",
    b"%PDF": "a PDF; export its pages as images",
}
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by number of channels
# By EXIF orientation: whether to swap rows and columns, then the steps down and across.
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1)}
UPRIGHT |= {7: (1, -1, -1), 8: (1, -1, 1)}


class Contents(NamedTuple):
    pages: Sequence[int] = (0,)
    is_deep: bool = False  # its values may need a scale
    is_partial: bool = False  # it has more frames than are read


def _format(file: IO[bytes]) -> str:
    """The formats that need more than Pillow, and JPEG, which needs no survey."""
    start = file.read(132)
    file.seek(0)
    if start[128:] == b"DICM" or start.startswith(dicom.BARE_STARTS):
        return "DICOM"
    if start[4:8] == b"ftyp" and start[8:12] in HEIC_BRANDS and b"avi" not in start[:32]:
        return "HEIC"
    if start.startswith(b"\x89PNG") and start[24:26] in (b"\x10\2", b"\x10\4", b"\x10\6"):
        return "16-bit colour PNG"
    for signature, reason in NOT_IMAGES.items():
        if start.startswith(signature):
            raise UnreadableImageError(reason)
    return "TIFF" if start[:4] in tiff.SIGNATURES else "JPEG" if start[:2] == b"\xff\xd8" else ""


@contextmanager
def _pillow(file: IO[bytes]) -> Iterator[Image.Image]:
    file.seek(0)
    Image.init()
    try:
        image = Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError:
        check_size(MAX_PIXELS, MAX_PIXELS)
    except UnidentifiedImageError as error:
        raise UnreadableImageError(
            "not an image in a known format; save it as JPEG, PNG, WebP, TIFF or BMP"
        ) from error
    check_size(*image.size)
    yield image


def _heic(file: IO[bytes]) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise missing_extra("HEIC", "heic") from error
    try:
        images = pillow_heif.open_heif(file)
    except (ValueError, EOFError) as error:
        raise UnreadableImageError(f"a truncated or damaged HEIC file ({error})") from error
    check_size(*images.size)
    return images


@contextmanager
def _opened(picture: Path | ImageFile) -> Iterator[IO[bytes]]:
    # Pillow's own size limit, odd EXIF blocks and DICOM tags
    with warnings.catch_warnings(action="ignore"), ImageFile.of(picture).open() as file:
        yield file


def survey(picture: Path | ImageFile) -> Contents:
    """From the header alone. What is wrong with a file shows when it is decoded."""
    with suppress(UnreadableImageError), _opened(picture) as file:
        match _format(file):
            case "JPEG":  # a phone's further images are previews, depth and gain maps
                return Contents()
            case "DICOM":
                return Contents(range(dicom.count_frames(file)), is_deep=True)
            case "TIFF":
                return Contents(*tiff.survey(file))
            case "HEIC":
                return Contents(is_partial=len(_heic(file)) > 1)
            case name:
                with _pillow(file) as image:
                    is_deep = bool(name) or image.mode.startswith(("I", "F"))
                    return Contents((0,), is_deep, getattr(image, "is_animated", False))
    return Contents()


def decode(file: IO[bytes], page: int = 0, side: int | None = None) -> Image.Image | np.ndarray:
    """Upright, with the stored values. A large JPEG is decoded at a fraction above ``side``."""
    name = _format(file)
    if name == "DICOM":
        return _upright(dicom.read(file, page), 1)
    if name == "HEIC":
        return _heic(file).to_pillow()
    if name == "TIFF" and (values := tiff.read(file, page)) is not None:
        return _upright(*values)
    with _pillow(file) as image:
        if page:
            image.seek(page)
            check_size(*image.size)
        if side:
            image.draft(None, (2 * side, 2 * side))
        image.load()
        orientation = _orientation(image)
        if name == "16-bit colour PNG":  # of which Pillow keeps the high bytes only
            import imagecodecs

            file.seek(0)
            channels = imagecodecs.png_decode(file.read())
            return _upright(channels[..., : 3 if channels.shape[2] > 2 else 1], orientation)
        if orientation in UPRIGHT or image.mode.startswith(("I", "F")):
            return _upright(values_of(image), orientation)
        return image


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # cameras and editors mistype fields, this one too
        value = image.getexif()[ExifTags.Base.Orientation]
        return max(value) if isinstance(value, bytes) else int(value)
    return 1


def _upright(values: np.ndarray, orientation: Any) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UnreadableImageError("holds NaN or infinite pixels")
    swap, down, across = UPRIGHT.get(orientation, (0, 1, 1))
    return np.atleast_3d(values.swapaxes(0, swap)[::down, ::across])


def values_of(image: Image.Image | np.ndarray) -> np.ndarray:
    """Grey or RGB, with the stored values."""
    if isinstance(image, np.ndarray):
        return image
    is_grey = image.mode.startswith(("I", "F")) or image.mode == "L"
    is_plain = is_grey and not (image.mode == "L" and image.has_transparency_data)
    return np.asarray(image if is_plain else to_rgb(image))


def values_in(content: bytes) -> np.ndarray:
    """Of a file that is held in memory."""
    with warnings.catch_warnings(action="ignore"), explained():
        return values_of(decode(io.BytesIO(content)))


def read_values(picture: Path | ImageFile, side: int | None = None) -> np.ndarray:
    with _opened(picture) as file:
        return np.atleast_3d(values_of(decode(file, ImageFile.of(picture).page or 0, side)))


def to_rgb(image: Image.Image | np.ndarray, scale: Scale | None = None) -> Image.Image:
    if isinstance(image, np.ndarray):
        levels = (scale or Scale()).to_bytes(image)
        image = Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)
    if image.has_transparency_data:
        # Viewers show transparent pixels as white, whatever colour lies under them.
        with_alpha = image.convert("RGBA")
        flat = Image.new("RGB", image.size, "white")
        flat.paste(with_alpha, mask=with_alpha)
        return flat
    return image.convert("RGB")


def open_picture(picture: Picture, smallest_side: int | None = None) -> Image.Image:
    """8-bit RGB, under the scale of the set that the picture belongs to."""
    if isinstance(picture, np.ndarray):
        return to_rgb(picture)
    place = ImageFile.of(picture)
    with _opened(place) as file:
        return to_rgb(decode(file, place.page or 0, smallest_side), place.scale)


def stored_size(picture: Picture) -> tuple[int, int]:
    """Width and height, from the header where that is enough."""
    if not isinstance(picture, np.ndarray):
        with _opened(picture) as file:
            if _format(file) in ("JPEG", ""):
                with _pillow(file) as image:
                    return image.size
    return open_picture(picture).size


def resized(image: Image.Image, height: int, width: int) -> np.ndarray:
    """The whole image, squeezed rather than cropped: what is new may sit at its edge."""
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))


def pixels(picture: Picture, height: int, width: int) -> np.ndarray:
    """uint8 of shape (height, width, 3)."""
    return resized(open_picture(picture, max(height, width)), height, width)


def conform(
    images: Sequence[np.ndarray] | np.ndarray, shape: tuple[int, ...], method: str | None = None
) -> np.ndarray:
    """uint8 images brought to (height, width, channels); those that have it stay as they are."""
    height, width, channels = shape
    result = np.empty((len(images), *shape), np.uint8)
    for index, image in enumerate(images):
        if image.shape != shape:
            converted = to_rgb(image).convert(MODES[channels])
            image = resize_picture(converted, height, width, method or DEFAULT_METHOD)
        result[index] = image
    return result
