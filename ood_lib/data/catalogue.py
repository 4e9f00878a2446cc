"""The known data sets: where each is found, and how it is read."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ood_lib.data import formats
from ood_lib.data.formats import Content, Part
from ood_lib.errors import InputError
from ood_lib.storage import data_dir, make_folder

DEBIAN_FOLDER = Path("/usr/share/datasets")
FASHION_NAMES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


@dataclass(frozen=True)
class KnownSet:
    name: str
    sizes: tuple[int, int]  # of the whole training and test splits
    subfolder: str  # in torchvision's layout
    marker: str  # a pattern that the files in it match
    read: Callable[[Path], Content]
    torchvision_class: str
    download_options: list[dict[str, Any]] = field(default_factory=lambda: [{}])

    def locate(self) -> Path | None:
        archive = data_dir() / f"{self.name}.npz"
        if archive.exists():
            return archive
        folders = (data_dir() / self.subfolder, DEBIAN_FOLDER / self.name)
        return next((folder for folder in folders if any(folder.glob(self.marker))), None)

    def download(self) -> Path:
        import torchvision.datasets

        root = make_folder(data_dir())
        try:
            with redirect_stdout(sys.stderr):
                for options in self.download_options:
                    getattr(torchvision.datasets, self.torchvision_class)(
                        root, download=True, **options
                    )
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"{self.name} is not in {root}, and the download failed. Put {self.name}.npz or "
                "torchvision's files there, or point OOD_LIB_DATA at the folder that has them. "
                f"({' '.join(str(error).split())[:200]})"
            ) from error
        return root / self.subfolder


def _idx_part(folder: Path, prefix: str) -> Part:
    return (
        formats.read_idx(folder / f"{prefix}-images-idx3-ubyte"),
        formats.read_idx(folder / f"{prefix}-labels-idx1-ubyte"),
    )


def _mnist(folder: Path) -> Content:
    return _idx_part(folder, "train"), _idx_part(folder, "t10k"), {}


def _fashion_mnist(folder: Path) -> Content:
    return *_mnist(folder)[:2], dict(enumerate(FASHION_NAMES.split()))


def _emnist_letters(folder: Path) -> Content:
    parts = (_idx_part(folder, f"emnist-letters-{split}") for split in ("train", "test"))
    # Stored column by column, with labels from 1.
    train, test = ((images.transpose(0, 2, 1), labels) for images, labels in parts)
    return train, test, dict(enumerate("abcdefghijklmnopqrstuvwxyz", start=1))


def _cifar10(folder: Path) -> Content:
    return (
        formats.read_cifar([folder / f"data_batch_{number}" for number in range(1, 6)], "labels"),
        formats.read_cifar([folder / "test_batch"], "labels"),
        dict(enumerate(formats.read_cifar_names(folder / "batches.meta", "label_names"))),
    )


def _cifar100(folder: Path) -> Content:
    return (
        formats.read_cifar([folder / "train"], "fine_labels"),
        formats.read_cifar([folder / "test"], "fine_labels"),
        dict(enumerate(formats.read_cifar_names(folder / "meta", "fine_label_names"))),
    )


def _svhn(folder: Path) -> Content:
    train, test = (formats.read_svhn(folder / f"{split}_32x32.mat") for split in ("train", "test"))
    return train, test, {}


KNOWN_SETS = {
    known.name: known
    for known in (
        KnownSet("mnist", (60_000, 10_000), "MNIST/raw", "*-ubyte*", _mnist, "MNIST"),
        KnownSet(
            "fashion-mnist",
            (60_000, 10_000),
            "FashionMNIST/raw",
            "*-ubyte*",
            _fashion_mnist,
            "FashionMNIST",
        ),
        KnownSet(
            "emnist-letters",
            (124_800, 20_800),
            "EMNIST/raw",
            "emnist-letters-*",
            _emnist_letters,
            "EMNIST",
            [{"split": "letters"}],
        ),
        KnownSet("cifar10", (50_000, 10_000), "cifar-10-batches-py", "*", _cifar10, "CIFAR10"),
        KnownSet("cifar100", (50_000, 10_000), "cifar-100-python", "*", _cifar100, "CIFAR100"),
        KnownSet(
            "svhn",
            (73_257, 26_032),
            "",
            "*_32x32.mat",
            _svhn,
            "SVHN",
            [{"split": "train"}, {"split": "test"}],
        ),
    )
}
