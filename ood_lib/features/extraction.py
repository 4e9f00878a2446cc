"""Stream images through a backbone, a few at a time, skipping those already cached."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ood_lib.features.backbones import Backbone
from ood_lib.features.cache import Entry, FeatureCache
from ood_lib.images.decode import Picture, Pictures, pixels
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.support.progress import progress_bar
from ood_lib.support.storage import digest

MOST_IN_A_CHUNK, PIXELS_IN_A_CHUNK = 128, 2**21
MOST_DECODING_THREADS = 4  # each holds one full image at a time
Chunk = tuple[dict[str, str], np.ndarray]  # each key's fingerprint, and a row for each key
_cluster: ContextVar[Any] = ContextVar("cluster", default=None)


@dataclass(frozen=True)
class Features:
    """One row of ``vectors`` for each position in ``readable``."""

    vectors: np.ndarray
    fingerprints: np.ndarray
    readable: np.ndarray
    problems: dict[int, str]


@contextmanager
def extracting_on(scheduler: str | None) -> Iterator[None]:
    """In this block, backbones run on the Dask cluster at that address, if there is one."""
    if scheduler is None:
        yield
        return
    from ood_lib.support.cluster import connect

    with connect(scheduler) as client:
        token = _cluster.set(client)
        try:
            yield
        finally:
            _cluster.reset(token)


def extract_features(
    pictures: Pictures, backbone: Backbone, device: torch.device, is_batch: bool = False
) -> Features:
    """Of a batch, what came from memory is not cached: a service would keep every upload."""
    keys: dict[int, str] = {}
    problems: dict[int, str] = {}
    file_hash = functools.lru_cache(maxsize=1)(_file_hash)  # once for all pages of a file
    for position in range(len(pictures)):
        try:
            keys[position] = _content_key(pictures[position], file_hash)
        except UnreadableImageError as error:
            problems[position] = str(error)

    cache = FeatureCache(backbone.cache_name(device))
    entries = cache.get(keys.values())
    missing = list({key: pictures[at] for at, key in keys.items() if key not in entries}.items())
    reasons: dict[str, str] = {}
    fleeting = {key for key, picture in missing if is_batch and _is_in_memory(picture)}
    with (
        ThreadPoolExecutor(min(MOST_DECODING_THREADS, torch.get_num_threads())) as pool,
        progress_bar(backbone.full_name, len(missing), "image") as bar,
    ):
        chunks = _decoded(missing, backbone.shape, pool, reasons)
        for prints, vectors in _encoded(chunks, backbone, device):
            fresh = dict(zip(prints, map(Entry, prints.values(), vectors), strict=True))
            if to_keep := {key: fresh[key] for key in fresh if key not in fleeting}:
                cache.put(to_keep)
            entries |= fresh
            bar.update(len(fresh))

    problems |= {position: reasons[key] for position, key in keys.items() if key in reasons}
    found = {position: entries[key] for position, key in keys.items() if key in entries}
    return Features(
        vectors=np.array([entry.vector for entry in found.values()], np.float32),
        fingerprints=np.array([entry.fingerprint for entry in found.values()], str),
        readable=np.array(list(found), np.int64),
        problems=dict(sorted(problems.items())),
    )


def _decoded(
    pictures: list[tuple[str, Picture]],
    size: tuple[int, int],
    pool: Executor,
    reasons: dict[str, str],
) -> Iterator[Chunk]:
    """The pool decodes the next chunk meanwhile. What it cannot read goes to ``reasons``."""

    def read(key: str, picture: Picture) -> tuple[str, np.ndarray] | None:
        try:
            return key, pixels(picture, *size)
        except UnreadableImageError as error:
            reasons[key] = str(error)
            return None

    step = min(max(PIXELS_IN_A_CHUNK // (size[0] * size[1]), 8), MOST_IN_A_CHUNK)
    starts = range(0, len(pictures) + step, step)  # the last is empty
    started = ([pool.submit(read, *each) for each in pictures[at : at + step]] for at in starts)
    for chunk, _ in pairwise(started):
        if images := dict(filter(None, (future.result() for future in chunk))):
            yield (
                {key: digest(image) for key, image in images.items()},
                np.stack([*images.values()]),
            )


def _encoded(chunks: Iterator[Chunk], backbone: Backbone, device: torch.device) -> Iterator[Chunk]:
    if (client := _cluster.get()) is None:
        return ((prints, backbone.encode(images, device)) for prints, images in chunks)
    from ood_lib.features.remote import encoded

    return encoded(chunks, backbone, device, client)


def _is_in_memory(picture: Picture) -> bool:
    return isinstance(picture, np.ndarray) or ImageFile.at(picture).upload is not None


def _content_key(picture: Picture, file_hash: Callable[[ImageFile], str]) -> str:
    if isinstance(picture, np.ndarray):
        return digest(picture)
    file = ImageFile.at(picture)
    key = file_hash(file.whole)
    return key if file.page is None and file.scale is None else digest(key, *file.reading)


def _file_hash(file: ImageFile) -> str:
    with file.open() as content:
        return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[arg-type, call-overload]
