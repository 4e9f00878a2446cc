"""What users wait for, at a small size and at ten times that. Needs an idle machine, and no data.

python benchmarks/waiting.py

Commands are timed as whole processes, and calls in a process that has imported all it needs. Each
starts from an empty cache. The backbone is "pixels", since speed.py times DINOv2.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from common import save, show
from PIL import Image

from ood_lib import Setting, compare_detectors, load_setting, widgets

KNOWN, NEW = 200, 100  # images at the small size
SCALES = (1, 10)
SIDE = 128
MOVES = range(10, 100, 10)  # of the slider
DETECTORS = ["msp", "energy", "mahalanobis", "knn", "reto"]
DIGITS = load_setting("digits:0-4", "digits:5-9")


def clocks() -> np.ndarray:
    """Seconds on the wall, and of the processor for this process and its finished children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def timed(case: str, size: str, action: Callable[[], object], repeats: int = 1) -> dict:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OOD_LIB_CACHE"] = cache
        started = clocks()
        action()
        wall, cpu = (clocks() - started) / repeats
    print(f"{case} {size}: {wall:.2f} s", file=sys.stderr)
    return {"case": case, "size": size, "wall_seconds": wall, "cpu_seconds": cpu}


def python(*arguments: object) -> Callable[[], object]:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def noisy_digits(scale: int) -> Setting:
    """As many as are wanted, and all different. A tenth of the batch is unknown."""
    random = np.random.default_rng(0)

    def noisy(images: np.ndarray) -> np.ndarray:
        return (images + random.normal(0, 12, images.shape)).clip(0, 255).astype(np.uint8)

    known = random.integers(len(DIGITS.train_labels), size=KNOWN * scale)
    chances = np.where(DIGITS.is_ood, 0.1, 0.9)
    new = random.choice(len(chances), NEW * scale, p=chances / chances.sum())
    train = noisy(DIGITS.train_images[known]), DIGITS.train_labels[known]
    batch = noisy(DIGITS.test_images[new]), DIGITS.test_labels[new], DIGITS.is_ood[new]
    return Setting("noisy digits", "other digits", *train, *batch)


def write_folders(data: Setting, root: Path) -> tuple[Path, Path]:
    places = [root / "train" / str(label) for label in data.train_labels]
    places += [root / "new"] * len(data.test_images)
    for number, image in enumerate([*data.train_images, *data.test_images]):
        places[number].mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image[..., 0]).resize((SIDE, SIDE)).convert("RGB")
        picture.save(places[number] / f"{number}.jpg")
    return root / "train", root / "new"


def starting() -> Iterator[dict]:
    yield timed("ood-lib --help", "", python("-m", "ood_lib", "--help"))
    for name in ("detect", "RETO", "compare_detectors"):
        yield timed("importing", name, python("-c", f"from ood_lib import {name}"))


def slider(data: Setting) -> dict:
    scores = data.test_images.mean(axis=(1, 2, 3))
    explorer = widgets.threshold_explorer(scores, data.is_ood, data.test_images)

    def move() -> None:
        for share in MOVES:
            explorer["share"] = share

    return timed("a slider's move", f"{len(scores)} images", move, len(MOVES))


def at_scale(scale: int, root: Path) -> Iterator[dict]:
    data = noisy_digits(scale)
    train, new = write_folders(data, root)
    known, batch = f"{len(data.train_images)} known", f"{len(data.test_images)} new"
    both, saved = f"{known}, {batch}", root / "detector.safetensors"
    command = partial(python, "-m", "ood_lib")

    folders = "-p", "id_data", train, "-p", "ood_data", "digits:5-9", "-p", "image_size", 8
    yield timed("the tour", known, command("run", "tour", *folders, "--out", root / "runs"))
    yield slider(data)
    yield timed("reading a folder", known, partial(load_setting, str(train), "digits:5-9"))
    options = "--model", "pixels", "--out", root / "report", "--save", saved
    yield timed("detect", both, command("detect", train, new, *options))
    yield timed("score", batch, command("score", saved, new))
    compare = partial(compare_detectors, DETECTORS, data, [0, 1, 2], epochs=10)
    yield timed("compare_detectors", both, compare)


if __name__ == "__main__":
    rows = list(starting())
    first_use = partial(compare_detectors, DETECTORS, noisy_digits(1), [0], epochs=1)
    rows.append(timed("a process's first training", "1 epoch", first_use))  # which imports more
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            rows += at_scale(scale, Path(folder))
    show(save("waiting", rows))
