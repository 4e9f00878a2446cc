"""Wall time alone, and while another program holds one core. Needs an otherwise idle machine.

python benchmarks/busy_laptop.py

It times the tour from an empty cache, and ResNet-20's training steps. The rows "spinning" show
OpenMP's own default, and those with "one thread" what a large network would lose without the rest.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext

import pandas as pd
from common import save, show

LARGE_NETWORK = """
import time
from ood_lib import MSP
import numpy as np
images = np.random.default_rng(0).integers(256, size=(1500, 32, 32, 3), dtype=np.uint8)
started = time.perf_counter()
MSP("resnet20", epochs=1, device="cpu").fit(images, np.arange(1500) % 5)
print(time.perf_counter() - started)
"""
THREADS = {
    "default": {},
    "spinning": {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"},
    "one thread": {"OMP_NUM_THREADS": "1"},
}


@contextmanager
def a_busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def seconds(work: str, variables: dict[str, str]) -> float:
    """The tour counts as a whole, and the large network without its imports."""
    arguments = ["-m", "ood_lib", "run", "tour"] if work == "tour" else ["-c", LARGE_NETWORK]
    environment = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
    with tempfile.TemporaryDirectory() as folder:
        environment |= variables | {"OOD_LIB_CACHE": folder, "OOD_LIB_PROGRESS": "0"}
        started = time.perf_counter()
        printed = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
        return time.perf_counter() - started if work == "tour" else float(printed)


if __name__ == "__main__":
    rows = []
    for work in ("tour", "resnet20"):
        for threads, variables in THREADS.items():
            row = {"work": work, "threads": threads}
            for name, other_program in (("alone", nullcontext), ("busy", a_busy_core)):
                with other_program():
                    row[f"seconds_{name}"] = round(seconds(work, variables), 1)
            rows.append(row)
            show(pd.DataFrame([row]))
    show(save("busy_laptop", rows))
