"""Labelled images, which are copied, decoded or resized only when they are asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.data.caching import VERSION, in_memory, on_disk, stamp
from ood_lib.images.arrays import as_labels
from ood_lib.images.decode import open_picture
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.resizing import DEFAULT_METHOD, resize_picture
from ood_lib.images.scale import Scale
from ood_lib.support.cache import cached
from ood_lib.support.errors import InputError
from ood_lib.support.progress import progress_bar, with_progress

# Images and their labels. The images are uint8 of shape (N, height, width, channels), or an array
# of ImageFiles that are yet to be read.
Part = tuple[np.ndarray, np.ndarray]
FILES_PER_CACHE_ENTRY = 1000  # so that an interrupted run keeps what it has read
SMALL_SIDE = 64  # of the copies that stand for photos, unless a size is asked for
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by number of channels


@dataclass(frozen=True)
class Source:
    """A data set. Its arrays are shared, and so are read-only."""

    train: Part
    test: Part
    class_names: dict[Any, str] = field(default_factory=dict)
    has_own_split: bool = True
    note: str = ""
    cautions: tuple[str, ...] = ()  # warned of at each load
    side: int = SMALL_SIDE  # at which files are read, unless a size is asked for
    border: int = 0  # pixels to cut off each edge of a file
    originals: dict[str, Part] = field(default_factory=dict)  # of the splits' small copies
    is_shrunk: bool = False  # the originals are larger than the copies
    repeats: int = 0  # that were removed
    scale: Scale = field(default_factory=Scale)  # by which its values became 8 bits
    key: Hashable = ""  # changes with the content

    def __post_init__(self) -> None:
        for array in (*self.train, *self.test):
            array.flags.writeable = False

    @classmethod
    def of(cls, train: Part | None, test: Part, names: Any = (), **facts: Any) -> Source:
        """From a published set, whose grey images lack an axis. ``names`` go with 0, 1, ..."""

        def checked(images: np.ndarray, labels: np.ndarray) -> Part:
            return images[..., None] if images.ndim == 3 else images, as_labels(labels, len(images))

        images, labels = test = checked(*test)
        training = checked(*train) if train else (images[:0], labels[:0])
        return cls(training, test, dict(enumerate(names)), train is not None, **facts)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train[0].shape[1:] or (self.side, self.side, 3)

    @property
    def nbytes(self) -> int:
        return self.train[0].nbytes + self.test[0].nbytes


@dataclass(frozen=True)
class Pool:
    """Some rows of a split, and the shape in which they are wanted."""

    part: Part
    rows: np.ndarray
    key: Hashable  # stands for those rows
    shape: tuple[int, ...]
    resize: str = DEFAULT_METHOD
    border: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        return self.part[1][self.rows]

    @property
    def is_files(self) -> bool:
        return self.part[0].dtype == object

    @property
    def is_ready(self) -> bool:
        return self.part[0].shape[1:] == self.shape

    def subset(self, positions: np.ndarray) -> Pool:
        rows = self.rows[positions]
        return replace(self, rows=rows, key=(self.key, rows.tobytes()))

    def take(self, positions: np.ndarray | None = None) -> np.ndarray:
        """Some images, or all, as a new array. What had to be resized is kept for the next draw."""
        positions = np.arange(len(self)) if positions is None else positions
        if self.is_ready:
            return self.part[0][self.rows[positions]]
        return in_memory((self.key, self.shape, self.resize), self._read)[positions]

    def _read(self) -> np.ndarray:
        result = np.empty((len(self), *self.shape), np.uint8)
        with progress_bar("Reading images", len(self), "image") as bar:
            for start in range(0, len(self), FILES_PER_CACHE_ENTRY):
                piece = self.part[0][self.rows[start : start + FILES_PER_CACHE_ENTRY]]
                read = partial(_resized, piece, self.shape, self.resize, self.border)
                if self.is_files:
                    key = "files", _state(piece), self.border, self.shape, self.resize
                    read = partial(on_disk, key, read)
                result[start : start + len(piece)] = read()
                bar.update(len(piece))
        return result


def _state(files: Any) -> Any:
    return stamp(file.path for file in files), [(file.member, file.reading) for file in files]


def _resized(pictures: Any, shape: tuple[int, ...], method: str = "", cut: int = 0) -> np.ndarray:
    def opened(picture: Any) -> Image.Image:
        try:
            image = open_picture(picture).convert(MODES[shape[2]])
        except UnreadableImageError as error:
            raise InputError(f"Cannot read {picture.address}: {error}. Restore it.") from error
        box = cut, cut, image.width - cut, image.height - cut
        return image.crop(box) if 0 < 2 * cut < min(image.size) else image

    return np.stack([resize_picture(opened(each), shape[0], shape[1], method) for each in pictures])


def small_copies(files: Sequence[ImageFile]) -> dict[str, Any]:
    """The readable ``rows`` as ``images`` of their commonest size, and the others' ``problems``."""

    def build() -> dict[str, Any]:
        images, problems, is_shrunk = {}, [], False
        for row, file in enumerate(with_progress(files, "Reading images", "image")):
            try:
                image = open_picture(file, SMALL_SIDE)
            except UnreadableImageError as error:
                problems.append((row, str(error)))
                continue
            shrink = min(1.0, SMALL_SIDE / max(image.size))
            width, height = (max(1, round(side * shrink)) for side in image.size)
            images[row] = resize_picture(image, height, width)
            is_shrunk |= shrink < 1
        if not images:
            raise InputError(f"No image is readable: {files[0].address}, {problems[0][1]}.")
        [(shape, _)] = Counter(image.shape for image in images.values()).most_common(1)
        array, rows = _resized(images.values(), shape), np.array(list(images))
        if (array == array[..., :1]).all():
            array = array[..., :1]
        return {"rows": rows, "images": array, "problems": problems, "is_shrunk": is_shrunk}

    return cached("data", (VERSION, "small", _state(files)), build)
