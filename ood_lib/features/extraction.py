"""Stream images through a backbone, a few at a time, skipping those already cached."""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from ood_lib.features.backbones import Backbone
from ood_lib.features.cache import Entry, FeatureCache
from ood_lib.images.decode import Picture, Pictures, pixels
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.progress import progress_bar
from ood_lib.storage import digest

IMAGES_PER_COMMIT = 128
MOST_DECODING_THREADS = 4


@dataclass(frozen=True)
class Features:
    """One row of ``vectors`` for each position in ``readable``."""

    vectors: np.ndarray
    fingerprints: np.ndarray
    readable: np.ndarray
    problems: dict[int, str]
    keys: list[str]  # of each readable image's content, as a cache knows it


def extract_features(pictures: Pictures, backbone: Backbone, device: torch.device) -> Features:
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
    missing = list({key: at for at, key in keys.items() if key not in entries}.items())
    reasons: dict[str, str] = {}
    with progress_bar(backbone.full_name, len(missing), "image") as bar:
        for start in range(0, len(missing), IMAGES_PER_COMMIT):
            chunk = dict(missing[start : start + IMAGES_PER_COMMIT])
            decoded = _decode({key: pictures[at] for key, at in chunk.items()}, backbone.size)
            reasons |= {key: item for key, item in decoded.items() if isinstance(item, str)}
            readable = {key: item for key, item in decoded.items() if not isinstance(item, str)}
            fresh = _encode(readable, backbone, device)
            cache.put(fresh)
            entries |= fresh
            bar.update(len(chunk))

    problems |= {position: reasons[key] for position, key in keys.items() if key in reasons}
    found = {position: entries[key] for position, key in keys.items() if key in entries}
    return Features(
        vectors=np.array([entry.vector for entry in found.values()], np.float32),
        fingerprints=np.array([entry.fingerprint for entry in found.values()], str),
        readable=np.array(list(found), np.int64),
        problems=dict(sorted(problems.items())),
        keys=[keys[position] for position in found],
    )


def _decode(pictures: dict[str, Picture], size: int) -> dict[str, np.ndarray | str]:
    """Pixels, or the reason why there are none. Each thread holds one full image at a time."""

    def pixels_or_reason(picture: Picture) -> np.ndarray | str:
        try:
            return pixels(picture, size, size)
        except UnreadableImageError as error:
            return str(error)

    # The threads change the warning filters in no fixed order; this puts them back.
    threads = min(MOST_DECODING_THREADS, torch.get_num_threads())
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        return dict(zip(pictures, pool.map(pixels_or_reason, pictures.values()), strict=True))


def _encode(
    decoded: dict[str, np.ndarray], backbone: Backbone, device: torch.device
) -> dict[str, Entry]:
    images = list(decoded.values())
    # Small batches stay in a CPU's cache, and measure faster than large ones.
    step = 8 if device.type == "cpu" else IMAGES_PER_COMMIT
    vectors = [
        vector
        for start in range(0, len(images), step)
        for vector in backbone.encode(np.stack(images[start : start + step]), device)
    ]
    return {
        key: Entry(digest(image), vector)
        for key, image, vector in zip(decoded, images, vectors, strict=True)
    }


def _content_key(picture: Picture, file_hash: Callable[[ImageFile], str]) -> str:
    if isinstance(picture, np.ndarray):
        return digest(picture)
    file = ImageFile.of(picture)
    key = file_hash(ImageFile(file.path, file.member))
    return key if file.page is None and file.scale is None else digest(key, *file.reading)


def _file_hash(file: ImageFile) -> str:
    with file.open() as content:
        return hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[arg-type, call-overload]
