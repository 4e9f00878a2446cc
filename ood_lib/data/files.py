"""Images that stay on disk until their size is known, and are resized as they are read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.data.caching import on_disk, stamp
from ood_lib.errors import InputError
from ood_lib.images.decode import MODES, open_picture
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.resizing import DEFAULT_METHOD, resize_picture
from ood_lib.progress import progress_bar
from ood_lib.storage import PathLike

FILES_PER_CACHE_ENTRY = 1000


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
        if not len(self) or isinstance(self.paths[0], str):
            return stamp(self.paths)
        return stamp(each.path for each in self.paths), [(f.member, f.reading) for f in self.paths]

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
