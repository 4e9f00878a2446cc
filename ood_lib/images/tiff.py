"""TIFF's pages, and the values of those that Pillow would misread."""

from __future__ import annotations

import logging
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from ood_lib.images.files import check_size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a file's status tells its damage


def _is_deep(page: Any) -> bool:
    is_eight_bit = page.dtype is None or page.dtype.name in ("uint8", "bool")
    return page.photometric in PLAIN and not is_eight_bit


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
        # Pillow is slow to reach the later pages of a stack.
        is_plain_page = index > 0 and page.photometric in PLAIN and page.bitspersample == 8
        if not (_is_deep(page) or is_plain_page):
            return None
        check_size(page.imagewidth * page.imagedepth, page.imagelength)
        separate, depth, height, width, interleaved = page.shaped
        values = np.moveaxis(page.asarray().reshape(page.shaped), 0, -1)
        values = values.reshape(depth * height, width, separate * interleaved)
        colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
        has_alpha = any(extra in ALPHA for extra in page.extrasamples[:1])
        if values.shape[2] - has_alpha == 3:  # NumPy users' colour images, tagged as grey
            colours = 3
        values = values[..., : colours + (has_alpha and values.dtype == np.uint8)]
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            white = {"u": 2**page.bitspersample - 1, "i": -1, "f": 1}[values.dtype.kind]
            values[..., :colours] = white - values[..., :colours]
        return values, page.tags.valueof("Orientation")
