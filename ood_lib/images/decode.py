"""Turn an image file, as people really save it, into its values or into 8-bit RGB."""

from __future__ import annotations

import functools
import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ood_lib.images import dicom, files, tiff
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.resizing import as_image, resize_picture
from ood_lib.images.scale import Scale, on_white

Picture = Path | ImageFile | np.ndarray  # an array is uint8, of shape (height, width, channels)
Pictures = Sequence[Picture] | np.ndarray

# Told apart by content, never by suffix. Formats that Pillow hands to another program are left out.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
STACKS: dict[str, Any] = {"DICOM": dicom.Scan, "TIFF": tiff.Stack}
DEEP_PNG = "16-bit colour PNG"  # of which Pillow keeps the high bytes only
# By EXIF orientation: whether to swap rows and columns, then the steps down and across.
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1)}
UPRIGHT |= {7: (1, -1, -1), 8: (1, -1, 1)}
OF_DECODERS = "ignore", None, Warning, re.compile(r"PIL|pydicom|tifffile|.*\.(dicom|tiff)$"), 0
HUGE = 2**24  # pixels
_one_stack = threading.Lock()


class Contents(NamedTuple):
    pages: Sequence[int] = (0,)
    is_deep: bool = False  # its values may need a scale
    unused: str = ""  # what it holds beyond what is read
    window: str = ""  # of a DICOM file
    problem: str = ""  # why it is no image


@contextmanager
def _decoding() -> Iterator[None]:
    """Silences Pillow's own size limit, odd EXIF blocks and odd DICOM tags.

    catch_warnings would do, but in threads it puts back another thread's filters, for good.
    """
    filters: Any = warnings.filters
    filters.insert(0, OF_DECODERS)
    try:
        with files.explained():
            yield
    finally:
        with suppress(ValueError):  # the program has reset its filters meanwhile
            filters.remove(OF_DECODERS)


def _format(content: IO[bytes]) -> str:
    """The formats that need more than Pillow, and JPEG, which needs no survey."""
    start = content.read(132)
    content.seek(0)
    if start[128:] == b"DICM" or start.startswith(dicom.BARE_STARTS):
        return "DICOM"
    if start[4:8] == b"ftyp" and start[8:12] in HEIC_BRANDS and b"avi" not in start[:32]:
        return "HEIC"
    if start.startswith(b"\x89PNG") and start[24:26] in (b"\x10\2", b"\x10\4", b"\x10\6"):
        return DEEP_PNG
    return "TIFF" if start[:4] in tiff.SIGNATURES else "JPEG" if start[:2] == b"\xff\xd8" else ""


def _pillow(content: IO[bytes], kind: str) -> Image.Image:
    """Reads the header only."""
    Image.init()
    try:
        if kind == "HEIC":
            import pillow_heif

            pillow_heif.register_heif_opener()
        image = Image.open(content, formats=[name for name in FORMATS if name in Image.OPEN])
    except ImportError as error:
        raise files.missing_extra("HEIC", "heic") from error
    except Image.DecompressionBombError:
        files.check_size(files.MAX_PIXELS, files.MAX_PIXELS)
    except UnidentifiedImageError as error:
        fix = "save it as JPEG, PNG, WebP, TIFF or BMP"
        raise UnreadableImageError(f"not an image in a known format; {fix}") from error
    files.check_size(*image.size)
    return image


def survey(file: ImageFile) -> Contents:
    """From the header alone. Other things that are wrong with a file show when it is decoded."""
    try:
        with _decoding(), file.open() as content:
            if (kind := _format(content)) == "JPEG":  # its further images are previews and maps
                return Contents()
            if kind in STACKS:
                stack = STACKS[kind](content) if file.page is None else _stack(file)
                return Contents(stack.pages, stack.is_deep, stack.unused, stack.window)
            image = _pillow(content, kind)
            unused = tiff.MORE_FRAMES if getattr(image, "is_animated", False) else ""
            return Contents((0,), kind == DEEP_PNG or image.mode.startswith(("I", "F")), unused)
    except UnreadableImageError as error:
        return Contents(problem=str(error))


def _stack(file: ImageFile) -> Any:
    return _parsed(file.whole, file.upload is None and file.version)


@functools.lru_cache(maxsize=1)
def _parsed(file: ImageFile, _version: Any) -> Any:
    """Kept, because parsing a stack again for each of its pages would take quadratic time."""
    content = io.BytesIO(file.read())
    reader = STACKS.get(_format(content))
    return reader and reader(content)


def read_values(file: ImageFile | bytes, side: int | None = None) -> np.ndarray:
    """The stored values, upright, as (height, width, 1 or 3). A large JPEG, and any huge
    image, comes at a fraction of its size that is still well above ``side``."""
    with _decoding():
        if isinstance(file, bytes):
            return _upright(*_decode(io.BytesIO(file), 0, side))
        if file.page is not None:
            with _one_stack:
                if (stack := _stack(file)) and (found := stack.read(file.page)):
                    return _upright(*found)
        with file.open() as content:
            return _upright(*_decode(content, file.page or 0, side))


def _decode(content: IO[bytes], page: int, side: int | None) -> tuple[np.ndarray, Any]:
    """The values and their EXIF orientation."""
    kind = _format(content)
    if kind in STACKS and (found := STACKS[kind](content).read(page)):
        return found
    image, orientation = _pillow(content, kind), 1
    if page:
        image.seek(page)
    if side and kind == "JPEG":
        image.draft(None, (2 * side, 2 * side))
    image.load()
    with suppress(Exception):  # cameras and editors mistype fields, this one too
        field = image.getexif()[ExifTags.Base.Orientation]
        orientation = max(field) if isinstance(field, bytes) else int(field)
    if kind != DEEP_PNG:
        is_huge = image.width * image.height > HUGE and not image.mode.startswith(("I", "F"))
        return values_of(_reduced(image, side) if side and is_huge else image), orientation
    content.seek(0)
    values = imagecodecs.png_decode(content.read())
    has_alpha = values.shape[2] in (2, 4)
    return on_white(values[..., :-1], values[..., -1:]) if has_alpha else values, orientation


def _reduced(image: Image.Image, side: int) -> Image.Image:
    """Strip by strip, since each whole copy would take up to 400 MB."""
    factor = max(min(image.size) // (2 * max(side, 512)), 1)
    tops = range(0, image.height, step := 64 * factor)
    strips = (image.crop((0, top, image.width, min(top + step, image.height))) for top in tops)
    return Image.fromarray(np.vstack([np.asarray(_rgb(strip).reduce(factor)) for strip in strips]))


def _upright(values: np.ndarray, orientation: Any) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UnreadableImageError("holds NaN or infinite pixels")
    swap, down, across = UPRIGHT.get(orientation, (0, 1, 1))
    return np.atleast_3d(values.swapaxes(0, swap)[::down, ::across])


def values_of(image: Image.Image) -> np.ndarray:
    """Grey or RGB, with the stored values."""
    is_grey = image.mode == "L" and not image.has_transparency_data
    return np.asarray(image if is_grey or image.mode.startswith(("I", "F")) else _rgb(image))


def _rgb(image: Image.Image) -> Image.Image:
    """Viewers show transparent pixels as white, whatever colour lies under them."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    flat, with_alpha = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    flat.paste(with_alpha, mask=with_alpha)
    return flat


def open_picture(picture: Picture, side: int | None = None) -> Image.Image:
    """8-bit RGB, under the scale of the set that the picture belongs to."""
    if isinstance(picture, np.ndarray):
        return _rgb(as_image(Scale().to_bytes(picture)))
    file = ImageFile.at(picture)
    return open_picture((file.scale or Scale()).to_bytes(read_values(file, side)))


def stored_size(picture: Picture) -> tuple[int, int]:
    """Width and height, from the header where that is enough."""
    if not isinstance(picture, np.ndarray):
        with _decoding(), ImageFile.at(picture).open() as content:
            if (kind := _format(content)) not in STACKS:
                return _pillow(content, kind).size
    return open_picture(picture).size


def pixels(picture: Picture, height: int, width: int) -> np.ndarray:
    """uint8 of shape (height, width, 3)."""
    return resize_picture(open_picture(picture, max(height, width)), height, width)
