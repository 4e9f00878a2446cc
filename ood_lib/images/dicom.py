"""DICOM images as a viewer shows them."""

from __future__ import annotations

import os
from typing import IO, Any

import numpy as np

from ood_lib.images.files import UnreadableImageError, check_size, missing_extra
from ood_lib.images.scale import UNIT, without_gaps

MOST_FRAMES = 100_000
# An enhanced file keeps its rescale and its window in these, for all frames or for each.
FRAME_SETTINGS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
# Older scanners write no preamble, and begin with one of these tags.
BARE_STARTS = tuple(bytes([8, 0, element, 0]) for element in (0, 5, 8, 0x16))


class Scan:
    """The frames of one file."""

    is_deep, unused = True, ""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            import pydicom
        except ImportError as error:
            raise missing_extra("DICOM", "dicom") from error
        self.data = data = pydicom.dcmread(file, force=True)
        if "Rows" not in data:
            raise UnreadableImageError("a DICOM file that holds no image")
        check_size(data.Columns, data.Rows)
        data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ExplicitVRLittleEndian)
        self.syntax = data.file_meta.TransferSyntaxUID
        is_packed = self.syntax.is_compressed or self.syntax.is_deflated
        frame_bytes = 8 if is_packed else data.Rows * data.Columns * data.BitsAllocated / 8
        frames, size = max(int(data.get("NumberOfFrames") or 1), 1), file.seek(0, os.SEEK_END)
        if frames * frame_bytes > size:
            raise UnreadableImageError(f"truncated: {size:,} bytes cannot hold {frames:,} frame(s)")
        if frames > MOST_FRAMES:
            raise UnreadableImageError(f"more than {MOST_FRAMES:,} frames; divide it")
        self.pages = range(frames)

    @property
    def window(self) -> str:
        settings = self._settings(0)
        if settings.get("VOILUTSequence"):
            return "a lookup table"
        if not settings.get("WindowWidth"):
            return "none"
        centre, width = (np.ravel(settings.get(key))[0] for key in ("WindowCenter", "WindowWidth"))
        return f"{centre - width / 2:g} to {centre + width / 2:g}"

    def _settings(self, frame: int) -> Any:
        data, settings = self.data, self.data.group_dataset(0x0028)
        settings.file_meta = data.file_meta
        settings.PresentationLUTShape = data.get("PresentationLUTShape")
        own = data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
        for group in (*data.get("SharedFunctionalGroupsSequence", []), *own):
            for name in FRAME_SETTINGS:
                for each in group.get(name, []):
                    settings.update(each)
        return settings

    def read(self, frame: int) -> tuple[np.ndarray, None]:
        """8 bits if the file has a window; otherwise rescaled values, such as Hounsfield units."""
        from pydicom import pixels

        if not self.syntax.is_transfer_syntax or "MPEG" in self.syntax.name:
            raise UnreadableImageError("DICOM in a video or private encoding; export its frames")
        if not pixels.get_decoder(self.syntax).is_available:
            raise missing_extra(f"DICOM in {self.syntax.name}", "dicom")
        values, settings = pixels.pixel_array(self.data, index=frame), self._settings(frame)
        if settings.PhotometricInterpretation == "PALETTE COLOR":
            return pixels.apply_color_lut(values, self.data)[..., :3], None
        return (values if values.ndim == 3 else _grey(values, settings)), None


def _grey(stored: np.ndarray, settings: Any) -> np.ndarray:
    from pydicom import pixels

    # A valid MONOCHROME1 file says INVERSE too, and means the same inversion.
    is_inverted = settings.PhotometricInterpretation == "MONOCHROME1"
    is_inverted |= settings.get("PresentationLUTShape") == "INVERSE"
    is_padding = np.zeros(stored.shape, bool)
    if isinstance(padding := settings.get("PixelPaddingValue"), int):
        ends = np.array([padding, settings.get("PixelPaddingRangeLimit", padding)])
        ends = ends.astype(stored.dtype)  # scanners write a signed value as unsigned
        is_padding = (stored >= ends.min()) & (stored <= ends.max())
    if settings.get("VOILUTSequence") or settings.get("WindowWidth"):
        shown = UNIT.to_bytes(_windowed(pixels.apply_modality_lut(stored, settings), settings))
        return without_gaps(255 - shown if is_inverted else shown, is_padding)
    if is_inverted:
        stored = (-1 if settings.PixelRepresentation else 2**settings.BitsStored - 1) - stored
    values = without_gaps(pixels.apply_modality_lut(stored, settings), is_padding)
    if stored.dtype == np.uint8 and np.array_equal(values, stored):
        return stored
    # One type for a whole series, so that its files share a range.
    rescale = (float(settings.get(key) or 0) for key in ("RescaleSlope", "RescaleIntercept"))
    is_whole = all(number.is_integer() for number in rescale) and stored.dtype.kind != "f"
    return values.astype(np.int32 if is_whole else np.float32)


def _windowed(values: np.ndarray, settings: Any) -> np.ndarray:
    """From 0 to 1."""
    from pydicom import pixels

    if not settings.get("VOILUTSequence"):
        black, white = pixels.apply_windowing(np.array([-(2**30), 2**30]), settings)
        return (pixels.apply_windowing(values, settings) - black) / (white - black)
    # pydicom's apply_voi counts positions in the entries' own type, which overflows.
    table = settings.VOILUTSequence[0]
    count, first, entries = table.LUTDescriptor[0] or 2**16, table.LUTDescriptor[1], table.LUTData
    if isinstance(entries, bytes):
        order = "<" if settings.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, f"{order}u{len(entries) // count}")
    levels = np.array(entries[:count], float)
    positions = np.rint(values.astype(float) - first).clip(0, count - 1).astype(int)
    return (levels[positions] - levels.min()) / (np.ptp(levels) or 1)
