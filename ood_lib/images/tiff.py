"""TIFF's pages, and the values of those that Pillow would misread."""

from __future__ import annotations

import logging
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


def survey(file: IO[bytes]) -> tuple[list[int], bool]:
    """The pages that are no thumbnail, pyramid level or mask; and whether any is not 8-bit."""
    with tifffile.TiffFile(file) as tiff:
        every = {index: page.aspage() for index, page in enumerate(tiff.pages)}
        pages = [index for index, page in every.items() if not (page.is_reduced or page.is_mask)]
        return pages or [0], any(_is_deep(every[index]) for index in pages or [0])


def read(file: IO[bytes], index: int) -> tuple[np.ndarray, Any] | None:
    """Values as (height, width, channels) and their orientation, or None to leave it to Pillow."""
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages[index].aspage()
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
        values = np.moveaxis(page.asarray().reshape(page.shaped), 0, -1)
        values = values.reshape(height, width, separate * interleaved)
        values = values[..., : colours + (has_alpha and values.dtype == np.uint8)]
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            white = {"u": 2**page.bitspersample - 1, "i": -1, "f": 1}[values.dtype.kind]
            values[..., :colours] = white - values[..., :colours]
        return values, page.tags.valueof("Orientation")
