"""quicknet's training with each kind of 3x3 convolution, on one thread and on all.

python benchmarks/convolutions.py      needs an idle machine
"""

import time
from contextlib import nullcontext
from unittest.mock import patch

import torch
from common import save, show

from ood_lib.device import reusing_memory
from ood_lib.models import winograd, winograd_kernel
from ood_lib.training.members import build_network

BATCH, ROUNDS = 64, 20
KINDS = {
    "direct": lambda: patch.object(winograd, "SIDES", ()),
    "Winograd in PyTorch": lambda: patch.object(winograd_kernel, "library", lambda: None),
    "Winograd in C": nullcontext,
}


def seconds_of_a_step(network: torch.nn.Module, images: torch.Tensor) -> float:
    started = time.perf_counter()
    network(images).square().mean().backward()
    return time.perf_counter() - started


if __name__ == "__main__":
    network = build_network("quicknet", (3, 32, 32), 10, 0, torch.device("cpu"))
    images = torch.randn(BATCH, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    if not winograd_kernel.serves(torch.empty(1, 64, 4, 4), torch.empty(64, 64, 3, 3)):
        del KINDS["Winograd in C"]
    rows = []
    with reusing_memory():
        for threads in sorted({1, torch.get_num_threads()}):
            torch.set_num_threads(threads)
            times = {kind: [] for kind in KINDS}
            for _ in range(ROUNDS):  # in turns, so that a busy moment costs all kinds alike
                for kind, chosen in KINDS.items():
                    with chosen():
                        times[kind].append(seconds_of_a_step(network, images))
            for kind, seconds in times.items():
                rate = BATCH / sorted(seconds)[ROUNDS // 2]
                rows.append({"convolution": kind, "threads": threads, "images_a_second": rate})
    show(save("convolutions", rows))
