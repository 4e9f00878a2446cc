"""Small copies of a user's own image files, for networks that hold all images in memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ood_lib.data.caching import bundle_on_disk, stamp
from ood_lib.data.files import ImageFiles
from ood_lib.errors import InputError
from ood_lib.images.decode import conform, open_picture, resized
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.folders import class_labels
from ood_lib.images.listing import Listing, read_headers
from ood_lib.images.npz import Part
from ood_lib.images.scale import Scale
from ood_lib.progress import progress_bar
from ood_lib.storage import Arrays, digest

LARGEST_FOLDER_SIDE = 64


class OwnFiles(NamedTuple):
    parts: list[Part]  # one, or a training and a test part
    originals: list[ImageFiles]
    scale: Scale
    cautions: list[str]


def state(listing: Listing, known: Scale | None) -> str:
    """Changes with anything that changes the images, their classes or their splits."""
    files = stamp(dict.fromkeys(file.path for file in listing.files))
    return digest(files, listing.names, listing.labels, listing.splits, known and known.to_header())


def read_listing(place: Path, listing: Listing, known: Scale | None) -> OwnFiles:
    header, arrays = bundle_on_disk(
        ("small copies", state(listing, known)), lambda: _small_copies(place, listing, known)
    )
    scale = Scale.from_header(header["scale"])
    parts, originals = [], []
    for index, part in enumerate(header["parts"]):
        images = arrays[str(index)]
        files = [
            ImageFile(Path(path), member, page, scale if is_deep else None)
            for path, member, page, is_deep in part["files"]
        ]
        parts.append((images, np.array(part["labels"])))
        originals.append(ImageFiles(np.array(files, object), images.shape[1:]))
    return OwnFiles(parts, originals, scale, header["cautions"])


def _small_copies(
    place: Path, listing: Listing, known: Scale | None
) -> tuple[dict[str, Any], Arrays]:
    whole, scale, cautions = read_headers(listing.in_use(), str(place), known)
    parts, contents = zip(*(_read_small(place, part) for part in whole.parts()), strict=True)
    if skipped := {name: reason for part in parts for name, reason in part.problems.items()}:
        name, reason = next(iter(skipped.items()))
        cautions.append(f"Skipped {len(skipped)} file(s) in {place}, such as {name}: {reason}.")
    sizes = Counter(image.shape[:2] for images in contents for image in images)
    height, width = sizes.most_common(1)[0][0]
    arrays = [conform(images, (height, width, 3)) for images in contents]
    if all((images == images[..., :1]).all() for images in arrays):
        arrays = [images[..., :1] for images in arrays]
    described = [
        {
            "files": [(f.path.absolute(), f.member, f.page, bool(f.scale)) for f in part.files],
            "labels": part.labels or class_labels(part.class_paths or part.names),
        }
        for part in parts
    ]
    header = {"parts": described, "scale": scale.to_header(), "cautions": cautions}
    return header, {str(index): array for index, array in enumerate(arrays)}


def _read_small(place: Path, listing: Listing) -> tuple[Listing, list[np.ndarray]]:
    """The readable files, and their pictures."""
    images, skipped = {}, {}
    with progress_bar("Reading images", len(listing.names), "image") as bar:
        for row, (name, file) in enumerate(zip(listing.names, listing.files, strict=True)):
            bar.update()
            try:
                image = open_picture(file, LARGEST_FOLDER_SIDE)
            except UnreadableImageError as error:
                skipped[name] = str(error)
                continue
            shrink = min(1.0, LARGEST_FOLDER_SIDE / max(image.size))
            width, height = (max(1, round(side * shrink)) for side in image.size)
            images[row] = resized(image, height, width)
    if not images:
        first = f"{listing.files[0].address}: {skipped[listing.names[0]]}"
        fix = "Write the paths relative to its folder" if listing.labels else "Check the path"
        raise InputError(f"{place} holds no readable image ({first}). {fix}.")
    readable = replace(listing.take(list(images)), problems=listing.problems | skipped)
    return readable, list(images.values())
