"""Images that stay on disk until their size is known, and are resized as they are read."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.cache import cached
from ood_lib.data.caching import VERSION, on_disk, stamp
from ood_lib.errors import InputError
from ood_lib.images.decode import MODES, conform, open_picture, resized
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.resizing import DEFAULT_METHOD, resize, resize_picture
from ood_lib.images.table import ImageTable
from ood_lib.progress import progress_bar
from ood_lib.storage import PathLike

FILES_PER_CACHE_ENTRY = 1000
SMALL_SIDE = 64  # of the copies that stand for photos, unless a size is asked for
# Of an image's own contrast. Neighbouring slices of one scan, and exposures, lie further apart.
REPEAT_TOLERANCE = 0.05


@dataclass(frozen=True)
class ImageFiles:
    paths: np.ndarray  # of str or ImageFile objects
    image_shape: tuple[int, ...]  # when nothing asks for another
    border: int = 0  # pixels to cut off each edge

    @classmethod
    def of(
        cls, paths: Sequence[PathLike], image_shape: tuple[int, ...], border: int = 0
    ) -> ImageFiles:
        return cls(np.array([os.path.abspath(path) for path in paths], object), image_shape, border)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.image_shape

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray | slice) -> ImageFiles:
        return replace(self, paths=self.paths[rows])

    def read(self, shape: tuple[int, ...], method: str | None) -> np.ndarray:
        """Cached in pieces, so that an interrupted run keeps what it has read."""
        method = method or DEFAULT_METHOD
        result = np.empty((len(self), *shape), np.uint8)
        step = FILES_PER_CACHE_ENTRY
        with progress_bar("Reading images", len(self), "image") as bar:
            for start in range(0, len(self), step):
                result[start : start + step] = self[start : start + step]._cached(shape, method)
                bar.update(min(step, len(self) - start))
        return result

    def _cached(self, shape: tuple[int, ...], method: str) -> np.ndarray:
        return on_disk(
            ("files", self._state(), self.border, shape, method),
            lambda: np.stack([self._read_one(path, shape, method) for path in self.paths]),
        )

    def _state(self) -> Any:
        files = [ImageFile.of(path) for path in self.paths]
        return stamp(file.path for file in files), [(file.member, file.reading) for file in files]

    def _decode(self, path: Any) -> Image.Image:
        return open_picture(ImageFile.of(path))

    def _read_one(self, path: Any, shape: tuple[int, ...], method: str) -> np.ndarray:
        try:
            picture = self._decode(path)
        except UnreadableImageError as error:
            name = path.address if isinstance(path, ImageFile) else path
            raise InputError(f"Cannot read {name}: {error}. Restore the file.") from error
        if 0 < 2 * (cut := self.border) < min(picture.size):
            picture = picture.crop((cut, cut, picture.width - cut, picture.height - cut))
        height, width, channels = shape
        return resize_picture(picture.convert(MODES[channels]), height, width, method)


Images = np.ndarray | ImageFiles


def join(first: Images, second: Images) -> Images:
    if isinstance(first, ImageFiles) and isinstance(second, ImageFiles):
        return replace(first, paths=np.concatenate([first.paths, second.paths]))
    return np.concatenate([np.asarray(first), np.asarray(second)])


def small_copies(table: ImageTable) -> tuple[ImageTable, ImageFiles, bool]:
    """The readable rows as one array of small pictures; their files; and whether any is larger."""
    files = ImageFiles(np.array([ImageFile.of(each) for each in table.pictures], object), ())  # type: ignore[arg-type, union-attr]
    small = cached("data", (VERSION, "small", files._state()), lambda: _shrunk(files.paths))
    skipped = {table.names[row]: reason for row, reason in small["problems"]}
    rows, images = small["rows"], small["images"]
    readable = replace(table.take(rows), pictures=images, skipped=table.skipped | skipped)
    return readable, replace(files[rows], image_shape=images.shape[1:]), small["is_shrunk"]


def _shrunk(files: np.ndarray) -> dict[str, Any]:
    """All get the commonest size, and one channel if all are grey."""
    images, problems, is_shrunk = {}, [], False
    with progress_bar("Reading images", len(files), "image") as bar:
        for row, file in enumerate(files):
            bar.update()
            try:
                image = open_picture(file, SMALL_SIDE)
            except UnreadableImageError as error:
                problems.append((row, str(error)))
                continue
            shrink = min(1.0, SMALL_SIDE / max(image.size))
            width, height = (max(1, round(side * shrink)) for side in image.size)
            images[row], is_shrunk = resized(image, height, width), is_shrunk or shrink < 1
    if not images:
        raise InputError(f"No image is readable ({files[0].address}: {problems[0][1]}). Check it.")
    (height, width), _ = Counter(image.shape[:2] for image in images.values()).most_common(1)[0]
    array = conform(list(images.values()), (height, width, 3))
    if (array == array[..., :1]).all():
        array = array[..., :1]
    rows = np.array(list(images))
    return {"rows": rows, "images": array, "problems": problems, "is_shrunk": is_shrunk}


def is_repeat(images: np.ndarray, step: int = 1000) -> np.ndarray:
    """For each image, whether an earlier one is the same, also if it was saved at another size."""
    rows = resize(images, 32, 32, "box").reshape(len(images), -1).astype(np.float64)
    squares, limit = (rows**2).sum(1), REPEAT_TOLERANCE**2 * rows.var(1) * rows.shape[1]
    found = np.zeros(len(rows), bool)
    for start in range(0, len(rows), step):
        block, stop = slice(start, start + step), start + step
        distance = squares[block, None] + squares[:stop] - 2 * rows[block] @ rows[:stop].T
        found[block] = np.tril(distance <= limit[block, None], start - 1).any(1)
    return found
