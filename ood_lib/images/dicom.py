"""DICOM images as a viewer shows them."""

from __future__ import annotations

from typing import IO, Any

import numpy as np

from ood_lib.images.files import UnreadableImageError, check_size, missing_extra
from ood_lib.images.scale import Range

# An enhanced file keeps its rescale and its window in these, for all frames or for each.
FRAME_SETTINGS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
# Older scanners write no preamble, and begin with one of these tags.
BARE_STARTS = tuple(bytes([8, 0, element, 0]) for element in (0, 5, 8, 0x16))


def _header(file: IO[bytes]) -> Any:
    try:
        import pydicom
    except ImportError as error:
        raise missing_extra("DICOM", "dicom") from error
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise UnreadableImageError("a DICOM file that holds no image")
    check_size(header.Columns, header.Rows)
    return header


def count_frames(file: IO[bytes]) -> int:
    return int(_header(file).get("NumberOfFrames") or 1)


def _stored_values(file: IO[bytes], header: Any, frame: int) -> np.ndarray:
    from pydicom import dcmread, pixels, uid

    file.seek(0)
    source: Any = file  # of which one frame is read
    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax is None or syntax.is_deflated:
        source = dcmread(file, force=True)
        syntax = uid.ExplicitVRLittleEndian
        source.file_meta.TransferSyntaxUID = syntax
    try:
        return pixels.pixel_array(source, index=frame)
    except RuntimeError as error:
        raise UnreadableImageError(
            f"DICOM compressed as {syntax.name}, which no installed decoder could read; "
            "pip install python-gdcm"
        ) from error


def read(file: IO[bytes], frame: int) -> np.ndarray:
    """8-bit values if the file has a window; otherwise rescaled ones, such as Hounsfield units."""
    header = _header(file)
    from pydicom import pixels

    values = _stored_values(file, header, frame)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(values, header)[..., :3]
    if values.ndim == 3:
        return values

    shared = header.get("SharedFunctionalGroupsSequence", [])
    for group in (*shared, *header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]):
        for name in FRAME_SETTINGS:
            for settings in group.get(name, []):
                header.update(settings)
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
    if header.get("VOILUTSequence") or header.get("WindowWidth"):
        values, ends = pixels.apply_modality_lut(values, header), np.array([-(2**30), 2**30])
        if header.get("VOILUTSequence"):
            values = np.rint(values).astype(np.int64)
        black, white = pixels.apply_voi_lut(ends, header).astype(float)
        shown = Range(0, 1).to_bytes(
            (pixels.apply_voi_lut(values, header) - black) / (white - black)
        )
        return 255 - shown if is_inverted else shown
    if is_inverted:
        values = (-1 if header.PixelRepresentation else 2**header.BitsStored - 1) - values
    rescaled = pixels.apply_modality_lut(values, header)
    # One type for a whole series, so that its files share a range.
    is_whole = all(
        float(header.get(key) or 0) % 1 == 0 for key in ("RescaleSlope", "RescaleIntercept")
    )
    if values.dtype == np.uint8 and np.array_equal(rescaled, values):
        return values
    return rescaled.astype(np.int32 if is_whole and values.dtype.kind != "f" else np.float32)
