"""Wall time and peak memory of whole commands, each from an empty cache. Needs an idle machine.

python benchmarks/speed.py photos|report|backbones
python benchmarks/speed.py score CHECKOUT     (of the release to compare with)

The rows of other processors stay in the table.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from backbones import CANDIDATES
from common import kept, processor, save, show
from PIL import Image
from real_sets import Row, draw

from ood_lib import detect, widgets
from ood_lib.data.sources import load_source
from ood_lib.device import choose_device
from ood_lib.features.backbones import find_backbone

HERE = Path(__file__).resolve().parent


def timed(case: str, *arguments: object, checkout: Path = HERE.parent, **variables: object) -> dict:
    variables = {name: str(value) for name, value in (variables | {"PYTHONPATH": checkout}).items()}
    started, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(
        command, cwd=checkout, env=os.environ | variables, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{case} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return {"case": case, "seconds": time.perf_counter() - started, "peak_gb": gigabytes}


def ours(case: str, cache: Path, *arguments: object, **options: object) -> dict:
    return timed(case, "-m", "ood_lib", *arguments, OOD_LIB_CACHE=cache, **options)


def flower_folders(scratch: Path, row: Row) -> tuple[Path, Path]:
    files = draw("flowers", row, seed=0)
    for side, chosen in (("train", files.train), ("new", files.batch)):
        for file in chosen:
            (folder := scratch / side / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    return scratch / "train", scratch / "new"


def photos(scratch: Path) -> Iterator[dict]:
    folders = flower_folders(scratch, Row(1000, 400, 0.05))
    command = ("detect", *folders, "--out", scratch / "out")
    yield timed("pytorch-ood kNN", HERE / "peer_knn.py", *folders)
    yield ours("detect", scratch / "cache", *command)
    yield ours("detect, cached", scratch / "cache", *command)


def score(scratch: Path, release: str) -> Iterator[dict]:
    """Each side scores five images that it has not seen, in turns, with its own detector."""
    folders = flower_folders(scratch, Row(200, 20, 0.1))
    sides = {"today": HERE.parent, "release": Path(release).resolve()}
    for side, checkout in sides.items():
        saving = ("--out", scratch / "out", "--save", scratch / f"{side}.safetensors")
        ours(side, scratch / side, "detect", *folders, *saving, checkout=checkout)
    for image in draw("flowers", Row(200, 100, 0.1), seed=0).batch[-5:]:
        for side, checkout in sides.items():
            detector = scratch / f"{side}.safetensors"
            yield ours(side, scratch / side, "score", detector, image, checkout=checkout)


def report(scratch: Path) -> Iterator[dict]:
    """50,000 Fashion-MNIST files, scored by their pixels: the page in chromium, and the widget."""
    from playwright.sync_api import sync_playwright

    (images, labels), new = load_source("fashion-mnist").train, scratch / "new"
    new.mkdir()
    for number, image in enumerate(images[:50_000]):
        Image.fromarray(image.squeeze()).save(new / f"{number}.png")
    known = 50_000 + np.flatnonzero(np.isin(labels[50_000:], [0, 1, 2]))
    options = {"model": "pixels", "detector": "feature-knn", "out": scratch}
    result = detect((images[known], labels[known]), new, **options)

    def step(case: str, action: Callable) -> dict:
        started = time.perf_counter()
        action()
        return {
            "case": case,
            "seconds": time.perf_counter() - started,
            "flags": result.flagged.sum(),
        }

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        yield step("open the report", lambda: page.goto((scratch / "report.html").as_uri()))
    review = widgets.review(result, scratch / "review.csv")
    review.name.value = "new"
    yield step("turn a page", review.next.click)
    yield step("mark the largest kind", review.mark_all.click)
    yield step("mark one more image", review.mark_one.click)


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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (photos, score, report, backbones)}
    with tempfile.TemporaryDirectory() as folder:
        rows = list(parts[sys.argv[1]](Path(folder), *sys.argv[2:]))
    name, here = f"speed_{sys.argv[1]}", processor()
    elsewhere = [row for row in kept(name) if row.get("processor", here) != here]
    show(save(name, elsewhere + [row | {"processor": here} for row in rows]))
