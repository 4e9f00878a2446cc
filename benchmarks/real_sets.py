"""Random draws from the four real collections, which lie in OOD_LIB_DATA as NAME/CLASS/FILE.jpg.

docs/data.md names their sources.
"""

import functools
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import BACKBONE
from PIL import Image, ImageEnhance
from scipy.sparse.csgraph import connected_components

from ood_lib import frozen
from ood_lib.device import choose_device
from ood_lib.features.extraction import extract_features
from ood_lib.storage import cache_dir, data_dir

# Every altered image costs a pass through the backbone, so only some of each class get them.
ALTERED_IN_A_CLASS = 30


class Files(NamedTuple):
    train: list[Path]
    labels: np.ndarray
    batch: list[Path]
    is_ood: np.ndarray


class Row(NamedTuple):
    """``known`` counts each class's images if the kind is "few", and otherwise all of them."""

    known: int
    batch: int
    share: float
    kind: str = "plain"

    def __str__(self) -> str:
        known = f"{self.known} a class" if self.kind == "few" else f"{self.known}"
        kind = "" if self.kind in ("plain", "few") else f", {self.kind}"
        return f"{known}, {self.batch}, {self.share:.0%}{kind}"


@functools.cache
def collection(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The files and their classes. A file that is there twice counts once."""
    found = sorted((data_dir() / name).glob("*/*.jpg"))
    if not found:
        raise SystemExit(f"There is no {data_dir() / name}. docs/data.md says where to get it.")
    files = sorted({file.read_bytes(): file for file in reversed(found)}.values())
    return np.array(files), np.array([file.parent.name for file in files])


@functools.cache
def _features(name: str) -> dict[Path, np.ndarray]:
    files = list(collection(name)[0])
    found = extract_features(files, frozen(BACKBONE), choose_device(None))
    return dict(zip(files, found.vectors, strict=True))


def vectors(files: Iterable[Path]) -> np.ndarray:
    """What `detect` would extract. Given these, it need not read every file in every draw."""
    return np.stack([_features(file.parents[1].name)[file] for file in files])


def draw(name: str, row: Row, seed: int) -> Files:
    """Each class is unknown in turn."""
    files, labels = collection(name)
    random, classes = np.random.default_rng(seed), np.unique(labels)
    order = random.permutation(len(files))
    is_unknown = labels[order] == classes[seed % len(classes)]
    known, unknown = order[~is_unknown], order[is_unknown]
    repeats = 3 if row.kind in ("copies", "bursts") else 1
    size = row.batch // repeats
    count = round(row.share * size)
    chosen = labels[known] == random.choice(np.unique(labels[known]))
    train, rest = known[: row.known], known[row.known :]
    if row.kind == "few":
        train = np.concatenate([known[labels[known] == c][: row.known] for c in classes])
        rest = known[~np.isin(known, train)]
    elif row.kind == "one class":
        rest = rest[chosen[row.known :]]
        size = min(size, count + len(rest))  # steel has only about as many left
    elif row.kind == "thin class":  # ten known images, and 30% of the batch
        thin, others = known[chosen], known[~chosen]
        train = np.r_[thin[:10], others[: row.known - 10]]
        rest = np.r_[thin[10 : 10 + round(0.3 * size)], others[row.known - 10 :]]
    elif repeats > 1:
        fixed = np.random.default_rng(0).permutation(len(files))
        first = np.concatenate([fixed[labels[fixed] == c][:ALTERED_IN_A_CLASS] for c in classes])
        train, rest = known[~np.isin(known, first)][: row.known], known[np.isin(known, first)]
        unknown = unknown[np.isin(unknown, first)]
    rows = np.r_[unknown[:count], rest[: size - count]]
    assert len(rows) == size, f"{name} is too small for {row}"
    batch = [altered(file, row.kind, at) for file in files[rows] for at in range(repeats)]
    return Files(
        list(files[train]), labels[train], batch, np.repeat(np.arange(size) < count, repeats)
    )


def altered(file: Path, kind: str, number: int) -> Path:
    """A copy is saved again, or shrunk too. A burst's frames move, turn and change brightness."""
    if number == 0:
        return file
    target = cache_dir() / "benchmark" / kind / file.parents[1].name / file.parent.name
    target /= f"{file.stem}-{number}.jpg"
    if target.exists():
        return target
    image, quality = Image.open(file).convert("RGB"), 85
    if kind == "copies" and number == 1:
        quality = 60
    elif kind == "copies":
        image = image.resize([round(0.85 * side) for side in image.size], Image.Resampling.LANCZOS)
    else:
        random = np.random.default_rng([zlib.crc32(file.name.encode()), number])
        left, top = random.uniform(0.01, 0.05, 2) * image.size
        box = (left, top, left + 0.94 * image.width, top + 0.94 * image.height)
        image = image.rotate(random.uniform(-1, 1), Image.Resampling.BICUBIC)
        image = image.resize(image.size, Image.Resampling.LANCZOS, box)
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.9, 1.1))
    target.parent.mkdir(parents=True, exist_ok=True)
    image.save(target, quality=quality)
    return target


def tiles(files: np.ndarray) -> np.ndarray:
    """Which tile each file shows, judged by its name (expK_num_N: exposure K of shot N) and size.

    In doubt two tiles count as one, which keeps a tile from lying on both sides of a split.
    """
    exposure, shot = np.array([re.findall(r"\d+", file.stem) for file in files], int).T
    width, height = np.log([Image.open(file).size for file in files]).T
    later = np.subtract.outer(shot, shot)
    is_next = (later >= 0) & (later < np.where(np.greater.outer(exposure, exposure), 600, 100))
    alike = (abs(np.subtract.outer(width, width)) < 0.5) & (
        abs(np.subtract.outer(height, height)) < 0.2
    )
    return connected_components(is_next & alike, directed=False)[1]
