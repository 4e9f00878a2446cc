"""Known outliers, for the detectors that train or tune on them. Never the test set's images."""

from __future__ import annotations

import numpy as np

from ood_lib.data.caching import fingerprints
from ood_lib.data.names import parse_name
from ood_lib.data.photos import photo_crops
from ood_lib.data.selection import Pool, Selection, select
from ood_lib.data.settings import Setting
from ood_lib.errors import InputError, check_choice, check_count, check_seed
from ood_lib.images.resizing import METHODS

DEFAULT_SOURCE = "photos"
SMALLEST_READ = 256


def load_outliers(
    name: str | None,
    setting: Setting,
    *,
    count: int,
    seed: int,
    resize: str | None = None,
    oracle: bool = False,
) -> np.ndarray:
    """At most ``count`` uint8 images in the setting's shape, from the training split of ``name``.

    ``None`` gives crops of the embedded photographs. ``resize`` defaults to the setting's method.
    Only an ``oracle`` may have outliers of the test set's own OOD distribution.
    """
    check_count("count", count)
    check_seed(seed)
    if resize is not None:
        check_choice("resize method", resize, METHODS)
    forbidden = set().union(*map(fingerprints, (setting.test_images, *setting.clean_twins)))
    height, width, channels = shape = setting.test_images.shape[1:]
    if name is None:
        sources = {parse_name(side).source for side in (setting.id_data, setting.ood_data)}
        if not oracle and DEFAULT_SOURCE in sources:
            raise InputError(
                "The default outliers are crops of the photographs that this setting tests on. "
                "Name other outliers, such as photos-skimage."
            )
        crops = photo_crops(count, (height, width, channels), seed)
        return crops[_are_allowed(crops, forbidden)]

    known = select(setting.id_data).without_unlabelled()
    chosen = select(name, bool(setting.resize or setting.image_size), loaded=known)
    if not oracle:
        _refuse_leaks(chosen, known, select(setting.ood_data, loaded=known))
    pool = chosen.beside(known, "train")
    positions, images = _draw(pool, setting, forbidden, count, seed)
    if not len(images):
        raise InputError(
            f"{name} has no images apart from the test set. Set a test_size that leaves some "
            "over, or name other outliers."
        )
    if resize not in (None, setting.resize):
        in_full = select(name, full_resolution=True, loaded=chosen).beside(known, "train")
        images = in_full.subset(positions).read(shape, resize)
    images = chosen.corrupted(images, (seed + 2) % 2**32)  # other draws than the setting's
    return images[_are_allowed(images, forbidden)]


def _are_allowed(images: np.ndarray, forbidden: set[bytes]) -> np.ndarray:
    return np.array([content not in forbidden for content in fingerprints(images)], bool)


def _draw(
    pool: Pool, setting: Setting, forbidden: set[bytes], count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and clean images, resized as the test set was so that its images are recognised."""
    shape = setting.test_images.shape[1:]
    waiting = np.random.default_rng(seed).permutation(len(pool))
    positions, images = waiting[:0], np.empty((0, *shape), np.uint8)
    while len(waiting) and len(positions) < count:
        tried, waiting = np.split(waiting, [max(count - len(positions), SMALLEST_READ)])
        read = pool.subset(tried).read(shape, setting.resize)
        allowed = _are_allowed(read, forbidden)
        positions = np.concatenate([positions, tried[allowed]])
        images = np.concatenate([images, read[allowed]])
    return positions[:count], images[:count]


def _refuse_leaks(chosen: Selection, known: Selection, unknown: Selection) -> None:
    name, corruption = chosen.name.text, chosen.name.corruption
    known_classes = chosen.shared_classes(known)
    tested_classes = chosen.shared_classes(unknown)
    # Known classes under another corruption tell nothing of the test's; unknown ones do.
    is_telling = corruption == unknown.name.corruption or set(tested_classes) - set(known_classes)
    if (tested_classes and is_telling) or chosen.is_another_copy_of(unknown):
        raise InputError(
            f"The outliers {name} are of the kind that the test set's {unknown.name.text} holds, "
            "which only an oracle may see. Name other classes or another source."
        )
    if known_classes and corruption in (None, known.name.corruption):
        raise InputError(
            f"The outliers {name} hold known classes of {known.name.text}: "
            f"{', '.join(map(str, known_classes[:10]))}. Name other classes or another source."
        )
