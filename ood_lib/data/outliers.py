"""Known outliers, for the detectors that train or tune on them. Never the test set's images."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ood_lib.data.caching import fingerprints
from ood_lib.data.catalogue import KNOWN_SETS
from ood_lib.data.names import parse_name
from ood_lib.data.photos import photo_crops
from ood_lib.data.selection import Selection, select
from ood_lib.data.settings import Setting
from ood_lib.images.resizing import METHODS
from ood_lib.support.errors import InputError, check_choice, check_count, check_seed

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

    def allowed(images: np.ndarray) -> np.ndarray:
        return np.array([content not in forbidden for content in fingerprints(images)], bool)

    if name is None:
        sources = {parse_name(side).source for side in (setting.id_data, setting.ood_data)}
        if not oracle and "photos" in sources:
            raise InputError(
                "The default outliers are crops of the photographs that this setting tests on. "
                "Name other outliers, such as photos-skimage."
            )
        crops = photo_crops(count, setting.test_images.shape[1:], seed)
        return crops[allowed(crops)]

    known = select(setting.id_data, setting.resize, setting.image_size)
    chosen = select(name, setting.resize, setting.image_size, known)
    if not oracle:
        _refuse_leaks(chosen, known, select(setting.ood_data, None, None, known))
    # They are first resized as the test set was, so that its images are recognised.
    pool, positions, pieces = chosen.pool("train"), np.empty(0, int), []
    waiting = np.random.default_rng(seed).permutation(len(pool))
    while len(waiting) and len(positions) < count:
        tried, waiting = np.split(waiting, [max(count - len(positions), SMALLEST_READ)])
        images = pool.subset(tried).take()
        positions = np.concatenate([positions, tried[is_allowed := allowed(images)]])
        pieces.append(images[is_allowed])
    if not len(positions):
        raise InputError(
            f"{name} has no images apart from the test set. Set a test_size that leaves some "
            "over, such as 0.8, or name other outliers."
        )
    if resize not in (None, setting.resize):
        pieces = [replace(chosen, resize=resize).pool("train").subset(positions[:count]).take()]
    images = chosen.corrupted(np.concatenate(pieces)[:count], seed + 2)  # not the setting's draws
    return images[allowed(images)]


def _refuse_leaks(chosen: Selection, known: Selection, unknown: Selection) -> None:
    name, corruption = chosen.name.text, chosen.name.corruption
    known_classes = chosen.shared_classes(known)
    tested_classes = chosen.shared_classes(unknown)
    # Known classes under another corruption tell nothing of the test's; unknown ones do.
    is_telling = corruption == unknown.name.corruption or set(tested_classes) - set(known_classes)
    sources = [side.name.source for side in (chosen, unknown)]
    originals = {getattr(KNOWN_SETS.get(source), "copy_of", "") or source for source in sources}
    is_another_copy = len(originals) == 1 and chosen.identity != unknown.identity
    if (tested_classes and is_telling) or is_another_copy:
        raise InputError(
            f"The outliers {name} are of the kind that the test set's {unknown.name.text} holds, "
            "which only an oracle may see. Name other classes or another source."
        )
    if known_classes and corruption in (None, known.name.corruption):
        raise InputError(
            f"The outliers {name} hold known classes of {known.name.text}: "
            f"{', '.join(map(str, known_classes[:10]))}. Name other classes or another source."
        )
