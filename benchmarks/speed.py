"""Wall time and peak memory of whole commands, each from an empty cache. Needs an idle machine.

python benchmarks/speed.py

The rows of other processors stay in the table.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import kept, processor, save, show
from real_sets import shuffled

HERE = Path(__file__).resolve().parent


def timed(case: str, cache: Path, *arguments: object) -> dict:
    started, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    variables = os.environ | {"OOD_LIB_CACHE": str(cache)}
    child = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{case} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return {"case": case, "seconds": time.perf_counter() - started, "peak_gb": gigabytes}


def photos(scratch: Path) -> Iterator[dict]:
    day, cache = shuffled("flowers", 0, known=1000, batch=400, share=0.05), scratch / "cache"
    folders = scratch / "train", scratch / "new"
    for folder, files in zip(folders, (day.train, day.batch), strict=True):
        for file in files:
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / file.parent.name)
    command = ("-m", "ood_lib", "detect", *folders, "--out", scratch / "out")
    yield timed("pytorch-ood kNN", cache, HERE / "peer_knn.py", *folders)
    yield timed("detect", cache, *command)
    yield timed("detect, cached", cache, *command)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = list(photos(Path(folder)))
    here = processor()
    elsewhere = [row for row in kept("speed_photos") if row["processor"] != here]
    show(save("speed_photos", elsewhere + [row | {"processor": here} for row in rows]))
