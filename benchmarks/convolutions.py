"""A training step on one CPU thread, with each of PyTorch's means of making it faster.

python benchmarks/convolutions.py [CHECKOUT]     CHECKOUT: another version of ood_lib to compare
"""

import functools
import multiprocessing.pool
import os
import statistics
import sys
import time
from unittest.mock import patch

BATCH, ROUNDS = 64, 40
MODELS = ("quicknet", "resnet20")
# glibc otherwise hands each step's activations back to the system, and faults them in again.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


@functools.cache
def prepared(model: str, kind: str) -> tuple:
    import torch

    from ood_lib.training.members import build_network

    layout = torch.contiguous_format if kind == "channels first" else torch.channels_last
    network = build_network(model, (3, 32, 32), 10, 0, torch.device("cpu")).to(memory_format=layout)
    if kind == "compiled":
        network.compile()
    return network, torch.randn(BATCH, 3, 32, 32).contiguous(memory_format=layout)


def seconds_of_a_step(model: str, kind: str) -> float:
    network, images = prepared(model, kind)
    started = time.process_time()
    network(images).square().mean().backward()
    return time.process_time() - started


def prefer(checkout: list[str]) -> None:
    sys.path[:0] = checkout


def worker(environment: dict[str, str], checkout: list[str]) -> multiprocessing.pool.Pool:
    with patch.dict(os.environ, environment, OMP_NUM_THREADS="1"):
        return multiprocessing.get_context("spawn").Pool(1, prefer, [checkout])


if __name__ == "__main__":
    from common import save, show

    workers = dict.fromkeys(["default", "channels first", "compiled"], worker({}, []))
    workers["memory kept"] = worker(KEEP_MEMORY, [])
    if sys.argv[1:]:
        workers["other checkout, memory kept"] = worker(KEEP_MEMORY, sys.argv[1:])
    rows = []
    for model in MODELS:
        times = {kind: [] for kind in workers}
        for _ in range(ROUNDS):  # in turns, so that a busy moment costs all kinds alike
            for kind, pool in workers.items():
                times[kind].append(pool.apply(seconds_of_a_step, (model, kind)))
        for kind, seconds in times.items():
            rate = BATCH / statistics.median(seconds)
            rows.append({"model": model, "kind": kind, "images_a_second": rate})
    show(save("convolutions", rows))
