"""The paths of benchmarks/gpu.py, on a pretended GPU."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torch._dynamo  # which inspects, on import, what is patched below
from pretend_gpu import PretendGPU

from ood_lib.models.inference import bytes_for_a_gradient, fitting_batch
from ood_lib.models.networks import NETWORKS
from ood_lib.support.device import choose_device
from ood_lib.support.variables import SLOT
from ood_lib.training.recipes import FINE_TUNING, RECIPES

GPU = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "gpu.py"))
PATHS = GPU["paths"](["mlp", "quicknet", "resnet20"], ["pixels"])


@pytest.fixture(autouse=True)
def _has_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "manual_seed", lambda seed: None)


@pytest.mark.parametrize("name", PATHS)
def test_no_tensor_is_on_the_wrong_device(name):
    with PretendGPU() as gpu:
        _, error = GPU["check"](PATHS[name], "mps")
    assert error < 0.01
    assert gpu.operations or name in ("detector knn", "resizing")  # which stay on the CPU


MISTAKES = {
    "two devices": lambda images: images + torch.ones(4),
    "NumPy": lambda images: images[0].numpy(),
    "float64": lambda images: images.double(),
    "indexes": lambda images: torch.ones(2)[images.long()],
    "non-blocking": lambda images: torch.ones(2).to(images, non_blocking=True),
    "channels last": lambda images: torch.nn.BatchNorm2d(3).to("mps")(
        images.contiguous(memory_format=torch.channels_last)
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_pretended_gpu_catches(mistake):
    with PretendGPU(), pytest.raises(AssertionError, match=mistake):
        MISTAKES[mistake](torch.zeros(2, 3, 4, 4, device="mps"))


def test_the_check_times_a_network_without_jupyter():
    code = f"""
import runpy, sys, torch
sys.modules.update(dict.fromkeys(["IPython", "ipywidgets", "papermill", "jupyter_client"]))
print(runpy.run_path({GPU["__file__"]!r})["speed"]("resnet20", torch.device("cpu"), 1, 4))"""
    name, ours, plain, *_ = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert name == "resnet20"
    assert min(float(rate.replace(",", "")) for rate in (ours, plain)) > 0


def test_processes_side_by_side_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("OOD_LIB_DEVICE")
    chosen = []
    for slot in "012":
        monkeypatch.setenv(SLOT, slot)
        chosen += [str(choose_device()), str(choose_device("cuda:0"))]
    assert chosen == ["cuda:0", "cuda:0", "cuda:1", "cuda:0", "cuda:0", "cuda:0"]


@pytest.mark.parametrize("name", [*GPU["PAPERS"], "resnet50"])
def test_a_networks_training_and_scoring_fit_16_gb_by_the_tensors_that_they_keep(name):
    """Counted on the meta device, so without the workspace of a real one."""
    side, card, meta = GPU["PAPERS"].get(name, 224), 16 * 10**9, torch.device("meta")
    shape = 3, side, side
    with meta:
        network = NETWORKS[name](shape, 100) if name in NETWORKS else timm.create_model(name)
    weights = sum(weight.nbytes for weight in network.parameters())
    each = bytes_for_a_gradient(network.eval(), shape, meta)
    assert each > 30 * 4 * 3 * side**2
    step = 2 * RECIPES.get(name, FINE_TUNING).batch_size * each  # with as many outliers
    images = card // 4  # more stay off the device
    assert step + images + (5 * 2 + 2) * weights < 0.8 * card  # five members, and an optimiser
    assert card / 30 < fitting_batch(network, shape, meta, card) * each <= card / 4
