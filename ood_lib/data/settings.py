"""An ID/OOD setting: labelled known images, and a test batch with unknown ones mixed in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ood_lib.data.caching import fingerprints, in_memory
from ood_lib.data.files import ImageFiles
from ood_lib.data.formats import Part
from ood_lib.data.selection import Pool, Selection, select
from ood_lib.data.splits import stratified_order
from ood_lib.errors import InputError, check_choice, check_count, check_seed, check_share
from ood_lib.images.resizing import METHODS

LARGEST_IMAGE_SIZE = 1024
# Of a larger split that is costly to read, only what is drawn is read.
READ_WHOLE_UP_TO = 20_000


@dataclass(frozen=True)
class Setting:
    """``is_ood`` and ``test_labels`` are for measuring only: no detector sees them."""

    id_data: str
    ood_data: str
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    is_ood: np.ndarray
    note: str  # says so when data are partial, generated or a stand-in
    resize: str | None = None
    image_size: int | None = None
    clean_twins: tuple[np.ndarray, ...] = ()  # what the corrupted test images were made from

    def __repr__(self) -> str:
        unknown = int(self.is_ood.sum())
        return (
            f"{self.id_data} against {self.ood_data}: {len(self.train_images):,} labelled images, "
            f"and a batch of {len(self.is_ood) - unknown:,} known and {unknown:,} unknown ones"
            + (f" ({self.note})" if self.note else "")
        )


@dataclass(frozen=True)
class _TestSide:
    selection: Selection
    clean: Pool
    published: Pool | None

    @property
    def pool(self) -> Pool:
        return self.clean if self.published is None else self.published

    def drawn(self, count: int, random: np.random.Generator) -> tuple[_TestSide, np.ndarray]:
        """The positions to test on, in a side that has shed the files it need not read."""
        positions = random.permutation(len(self.pool))[:count]
        if not isinstance(self.pool.images, ImageFiles) or len(self.pool) <= READ_WHOLE_UP_TO:
            return self, positions
        kept, positions = np.unique(positions, return_inverse=True)
        return replace(self, clean=self.clean.subset(kept)), positions

    @property
    def notes(self) -> tuple[str, ...]:
        name = self.selection.name
        if name.corruption is None:
            return self.selection.notes
        origin = "generated here, not read" if self.published is None else "read"
        return *self.selection.notes, f"the corruption is {origin} from CIFAR-C's published files"


@dataclass(frozen=True)
class _Sides:
    train: Pool
    known: _TestSide
    unknown: _TestSide
    shape: tuple[int, ...]
    resize: str | None

    @property
    def note(self) -> str:
        notes = self.known.notes + self.unknown.notes
        if self.known.selection.source.is_shrunk:
            notes += (f"the files are read at {self.shape[1]} x {self.shape[0]} pixels",)
        return "; ".join(filter(None, dict.fromkeys(notes)))

    def draw_test(
        self, side: _TestSide, positions: np.ndarray, seed: int
    ) -> tuple[Part, list[np.ndarray]]:
        """Images and labels, and the clean images behind them if they are corrupted."""
        images, labels = side.pool.take(positions, self.shape, self.resize), side.pool.labels
        if side.published is not None:  # its rows need not be in the order of our copy
            return (images, labels[positions]), [self._whole(side.clean)]
        twins = [images] if side.selection.name.corruption else []
        return (side.selection.corrupted(images, seed), labels[positions]), twins

    def draw_train(self, size: int | None, seed: int) -> Part:
        pool, selection = self.train, self.known.selection
        if size is not None and len(pool) > READ_WHOLE_UP_TO and not pool.is_ready(self.shape):
            with_spares = size + max(size // 4, 100)  # some will be repeats
            pool = pool.subset(np.sort(stratified_order(pool.labels, seed)[:with_spares]))
        key = pool.key, self.known.clean.key, self.unknown.clean.key, self.shape, self.resize
        rows = in_memory(key, lambda: self._without_repeats(pool))
        if size is not None:
            if size > len(rows):
                raise InputError(
                    f"train_size is {size:,}, but {selection.name.text} has {len(rows):,} training "
                    "images. Lower it."
                )
            rows = rows[np.sort(stratified_order(pool.labels[rows], seed)[:size])]
        images = pool.take(rows, self.shape, self.resize)
        return selection.corrupted(images, (seed + 1) % 2**32), pool.labels[rows]

    def _whole(self, pool: Pool) -> np.ndarray:
        return pool.take(np.arange(len(pool)), self.shape, self.resize)

    def _without_repeats(self, train: Pool) -> np.ndarray:
        """Drop training images that repeat each other or a test image, so no two sets overlap."""
        sides = self.known, self.unknown
        seen = {content for side in sides for content in fingerprints(self._whole(side.clean))}
        keep = []
        for index, content in enumerate(fingerprints(self._whole(train))):
            if content not in seen:
                seen.add(content)
                keep.append(index)
        return np.array(keep, np.int64)


def _test_counts(known: int, unknown: int, size: int | None, ratio: float | None) -> list[int]:
    if size is None and ratio is None:
        return [known, unknown]
    ratio = unknown / (known + unknown) if ratio is None else ratio
    largest = int(min(known / (1 - ratio), unknown / ratio) + 1e-6)
    size = largest if size is None else size
    counts = [size - round(size * ratio), round(size * ratio)]
    if counts[0] > known or counts[1] > unknown:
        raise InputError(
            f"A test set of {size:,} with an OOD share of {ratio:.3g} needs {counts[0]:,} known "
            f"and {counts[1]:,} unknown images, but there are {known:,} and {unknown:,}. "
            f"Use a test size of at most {largest:,}."
        )
    if not all(counts):
        raise InputError(
            f"A test set of {size:,} with an OOD share of {ratio:.3g} lacks known or unknown "
            "images. Raise the test size, or move the share towards 0.5."
        )
    return counts


def _open_sides(
    id_data: str, ood_data: str, resize: str | None = None, image_size: int | None = None
) -> _Sides:
    full_resolution = bool(resize or image_size)
    known = select(id_data, full_resolution).without_unlabelled()
    unknown = select(ood_data, full_resolution, loaded=known)
    alike = len({(side.name.corruption, side.name.severity) for side in (known, unknown)}) == 1
    if alike and (shared := known.shared_classes(unknown)):
        raise InputError(
            f"The ID and OOD classes overlap: {', '.join(map(str, shared))} in both {id_data} "
            f"and {ood_data}. Give each class to one side."
        )
    if not len(known.source.train[1]):
        raise InputError(f"{id_data} has test images only. Use it as the OOD side.")
    train = known.pool("train")
    sides = (
        _TestSide(known, known.pool("test"), known.published()),
        _TestSide(unknown, unknown.beside(known, "test"), unknown.published()),
    )
    for name, pool in ((id_data, train), (id_data, sides[0].pool), (ood_data, sides[1].pool)):
        if not len(pool):
            raise InputError(f"{name} has too few images to train and test on. Add more.")
    height, width, channels = train.images.shape[1:]
    return _Sides(train, *sides, (image_size or height, image_size or width, channels), resize)


def load_sides(id_data: str, ood_data: str) -> tuple[Part, Part, Part, str]:
    """The training images, the known and the unknown test images, and the setting's note."""
    sides = _open_sides(id_data, ood_data)
    known, unknown = (
        sides.draw_test(side, np.arange(len(side.pool)), seed=0)[0]
        for side in (sides.known, sides.unknown)
    )
    return sides.draw_train(None, seed=0), known, unknown, sides.note


def with_all_known(setting: Setting, seed: int) -> Setting:
    """The same training set, with the whole known test split as its batch."""
    sides = _open_sides(setting.id_data, setting.ood_data, setting.resize, setting.image_size)
    (images, labels), _ = sides.draw_test(sides.known, np.arange(len(sides.known.pool)), seed)
    is_ood = np.zeros(len(images), bool)
    return replace(setting, test_images=images, test_labels=labels, is_ood=is_ood, clean_twins=())


def load_setting(
    id_data: str,
    ood_data: str,
    *,
    train_size: int | None = None,
    test_size: int | None = None,
    ood_ratio: float | None = None,
    seed: int = 0,
    resize: str | None = None,
    image_size: int | None = None,
    model_side: int | None = None,
) -> Setting:
    """Load labelled known images, and a test batch in which unknown ones are mixed with them.

    Parameters
    ----------
    id_data, ood_data : str
        The known and the unknown images, each as ``source[:classes][+corruption@severity]``.
    train_size : int, optional
        How many training images to draw, in the classes' proportions. By default, all.
    test_size : int, optional
        The size of the batch. By default, the whole test split of both sides.
    ood_ratio : float, optional
        The share of unknown images in the batch.
    seed : int
        Decides all draws.
    resize : str, optional
        The method, one of ``ood_lib.images.resizing.METHODS``. The default is bicubic.
    image_size : int, optional
        The side of the square to which all images are brought. By default, the unknown images get
        the size and the channels of the known ones, and files are shrunk to 64 pixels.
    model_side : int, optional
        The side that the model takes. It serves as ``image_size`` where files would be shrunk.

    Returns
    -------
    Setting

    Examples
    --------
    >>> load_setting("digits:0-4", "digits:5-9", train_size=300, test_size=100, ood_ratio=0.2)
    digits:0-4 against digits:5-9: 300 labelled images, and a batch of 80 known and 20 unknown ones
    """
    check_seed(seed)
    sizes = {"train_size": train_size, "test_size": test_size, "image_size": image_size}
    for name, size in sizes.items():
        if size is not None:
            check_count(name, size, minimum=2)
    if image_size is not None and image_size > LARGEST_IMAGE_SIZE:
        raise InputError(f"image_size must be at most {LARGEST_IMAGE_SIZE}, not {image_size}.")
    if ood_ratio is not None:
        check_share("ood_ratio", ood_ratio)
    if resize is not None:
        check_choice("resize method", resize, METHODS)
    if image_size is None and model_side and select(id_data).source.is_shrunk:
        image_size = model_side
    sides = _open_sides(id_data, ood_data, resize, image_size)
    random = np.random.default_rng(seed)
    counts = _test_counts(len(sides.known.pool), len(sides.unknown.pool), test_size, ood_ratio)
    known_side, known_positions = sides.known.drawn(counts[0], random)
    unknown_side, unknown_positions = sides.unknown.drawn(counts[1], random)
    sides = replace(sides, known=known_side, unknown=unknown_side)
    train = sides.draw_train(train_size, seed)
    known, known_twins = sides.draw_test(known_side, known_positions, seed)
    unknown, unknown_twins = sides.draw_test(unknown_side, unknown_positions, seed)
    order = random.permutation(sum(counts))
    return Setting(
        id_data,
        ood_data,
        *train,
        test_images=np.concatenate([known[0], unknown[0]])[order],
        test_labels=np.concatenate([known[1].astype(object), unknown[1].astype(object)])[order],
        is_ood=order >= counts[0],
        note=sides.note,
        resize=resize,
        image_size=image_size,
        clean_twins=(*known_twins, *unknown_twins),
    )
