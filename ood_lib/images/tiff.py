"""TIFF files as series: an image for each plane, with its channels joined, at its full size."""

from __future__ import annotations

import logging
from functools import partial
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ood_lib.images.files import MAX_PIXELS, UnreadableImageError, check_size
from ood_lib.images.scale import on_white, without_gaps

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
MORE_FRAMES = "more frames than are read"
USUAL_NO_DATA = (-9999, -32768)
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a file's status tells its damage


class Stack:
    """The images of one file. Each has the number of its first page."""

    window = ""

    def __init__(self, file: IO[bytes]) -> None:
        self.tiff = tiff = tifffile.TiffFile(file, _multifile=False)
        self.planes: dict[int, list[Any]] = {}  # a page for each channel
        self.unused = ""
        for series in tiff.series:
            first = series.keyframe
            if first.is_reduced or first.is_mask or series.name in ("Thumbnail", "Label", "Macro"):
                continue
            level = next(filter(_is_within_limit, series.levels), series)
            for numbered, pages in zip(_planes(series), _planes(level), strict=False):
                self.planes[numbered[0].index] = pages
            if first.samplesperpixel > 3 and not _has_alpha(first):
                self.unused = "more bands than red, green and blue"
        self.planes = self.planes or {0: [tiff.pages.first]}
        self.pages = sorted(self.planes)
        self.is_deep = any(page.dtype not in ("uint8", "bool") for page, *_ in self.planes.values())
        file.seek(tiff.pages.next_page_offset or 0)
        points_on = any(file.read(tiff.tiff.offsetsize))
        announced = (tiff.imagej_metadata or {}).get("images", 0)
        if points_on or announced > sum(map(len, self.planes.values())):
            self.unused = MORE_FRAMES

    def read(self, number: int) -> tuple[np.ndarray, Any] | None:
        """Values as (height, width, channels) and their orientation, or None for Pillow to read."""
        pages = self.planes.get(number) or [self.tiff.pages[number]]
        first = pages[0].keyframe
        check_size(first.imagewidth, first.imagelength)
        if first.imagedepth > 1:
            raise UnreadableImageError("a volume in one page; save a page for each slice")
        ends = np.add(pages[-1].dataoffsets, pages[-1].databytecounts)
        if ends.max() > self.tiff.filehandle.size + first.imagewidth:  # some writers round up
            raise UnreadableImageError("truncated: its pixels end early")
        is_plain = first.photometric in PLAIN or first.compression == tifffile.COMPRESSION.JPEG
        is_cmyk = first.photometric == PHOTOMETRIC.SEPARATED
        if len(pages) == 1 and (is_cmyk or not is_plain or first.bitspersample < 8):
            return None
        values = np.concatenate([_values(page) for page in pages], axis=2)
        if (channels := values.shape[2]) > 3:
            raise UnreadableImageError(f"{channels} channels; save one of them, or three")
        if channels == 2:  # as red and green
            values = np.dstack([values, np.full_like(values[..., :1], values.min())])
        return values, first.tags.valueof("Orientation")


def _is_within_limit(level: Any) -> bool:
    return level.keyframe.imagewidth * level.keyframe.imagelength <= MAX_PIXELS


def _has_alpha(page: Any) -> bool:
    return bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(page.extrasamples[:1]))


def _planes(series: Any) -> list[list[Any]]:
    """Its pages, with those that differ only in their channel put together."""
    pages = _behind_one_page(series) if series.is_truncated else list(series)
    channel = series.axes.find("C")
    outer = int(np.prod(series.shape[: channel + 1]))
    if channel < 0 or len(pages) % outer:  # no channels, or all of them within a page
        return [[page] for page in pages if page is not None]
    order = np.arange(len(pages)).reshape(-1, series.shape[channel], len(pages) // outer)
    planes = order.swapaxes(1, 2).reshape(-1, series.shape[channel])
    present = ([pages[at] for at in plane if pages[at] is not None] for plane in planes)
    return list(filter(None, present))


def _behind_one_page(series: Any) -> list[Any]:
    """ImageJ describes only the first plane of a large stack. The others follow it."""
    first = series.keyframe
    end = min(series.dataoffset + series.nbytes, series.parent.filehandle.size)
    offsets = range(series.dataoffset, end, first.nbytes)
    frame = partial(tifffile.TiffFrame, series.parent, keyframe=first)
    shifts = (np.array(first.dataoffsets) + offset - offsets[0] for offset in offsets)
    return [
        frame(index, dataoffsets=tuple(strips.tolist()), databytecounts=first.databytecounts)
        for index, strips in enumerate(shifts)
    ]


def _values(page: Any) -> np.ndarray:
    tags = page.keyframe
    values = np.moveaxis(page.asarray().reshape(tags.shaped), 0, -1)
    values = values.reshape(tags.imagelength, tags.imagewidth, -1)
    # NumPy users' colour images may be tagged as grey.
    colours = 3 if tags.photometric == PHOTOMETRIC.RGB else values.shape[2] - _has_alpha(tags)
    shades, extra = values[..., :colours], values[..., colours:]
    if shades.dtype != np.uint8:
        declared = [tags.nodata] if "GDAL_NODATA" in tags.tags else []
        is_gap = np.isin(shades, [*USUAL_NO_DATA, *declared]) | (shades < np.float64(-1e30))
        shades = without_gaps(shades, is_gap | (np.isnan(shades) & bool(declared)))
    if tags.photometric == PHOTOMETRIC.MINISWHITE:
        shades = {"u": 2**tags.bitspersample - 1, "i": -1, "f": 1}[shades.dtype.kind] - shades
    if not _has_alpha(tags):
        return shades
    return on_white(shades, extra[..., :1], tags.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)
