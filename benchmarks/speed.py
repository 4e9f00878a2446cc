"""Wall time and peak memory of whole commands, each from an empty cache. Needs an idle machine.

python benchmarks/speed.py backbones|reto|photos|cifar10|large|variations
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from backbones import CANDIDATES
from common import CIFAR10, save, show
from PIL import Image

from ood_lib import detect
from ood_lib.data.settings import load_setting
from ood_lib.data.sources import load_source
from ood_lib.device import choose_device
from ood_lib.features.backbones import find_backbone


def timed(case: str, cache: Path, *arguments: object) -> dict:
    command = [sys.executable, "-m", "ood_lib", *map(str, arguments)]
    started = time.perf_counter()
    child = subprocess.Popen(command, env=os.environ | {"OOD_LIB_CACHE": str(cache)})
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{case} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return {"case": case, "seconds": time.perf_counter() - started, "peak_gb": gigabytes}


def write_folder(folder: Path, images: np.ndarray, labels=None, size=None) -> Path:
    for index, image in enumerate(images):
        place = folder / ("" if labels is None else str(labels[index]))
        place.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image.squeeze())
        if size:
            picture.resize(size, Image.Resampling.BICUBIC).save(place / f"{index}.jpg", quality=90)
        else:
            picture.save(place / f"{index}.png")
    return folder


def detect_twice(
    case: str, scratch: Path, train, labels, new, size=None, *options
) -> Iterator[dict]:
    root = Path(tempfile.mkdtemp(dir=scratch))
    folders = (
        write_folder(root / "train", train, labels, size),
        write_folder(root / "new", new, None, size),
    )
    for state in ("cold", "cached"):
        name = f"{len(train):,} + {len(new):,} {case}, {state}"
        row = timed(name, root / "cache", "detect", *folders, "--out", root / "out", *options)
        yield row | {"report_mb": (root / "out/report.html").stat().st_size / 1e6}


def detect_cifar(case: str, scratch: Path, known: int, new: int, size=None) -> Iterator[dict]:
    setting = load_setting(*CIFAR10, train_size=known, test_size=new)
    data = setting.train_images, setting.train_labels, setting.test_images
    return detect_twice(case, scratch, *data, size)


def backbones(_: Path) -> Iterator[dict]:
    for model in CANDIDATES:
        backbone, seconds = find_backbone(model), []
        images = np.random.default_rng(0).integers(
            256, size=(8, *[backbone.size] * 2, 3), dtype="u1"
        )
        for _ in range(5):  # the first loads the weights
            started = time.perf_counter()
            backbone.encode(images, choose_device())
            seconds.append(time.perf_counter() - started)
        yield {"case": model, "images_per_second": len(images) / np.median(seconds[1:])}


def reto(scratch: Path) -> Iterator[dict]:
    split = ("--id", "fashion-mnist:0,2,3,7,8", "--ood", "fashion-mnist:1,4,5,6,9")
    for seed in range(3):
        yield timed(f"RETO, seed {seed}", scratch, "evaluate", *split, "--seed", seed, "--json")


def photos(scratch: Path) -> Iterator[dict]:
    """Stand-ins for photos: CIFAR-10 images, enlarged and saved as JPEG."""
    for known, new in ((200, 100), (2000, 1000)):
        yield from detect_cifar("JPEGs of 1024 x 768", scratch, known, new, (1024, 768))


def cifar10(scratch: Path) -> Iterator[dict]:
    return detect_cifar("CIFAR-10 images", scratch, 2000, 4000)


def large(scratch: Path) -> Iterator[dict]:
    """All but reading the images: Fashion-MNIST's 20 x 20 middle pixels stand in for features."""
    source = load_source("fashion-mnist")
    images, labels = (
        np.r_[train, test] for train, test in zip(source.train, source.test, strict=True)
    )
    vectors = images[:, 4:24, 4:24].reshape(len(images), -1).astype(np.float32)
    for known, new in ((2000, 1000), (20_000, 10_000), (5000, 50_000)):
        rows, started = np.flatnonzero(labels < 5)[:known], time.perf_counter()
        detect(vectors[rows], vectors[-new:], labels=labels[rows], out=scratch)
        yield {"case": f"{known:,} + {new:,} vectors", "seconds": time.perf_counter() - started}


def variations(scratch: Path) -> Iterator[dict]:
    """Hours. The run itself stays in runs/laptop."""
    name = "training-variations"
    yield timed(name, scratch, "run", name, "--profile", "laptop")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (backbones, reto, photos, cifar10, large, variations)}
    with tempfile.TemporaryDirectory() as folder:
        show(save(f"speed_{sys.argv[1]}", list(parts[sys.argv[1]](Path(folder)))))
