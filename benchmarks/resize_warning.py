"""How often the resize warning fires: for batches that only hold other classes, and resized ones.

python benchmarks/resize_warning.py
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import save, show
from PIL import Image
from real_sets import collection

from ood_lib import load_setting
from ood_lib.images.resizing import resize
from ood_lib.screening.resolution import SAMPLE_SIZE, measure, resize_warnings

# The thresholds were chosen on the development splits alone.
SPLITS = [
    ("development", "cifar10:0,2,4,6,8", "cifar10:1,3,5,7,9"),
    ("development", "cifar10:2,3,8,9", "cifar10:0,1,4-7"),
    ("development", "cifar100:25-74", "cifar100:0-24,75-99"),
    ("development", "fashion-mnist:0,1,4,5,9", "fashion-mnist:2,3,6,7,8"),
    ("test", "cifar10:0-4", "cifar10:5-9"),
    ("test", "cifar100:0-49", "cifar100:50-99"),
    ("test", "fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9"),
    ("test", "digits:0-4", "digits:5-9"),
]
DRAWS, POOL, CLASS_POOL, REAL_POOL = 50, 500, 3000, 300
# A case's name, the training images' measures, and those of the batch's parts, of equal size.
Case = tuple[str, np.ndarray, list[np.ndarray]]


def measures(images: np.ndarray) -> np.ndarray:
    return np.stack([measure(image) for image in images])


def cases(id_data: str, ood_data: str) -> Iterator[Case]:
    setting = load_setting(id_data, ood_data)
    train_images = np.random.default_rng(0).permutation(setting.train_images)[: 2 * POOL]
    images, is_ood, labels = (
        part[:CLASS_POOL] for part in (setting.test_images, setting.is_ood, setting.test_labels)
    )
    train, test = measures(train_images), measures(images)
    yield "known classes", train, [test[~is_ood]]
    yield "half unknown classes", train, [test[~is_ood], test[is_ood]]
    yield "all unknown classes", train, [test[is_ood]]
    for kind, side in (("known", ~is_ood), ("unknown", is_ood)):
        for label in sorted(set(labels[side])):
            yield f"one {kind} class", train, [test[side & (labels == label)]]

    def whole_and_half(
        name: str, train: np.ndarray, clean: np.ndarray, changed: np.ndarray
    ) -> list[Case]:
        measured = measures(changed)
        return [(name, train, [measured]), (f"{name}, half the batch", train, [measured, clean])]

    known, clean, side = images[~is_ood][:POOL], test[~is_ood], images.shape[1]
    smaller = {n: resize(known, side * n // 4, side * n // 4, "bicubic") for n in (1, 2, 3)}
    yield from whole_and_half("3/4 of the size", train, clean, smaller[3])
    for quarters, method in ((3, "bicubic"), (2, "bilinear"), (2, "nearest"), (1, "bicubic")):
        enlarged = resize(smaller[quarters], side, side, method)
        yield from whole_and_half(f"enlarged from {quarters}/4, {method}", train, clean, enlarged)

    # No larger originals exist, so both sides are shrunk, the training images with antialiasing.
    if (small := round(0.44 * side)) >= 8:
        train, clean = (
            measures(resize(part, small, small, "bicubic")) for part in (train_images, known)
        )
        for method in ("nearest", "bilinear-aliased", "bicubic-aliased", "bilinear", "lanczos"):
            shrunk = resize(known, small, small, method)
            yield from whole_and_half(f"shrunk, {method}", train, clean, shrunk)


def real_cases(name: str) -> Iterator[Case]:
    """Each class is unknown in turn."""
    files, labels = collection(name)
    rows = np.random.default_rng(0).permutation(len(files))[: 2 * REAL_POOL]
    every, labels, is_new = measures(files[rows]), labels[rows], np.arange(len(rows)) < REAL_POOL
    pictures = [Image.open(file).convert("RGB") for file in files[rows[is_new]]]
    enlarged = measures(
        [np.array(p.reduce(2).resize(p.size, Image.Resampling.BILINEAR)) for p in pictures]
    )
    for unknown in np.unique(labels):
        is_known = labels != unknown
        train, clean = every[is_known & ~is_new], every[is_known & is_new]
        yield "known classes", train, [clean]
        yield "half unknown classes", train, [clean, every[~is_known]]
        yield "one unknown class", train, [every[~is_known]]
        for label in np.unique(labels[is_known]):
            yield "one known class", train, [every[is_new & (labels == label)]]
        yield "enlarged from 2/4, bilinear", train, [enlarged[is_known[is_new]]]
        yield (
            "enlarged from 2/4, bilinear, half the batch",
            train,
            [enlarged[is_known[is_new]], clean],
        )


def warning_rate(train: np.ndarray, parts: list[np.ndarray], draws: int) -> float:
    random = np.random.default_rng(0)
    each = min(SAMPLE_SIZE // len(parts), *map(len, parts))
    fired = 0
    for _ in range(draws):
        batch = np.concatenate([random.permutation(part)[:each] for part in parts])
        fired += len(resize_warnings(random.permutation(train)[:SAMPLE_SIZE], batch))
    return fired / draws


def main() -> None:
    rows = [
        {"role": role, "known": id_data, "case": name}
        | {"warned": warning_rate(train, parts, 10 if name.startswith("one") else DRAWS)}
        for role, id_data, ood_data in SPLITS
        for name, train, parts in cases(id_data, ood_data)
    ]
    rows += [
        {"role": "real", "known": name, "case": case, "warned": warning_rate(train, parts, 10)}
        for name in ("flowers", "steel", "mri")
        for case, train, parts in real_cases(name)
    ]
    rates = pd.DataFrame(rows).groupby(["role", "known", "case"], sort=False).mean().reset_index()
    table = save("resize_warning", rates.to_dict("records"))
    show(table.pivot_table("warned", "case", ["role", "known"], sort=False))


if __name__ == "__main__":
    main()
