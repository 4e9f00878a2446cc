"""An ID/OOD setting: labelled known images, and a test batch with unknown ones mixed in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ood_lib.data.caching import fingerprints, in_memory
from ood_lib.data.pool import Part, Pool
from ood_lib.data.selection import Selection, select
from ood_lib.data.splits import stratified_order
from ood_lib.images.resizing import METHODS
from ood_lib.support.errors import InputError, check_choice, check_count, check_seed, check_share

LARGEST_IMAGE_SIZE = 1024
# Of a larger split that is costly to read, only what is drawn is read.
READ_WHOLE_UP_TO = 20_000


@dataclass(frozen=True)
class Setting:
    """Labelled known images, and a batch that mixes known and unknown ones.

    ``load_setting`` makes one, and ``dataclasses.replace`` changes it. It refuses a known test
    image of a class without training images, and an unknown one that is a training image too.

    Parameters
    ----------
    id_data, ood_data : str
        What to call the known and the unknown images.
    train_images, train_labels, test_images : array
        What a detector gets.
    test_labels, is_ood : array
        For measuring only: no detector sees them.
    note : str, optional
        Says so when the data are partial, generated or a stand-in.
    """

    id_data: str
    ood_data: str
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    is_ood: np.ndarray
    note: str = ""
    resize: str | None = None
    image_size: Any = None
    clean_twins: tuple[np.ndarray, ...] = ()  # what the corrupted test images were made from

    def __post_init__(self) -> None:
        for name in ("train_images", "train_labels", "test_images", "test_labels"):
            object.__setattr__(self, name, np.asarray(getattr(self, name)))
        object.__setattr__(self, "is_ood", np.asarray(self.is_ood, bool))
        is_paired = len(self.train_images) == len(self.train_labels)
        if not (is_paired and len(self.test_images) == len(self.test_labels) == len(self.is_ood)):
            raise InputError("A setting needs one label, and in the batch one is_ood, an image.")
        tested = set(self.test_labels[~self.is_ood].tolist())
        if untaught := tested - set(self.train_labels.tolist()):
            raise InputError(
                f"The batch counts the class {min(map(str, untaught))} of {self.id_data} as known, "
                "but no training image has it. Raise train_size, or leave that class out."
            )
        # Python's own hash, as every change to a setting pays for this check.
        unknown = {hash(image.tobytes()) for image in self.test_images[self.is_ood]}
        if count := sum(hash(image.tobytes()) in unknown for image in self.train_images):
            raise InputError(
                f"{count:,} training image(s) are also among the unknown ones of {self.ood_data}. "
                "Take them out of the batch."
            )

    def __repr__(self) -> str:
        unknown = int(self.is_ood.sum())
        return (
            f"{self.id_data} against {self.ood_data}: {len(self.train_images):,} labelled images, "
            f"and a batch of {len(self.is_ood) - unknown:,} known and {unknown:,} unknown ones"
            + (f" ({self.note})" if self.note else "")
        )


class _Drawn(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    clean: Pool  # the test images that no training image may repeat
    twins: list[np.ndarray]  # the clean images behind corrupted ones


def _open_sides(
    id_data: str, ood_data: str, resize: str | None = None, image_size: Any = None
) -> tuple[Selection, Selection]:
    known = select(id_data, resize, image_size)
    unknown = select(ood_data, resize, image_size, known)
    alike = len({(side.name.corruption, side.name.severity) for side in (known, unknown)}) == 1
    if alike and (shared := known.shared_classes(unknown)):
        raise InputError(
            f"The ID and OOD classes overlap: {', '.join(map(str, shared))} in both {id_data} "
            f"and {ood_data}. Give each class to one side."
        )
    if not len(known.source.train[1]):
        raise InputError(f"{id_data} has test images only. Use it as the OOD side.")
    for side, split in ((known, "train"), (known, "test"), (unknown, "test")):
        if not len(side.pool(split)):
            raise InputError(f"{side.name.text} has too few images to train and test on. Add more.")
    return known, unknown


def _note(known: Selection, unknown: Selection) -> str:
    notes = []
    for side in (known, unknown):
        notes += side.source.note.split("; ")
        if side.name.corruption:
            origin = "read" if side.published() else "generated here, not read"
            notes.append(f"the corruption is {origin} from CIFAR-C's published files")
    if known.source.is_shrunk:
        notes.append(f"the files are read at {known.shape[1]} x {known.shape[0]} pixels")
    return "; ".join(filter(None, dict.fromkeys(notes)))


def _test_size(side: Selection) -> int:
    return len(side.published() or side.pool("test"))


def _draw_test(side: Selection, seed: int, positions: np.ndarray | None = None) -> _Drawn:
    clean = side.pool("test")
    positions = np.arange(_test_size(side)) if positions is None else positions
    if published := side.published():  # its rows need not be in the order of our copy
        return _Drawn(published.take(positions), published.labels[positions], clean, [clean.take()])
    if clean.is_files and len(clean) > READ_WHOLE_UP_TO:
        kept, positions = np.unique(positions, return_inverse=True)
        clean = clean.subset(kept)
    images = clean.take(positions)
    twins = [images] if side.name.corruption else []
    return _Drawn(side.corrupted(images, seed), clean.labels[positions], clean, twins)


def _training_pool(known: Selection, size: int | None, seed: int) -> Pool:
    pool = known.pool("train")
    if size is not None and len(pool) > READ_WHOLE_UP_TO and not pool.is_ready:
        with_spares = size + max(size // 4, 100)  # some will be repeats
        return pool.subset(np.sort(stratified_order(pool.labels, seed)[:with_spares]))
    return pool


def _prints(pool: Pool) -> list[bytes]:
    def build() -> np.ndarray:
        return np.array(fingerprints(pool.take()), "V32")

    return in_memory(("prints", pool.key, pool.shape, pool.resize), build).tolist()


def _truly_unknown(unknown: _Drawn, known: list[Pool], name: str) -> _Drawn:
    """An image that the known side holds too is known, wherever else it lies."""
    known_prints = set().union(*map(_prints, known))
    is_new = np.array([content not in known_prints for content in fingerprints(unknown.images)])
    if not is_new.any():
        raise InputError(f"Every image of {name} is among the known ones too. Name other images.")
    return unknown._replace(images=unknown.images[is_new], labels=unknown.labels[is_new])


def _draw_train(
    known: Selection, pool: Pool, tests: list[_Drawn], size: int | None, seed: int
) -> Part:
    """Without repeats of each other, of a known test image, or of a corrupted one's original."""
    originals = (test.clean for test in tests if test is tests[0] or test.twins)
    tested = set().union(*map(_prints, originals))
    first_row: dict[bytes, int] = {}
    for row, content in enumerate(_prints(pool)):
        first_row.setdefault(content, row)
    rows = np.array([row for content, row in first_row.items() if content not in tested], int)
    if size is not None:
        if size > len(rows):
            found = f"{known.name.text} has {len(rows):,} training images"
            raise InputError(f"train_size is {size:,}, but {found}. Lower it.")
        rows = rows[np.sort(stratified_order(pool.labels[rows], seed)[:size])]
    return known.corrupted(pool.take(rows), seed + 1), pool.labels[rows]


def _draw(
    sides: tuple[Selection, Selection], tests: list[_Drawn], train_size: int | None, seed: int
) -> tuple[Part, _Drawn, _Drawn, str]:
    """The training images, the known and the unknown test images, and the setting's note."""
    pool, (known, unknown) = _training_pool(sides[0], train_size, seed), tests
    notes = [_note(*sides)]
    # A corruption may leave an image as it was. It is then still the case that was asked for.
    if not any(side.name.corruption for side in sides):
        unknown = _truly_unknown(unknown, [pool, known.clean], sides[1].name.text)
        if dropped := len(tests[1].images) - len(unknown.images):
            notes.append(f"{dropped:,} unknown image(s) were left out, as the known side has them")
    train = _draw_train(sides[0], pool, tests, train_size, seed)
    return train, known, unknown, "; ".join(filter(None, notes))


def _test_counts(known: int, unknown: int, size: float | None, ratio: float | None) -> list[int]:
    if size is None and ratio is None:
        return [known, unknown]
    ratio = unknown / (known + unknown) if ratio is None else ratio
    largest = int(min(known / (1 - ratio), unknown / ratio) + 1e-6)
    size = largest if size is None else int(size if size > 1 else size * largest)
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


def load_sides(id_data: str, ood_data: str) -> tuple[Part, Part, Part, str]:
    """The training images, the known and the unknown test images, and the setting's note."""
    sides = _open_sides(id_data, ood_data)
    train, known, unknown, note = _draw(sides, [_draw_test(side, 0) for side in sides], None, 0)
    return train, known[:2], unknown[:2], note


def with_all_known(setting: Setting, seed: int) -> Setting:
    """The same training set, with the whole known test split as its batch."""
    known = select(setting.id_data, setting.resize, setting.image_size)
    images, labels, *_ = _draw_test(known, seed)
    is_ood = np.zeros(len(images), bool)
    return replace(setting, test_images=images, test_labels=labels, is_ood=is_ood, clean_twins=())


def load_setting(
    id_data: str,
    ood_data: str,
    *,
    train_size: int | None = None,
    test_size: float | None = None,
    ood_ratio: float | None = None,
    seed: int = 0,
    resize: str | None = None,
    image_size: Any = None,
    model_side: Any = None,
) -> Setting:
    """Load labelled known images, and a test batch in which unknown ones are mixed with them.

    Parameters
    ----------
    id_data, ood_data : str
        The known and the unknown images, each as ``source[:classes][+corruption@severity]``.
    train_size : int, optional
        How many training images to draw, in the classes' proportions. By default, all.
    test_size : int or float, optional
        The size of the batch; below 1, its share of the largest that the data allow. By default,
        the whole test split of both sides.
    ood_ratio : float, optional
        The share of unknown images in the batch.
    seed : int
        Decides all draws.
    resize : str, optional
        The method, one of ``ood_lib.images.resizing.METHODS``. The default is bicubic.
    image_size : int or (height, width), optional
        The size to which all images are brought. By default, the unknown images get the size and
        the channels of the known ones, and files are shrunk to 64 pixels.
    model_side : int or (height, width), optional
        The size that the model takes. It serves as ``image_size`` where files would be shrunk.

    Returns
    -------
    Setting

    Examples
    --------
    >>> load_setting("digits:0-4", "digits:5-9", train_size=300, test_size=100, ood_ratio=0.2)
    digits:0-4 against digits:5-9: 300 labelled images, and a batch of 80 known and 20 unknown ones
    """
    check_seed(seed)
    is_pair = isinstance(image_size, list | tuple) and len(image_size) == 2
    is_share = isinstance(test_size, float) and 0 < test_size < 1
    sizes = [("train_size", train_size), ("test_size", None if is_share else test_size)]
    sizes += [("image_size", side) for side in (image_size if is_pair else [image_size])]
    for name, size in sizes:
        if size is not None:
            check_count(name, size, minimum=2)
    if image_size is not None and np.max(image_size) > LARGEST_IMAGE_SIZE:
        raise InputError(f"image_size must be at most {LARGEST_IMAGE_SIZE}, not {image_size}.")
    if ood_ratio is not None:
        check_share("ood_ratio", ood_ratio)
    if resize is not None:
        check_choice("resize method", resize, METHODS)
    if image_size is None and model_side and select(id_data, None, None).source.is_shrunk:
        image_size = model_side
    sides = _open_sides(id_data, ood_data, resize, image_size)
    random = np.random.default_rng(seed)
    counts = _test_counts(_test_size(sides[0]), _test_size(sides[1]), test_size, ood_ratio)
    tests = [
        _draw_test(side, seed, random.permutation(_test_size(side))[:count])
        for side, count in zip(sides, counts, strict=True)
    ]
    train, known, unknown, note = _draw(sides, tests, train_size, seed)
    order = random.permutation(len(known.images) + len(unknown.images))
    return Setting(
        id_data,
        ood_data,
        *train,
        test_images=np.concatenate([known.images, unknown.images])[order],
        test_labels=np.concatenate([known.labels, unknown.labels], dtype=object)[order],
        is_ood=order >= len(known.images),
        note=note,
        resize=resize,
        image_size=image_size,
        clean_twins=tuple(twins for test in tests for twins in test.twins),
    )
