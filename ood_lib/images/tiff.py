"""TIFF's pages, and the values of those that Pillow would misread."""

from __future__ import annotations

import functools
import logging
import os
from contextlib import suppress
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from ood_lib.images.files import UnreadableImageError, check_size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a file's status tells its damage


def _is_deep(page: Any) -> bool:
    is_eight_bit = page.dtype is None or page.dtype.name in ("uint8", "bool")
    return page.photometric in PLAIN and not is_eight_bit


def _is_beyond_pillow(page: Any, index: int) -> bool:
    """It is slow to reach the later pages of a stack, and knows no grey image of several bands."""
    has_bands = page.photometric != PHOTOMETRIC.RGB and page.samplesperpixel > 2
    return page.photometric in PLAIN and page.bitspersample == 8 and (index > 0 or has_bands)


def survey(file: IO[bytes]) -> tuple[list[int], bool, bool]:
    """The pages that are no thumbnail, pyramid level or mask; whether any is not 8-bit; and
    whether the file has more images than pages that can be found."""
    with tifffile.TiffFile(file) as tiff:
        every = {index: page.aspage() for index, page in enumerate(tiff.pages)}
        pages = [index for index, page in every.items() if not (page.is_reduced or page.is_mask)]
        is_deep = any(_is_deep(every[index]) for index in pages or [0])
        file.seek(tiff.pages.next_page_offset or 0)
        is_partial = any(file.read(tiff.tiff.offsetsize))  # the last page points to another
        if len(every) == 1 and (tiff.is_imagej or tiff.is_shaped):
            with suppress(Exception):  # a description may have outlived an edit of the image
                is_partial |= tiff.series[0].is_truncated
        return pages or [0], is_deep, is_partial


@functools.lru_cache(maxsize=4)
def _offsets(path: str, *_version: int) -> list[int]:
    with tifffile.TiffFile(path) as tiff:
        return [page.offset for page in tiff.pages]


def _page(tiff: tifffile.TiffFile, file: IO[bytes], index: int) -> Any:
    """Walking a stack from its start for each page would take quadratic time."""
    if not index or not hasattr(file, "name"):
        return tiff.pages[index].aspage()
    status = os.fstat(file.fileno())
    offsets = _offsets(file.name, status.st_ino, status.st_size, status.st_mtime_ns)
    tiff.filehandle.seek(offsets[index])
    return tifffile.TiffPage(tiff, index)


def read(file: IO[bytes], index: int) -> tuple[np.ndarray, Any] | None:
    """Values as (height, width, channels) and their orientation, or None to leave it to Pillow."""
    with tifffile.TiffFile(file) as tiff:
        page = _page(tiff, file, index)
        if page.imagedepth > 1:
            raise UnreadableImageError("a volume in one page; save a page for each slice")
        if not (_is_deep(page) or _is_beyond_pillow(page, index)):
            return None
        separate, _, height, width, interleaved = page.shaped
        check_size(width, height)
        has_alpha = any(extra in ALPHA for extra in page.extrasamples[:1])
        # NumPy users' colour images may be tagged as grey.
        colours = 3 if page.photometric == PHOTOMETRIC.RGB else separate * interleaved - has_alpha
        if colours not in (1, 3):
            raise UnreadableImageError(f"{colours} channels; save one of them, or three")
        planes = np.moveaxis(page.asarray().reshape(page.shaped), 0, -1)
        values: np.ndarray = planes.reshape(height, width, separate * interleaved)
        values = values[..., : colours + (has_alpha and values.dtype == np.uint8)]
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            white = {"u": 2**page.bitspersample - 1, "i": -1, "f": 1}[values.dtype.kind]
            values[..., :colours] = white - values[..., :colours]
        return values, page.tags.valueof("Orientation")
