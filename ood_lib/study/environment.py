"""The code and the machine that a result was measured with."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ood_lib import __version__
from ood_lib.runner.records import PACKAGE, library_digest
from ood_lib.support.device import choose_device, precision_name, prefers_int8

PACKAGES = ("torch", "torchvision", "numpy", "scikit-learn", "pandas", "timm", "transformers")


def environment(device: str | None = None) -> dict[str, Any]:
    chosen = choose_device(device)
    versions = {"ood_lib": __version__, "python": platform.python_version()}
    is_checkout = (PACKAGE.parent / ".git").exists()
    return {
        "versions": versions | {package: version(package) for package in PACKAGES},
        "library_digest": library_digest(),
        "library_commit": _commit(PACKAGE) if is_checkout else None,
        "working_folder_commit": _commit(Path.cwd()),
        "device": torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type,
        "precision": precision_name(chosen) + (", DINOv2 in int8" if prefers_int8(chosen) else ""),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "threads": torch.get_num_threads(),
    }


def _commit(folder: Path) -> str | None:
    """It ends in -dirty if a tracked file has changed since."""
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    answer = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return answer.stdout.strip() or None
