"""The paths of benchmarks/gpu.py, on a pretended GPU."""

import runpy
from pathlib import Path

import pytest
import torch
import torch._dynamo  # which inspects, on import, what is patched below
from pretend_gpu import PretendGPU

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
    assert gpu.operations or name == "detector knn"  # which stays on the CPU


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
