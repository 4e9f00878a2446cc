"""Turn an image file, as people really save it, into 8-bit RGB."""

from __future__ import annotations

import functools
import io
import threading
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
from ood_lib.images.scale import Scale, on_white

# A file, or a uint8 array of shape (height, width, channels).
Picture = Path | ImageFile | np.ndarray
Pictures = Sequence[Picture] | np.ndarray

# Told apart by content, never by suffix. Formats that Pillow hands to another program are left out.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
STACKS: dict[str, Any] = {"DICOM": dicom.Scan, "TIFF": tiff.Stack}
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by number of channels
# By EXIF orientation: whether to swap rows and columns, then the steps down and across.
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1)}
UPRIGHT |= {7: (1, -1, -1), 8: (1, -1, 1)}
MORE_FRAMES = "more frames than are read"
_one_stack = threading.Lock()


class Contents(NamedTuple):
    pages: Sequence[int] = (0,)
    is_deep: bool = False  # its values may need a scale
    unused: str = ""  # what it holds beyond what is read
    window: str = ""  # of a DICOM file
    problem: str = ""  # why it is no image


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
    images = pillow_heif.open_heif(file)
    check_size(*images.size)
    return images


@contextmanager
def _opened(picture: Path | ImageFile) -> Iterator[IO[bytes]]:
    # Pillow's own size limit, odd EXIF blocks and DICOM tags
    with warnings.catch_warnings(action="ignore"), ImageFile.of(picture).open() as file:
        yield file


def survey(file: ImageFile) -> Contents:
    """From the header alone. Other things that are wrong with a file show when it is decoded."""
    try:
        with _opened(file) as content:
            name = _format(content)
            if name == "JPEG":  # a phone's further images are previews, depth and gain maps
                return Contents()
            if name in STACKS:
                stack = STACKS[name](content) if file.page is None else _stack(file)
                return Contents(stack.pages, stack.is_deep, stack.unused, stack.window)
            if name == "HEIC":
                return Contents(unused=MORE_FRAMES if len(_heic(content)) > 1 else "")
            with _pillow(content) as image:
                is_deep = bool(name) or image.mode.startswith(("I", "F"))
                is_animated = getattr(image, "is_animated", False)
                return Contents((0,), is_deep, MORE_FRAMES if is_animated else "")
    except UnreadableImageError as error:
        return Contents(problem=str(error))


def _stack(file: ImageFile) -> Any:
    return _parsed(ImageFile(file.path, file.member), file.version)


@functools.lru_cache(maxsize=1)
def _parsed(file: ImageFile, _version: Any) -> Any:
    """Kept, because parsing a stack again for each of its pages would take quadratic time."""
    with file.open() as content:
        kept = io.BytesIO(content.read())
    reader = STACKS.get(_format(kept))
    return reader and reader(kept)


def _decoded(picture: Path | ImageFile, side: int | None) -> Image.Image | np.ndarray:
    file = ImageFile.of(picture)
    if file.page is not None and file.path.is_file():
        with _one_stack, warnings.catch_warnings(action="ignore"), explained():
            if (stack := _stack(file)) and (found := stack.read(file.page)):
                return _upright(*found)
    with _opened(file) as content:
        return decode(content, file.page or 0, side)


def decode(file: IO[bytes], page: int = 0, side: int | None = None) -> Image.Image | np.ndarray:
    """Upright, with the stored values. A large JPEG is decoded at a fraction above ``side``."""
    name = _format(file)
    if name == "HEIC":
        return _heic(file).to_pillow()
    if name in STACKS and (found := STACKS[name](file).read(page)):
        return _upright(*found)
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
            if channels.shape[2] in (2, 4):
                channels = on_white(channels[..., :-1], channels[..., -1:])
            return _upright(channels, orientation)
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
    with explained():
        return np.atleast_3d(values_of(_decoded(picture, side)))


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
    with explained():
        return to_rgb(_decoded(picture, smallest_side), ImageFile.of(picture).scale)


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
