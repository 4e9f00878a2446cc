"""The one table that every source of images is read into."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.images.decode import Pictures, open_picture, stored_size
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.scale import Scale
from ood_lib.support.storage import user_path

TEXT_COLUMNS = ("labels", "groups", "splits")


def take(column: Any, rows: Sequence[int] | np.ndarray) -> Any:
    """Some rows of a list or an array. A column that is None stays None."""
    if isinstance(column, list | tuple):
        return [column[row] for row in rows]
    return None if column is None else column[np.asarray(rows, np.int64)]


def same_place(address: str) -> str:
    """Equal for all spellings of one address."""
    return unicodedata.normalize("NFC", os.path.realpath(user_path(address)))


@dataclass(frozen=True, eq=False, repr=False)
class ImageTable:
    """A row for each image. ``read_table`` makes one, and ``a + b`` joins two."""

    names: list[str]
    pictures: Pictures | None = None  # ImageFiles or uint8 arrays
    vectors: np.ndarray | None = None  # when the user gave features in place of pictures
    labels: np.ndarray = field(default_factory=lambda: np.array([]))  # "" where there is none
    groups: np.ndarray = field(default_factory=lambda: np.array([]))
    splits: np.ndarray = field(default_factory=lambda: np.array([]))
    scale: Scale = field(default_factory=Scale)
    skipped: dict[str, str] = field(default_factory=dict)  # why a file never became a row
    understood: str = ""  # how the source was read, for the user
    warnings: list[str] = field(default_factory=list)
    partly_read: list[str] = field(default_factory=list)  # files with more frames than rows

    def __post_init__(self) -> None:
        for name in TEXT_COLUMNS:
            if (column := getattr(self, name)) is None or not len(column):
                object.__setattr__(self, name, np.full(len(self), ""))

    def __len__(self) -> int:
        return len(self.names)

    def sizes(self) -> Iterator[tuple[int, int]]:
        """The width and height of each picture that can be read, as they are asked for."""
        pictures = [] if self.pictures is None else self.pictures
        return (stored_size(each) for row, each in enumerate(pictures) if self.open(row, 1))

    def usual_side(self) -> float:
        """In pixels, for a square of the same area, among the first pictures that can be read."""
        areas = [np.prod(size) for size in islice(self.sizes(), 9)]
        return float(np.median(areas or 0)) ** 0.5

    def take(self, rows: Sequence[int] | np.ndarray) -> ImageTable:
        """The table of these rows, in this order."""
        names = "names", "vectors", *TEXT_COLUMNS
        columns = {name: take(getattr(self, name), rows) for name in names}
        pictures = None if self.pictures is None else [self.pictures[row] for row in rows]
        return replace(self, pictures=pictures, **columns)

    def __add__(self, other: ImageTable) -> ImageTable:
        joined = {name: np.r_[getattr(self, name), getattr(other, name)] for name in TEXT_COLUMNS}
        joined |= {"names": self.names + other.names, "pictures": None, "vectors": None}
        if self.pictures is not None and other.pictures is not None:
            joined["pictures"] = [*self.pictures, *other.pictures]
        if self.vectors is not None and other.vectors is not None:
            joined["vectors"] = np.concatenate([self.vectors, other.vectors])
        skipped, warnings = self.skipped | other.skipped, self.warnings + other.warnings
        return replace(self, skipped=skipped, warnings=warnings, **joined)

    def open(self, row: int, side: int | None) -> Image.Image | None:
        """RGB, perhaps reduced towards ``side``. None for features, and for a file that is gone."""
        try:
            return None if self.pictures is None else open_picture(self.pictures[row], side)
        except UnreadableImageError:
            return None

    def _place(self, row: int) -> ImageFile | None:
        picture = None if self.pictures is None else self.pictures[row]
        return picture if isinstance(picture, ImageFile) and picture.upload is None else None

    def file(self, row: int) -> Path | None:
        """The file that holds the picture, which may be an archive."""
        return Path(os.path.abspath(place.path)) if (place := self._place(row)) else None

    def address(self, row: int) -> str | None:
        """Text from which ``read_table`` and ``find`` lead back to the picture."""
        return place.address if (place := self._place(row)) else None

    def find(self, addresses: Iterable[str]) -> list[int | None]:
        """The first row with each address, or None."""
        own = ((self.address(row), row) for row in reversed(range(len(self))))
        rows = {same_place(address): row for address, row in own if address}
        return [rows.get(same_place(address)) for address in addresses]

    def to_header(self) -> dict[str, Any]:
        """Pictures are not stored. Files are noted, to be shown if they are still there."""
        places = filter(None, map(self._place, range(len(self))))
        files = [[os.path.abspath(place.path), place.member, place.page] for place in places]
        files = files if len(files) == len(self) else []  # some were given in memory
        return {"names": self.names, "files": files, "scale": self.scale.to_header()}

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> ImageTable:
        """Formats 1 and 2 note a plain file by its path alone, and format 1 has no scale."""
        scale = Scale.from_header(header.get("scale"))
        notes: list[Any] = [[n, "", None] if isinstance(n, str) else n for n in header["files"]]
        needed = scale if str(scale) else None
        files = [ImageFile(Path(path), member, page, needed) for path, member, page in notes]
        return cls(header["names"], files or None, scale=scale)
