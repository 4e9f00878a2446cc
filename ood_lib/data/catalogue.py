"""The known data sets: where each is found, and how it is read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ood_lib.data import formats, layouts
from ood_lib.data.download import download
from ood_lib.data.formats import Content, Part
from ood_lib.errors import InputError
from ood_lib.storage import data_dir

DEBIAN_FOLDER = Path("/usr/share/datasets")
FASHION_NAMES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"
IMAGENET32_PLACES = (
    ("", "Imagenet32_*/*_data*"),
    ("imagenet32", "Imagenet32_*/*_data*"),
    ("imagenet32", "*_data*"),
)
ODIN = "github.com/facebookresearch/odin"
OFFICE = "Office (Saenko and others), in the ten classes of Office-Caltech-10 (Gong and others)"
COLLECTIONS = (
    ("flowers", 3_670, "download.tensorflow.org/example_images/flower_photos.tgz"),
    ("steel", 1_800, "faculty.neu.edu.cn/yunhyan/NEU_surface_defect_database.html"),
    ("mri", 2_870, "Kaggle's Brain Tumor Classification (MRI), by Sartaj Bhuvaji"),
    ("tile", 1_344, "github.com/abin24/Magnetic-tile-defect-datasets. (the dot is part of it)"),
    ("bloodcells", 17_092, "data.mendeley.com/datasets/snkd93bnjr (Acevedo and others)"),
    ("eurosat", 27_000, "github.com/phelber/EuroSAT (the RGB version)"),
    ("office-amazon", 958, OFFICE),
    ("office-webcam", 295, OFFICE),
    ("screw", 480, "MVTec AD, at mvtec.com/company/research/datasets/mvtec-ad"),
)


@dataclass(frozen=True)
class Layout:
    subfolder: str  # of the data folder
    marker: str  # a pattern that something in it matches
    read: Callable[[Path], Content]
    note: str = ""


@dataclass(frozen=True)
class KnownSet:
    name: str
    sizes: tuple[int, int]  # of the whole training and test splits; 0 for one that is not needed
    layouts: list[Layout]
    torchvision_class: str = ""
    download_options: list[dict[str, Any]] = field(default_factory=lambda: [{}])
    origin: str = ""  # where to get it, if torchvision cannot
    is_large: bool = False  # too slow to open just for a listing
    copy_of: str = ""  # the data set whose pictures these are

    def find(self) -> tuple[Path, Layout | None] | None:
        """The place, and its layout unless it is an .npz file."""
        archive = data_dir() / f"{self.name}.npz"
        if archive.exists():
            return archive, None
        places = [(data_dir() / layout.subfolder, layout) for layout in self.layouts]
        places += [(DEBIAN_FOLDER / self.name, layout) for layout in self.layouts]
        return next((place for place in places if any(place[0].glob(place[1].marker))), None)

    def locate(self) -> Path | None:
        return found[0] if (found := self.find()) else None

    def download(self, damaged: Path | None = None) -> tuple[Path, Layout]:
        layout = self.layouts[0]
        if not self.torchvision_class:
            expected = Path(layout.subfolder, layout.marker)
            raise InputError(
                f"{self.name} is not in {data_dir()}, and cannot be downloaded for you. Get it "
                f"from {self.origin}, and unpack it so that {expected} is there, or point "
                "OOD_LIB_DATA at the folder that has it."
            )

        def is_there() -> bool:
            return damaged is None and self.find() is not None

        download(self.name, self.torchvision_class, self.download_options, is_there, damaged)
        return data_dir() / layout.subfolder, layout

    def can_download(self, file: Path) -> bool:
        """Whether a download would put a file there."""
        is_inside = file.parent == data_dir() / self.layouts[0].subfolder
        return bool(self.torchvision_class) and is_inside and file.suffix != ".npz"


class Collection(KnownSet):
    """NAME/CLASS/FILE, in a folder or a zip. It is read like a user's own, without its repeats.

    NAME-PART is NAME/PART/CLASS/FILE.
    """

    def find(self) -> tuple[Path, None] | None:
        whole = self.name.partition("-")[0]
        places = (data_dir() / name for name in (f"{self.name}.npz", whole, f"{whole}.zip"))
        return next(((place, None) for place in places if place.exists()), None)

    def download(self, damaged: Path | None = None) -> tuple[Path, Layout]:
        raise InputError(
            f"{self.name} is not in {data_dir()}, and cannot be downloaded for you. Get it from "
            f"{self.origin}, and put its class folders into {self.name.replace('-', '/')}/ there, "
            f"unpacked or in {self.name.partition('-')[0]}.zip; or point OOD_LIB_DATA at the "
            "folder that has it."
        )

    def can_download(self, file: Path) -> bool:
        return False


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
        KnownSet("mnist", (60_000, 10_000), [Layout("MNIST/raw", "*-ubyte*", _mnist)], "MNIST"),
        KnownSet(
            "fashion-mnist",
            (60_000, 10_000),
            [Layout("FashionMNIST/raw", "*-ubyte*", _fashion_mnist)],
            "FashionMNIST",
        ),
        KnownSet(
            "emnist-letters",
            (124_800, 20_800),
            [Layout("EMNIST/raw", "emnist-letters-*", _emnist_letters)],
            "EMNIST",
            [{"split": "letters"}],
        ),
        KnownSet(
            "cifar10", (50_000, 10_000), [Layout("cifar-10-batches-py", "*", _cifar10)], "CIFAR10"
        ),
        KnownSet(
            "cifar100", (50_000, 10_000), [Layout("cifar-100-python", "*", _cifar100)], "CIFAR100"
        ),
        KnownSet(
            "svhn",
            (73_257, 26_032),
            [Layout("", "*_32x32.mat", _svhn)],
            "SVHN",
            [{"split": "train"}, {"split": "test"}],
        ),
        KnownSet(
            "cifar10.1",
            (0, 2_000),
            [
                Layout(folder, "cifar10.1_v6_*.npy", layouts.cifar10_1)
                for folder in ("", "CIFAR-10.1", "CIFAR-10.1/datasets")
            ],
            origin="github.com/modestyachts/CIFAR-10.1",
        ),
        KnownSet(
            "imagenet",
            (1_281_167, 50_000),
            [
                Layout("imagenet", "val", layouts.imagenet),
                *(
                    Layout(folder, marker, layouts.imagenet32, "imagenet is its 32-pixel release")
                    for folder, marker in IMAGENET32_PLACES
                ),
            ],
            origin="image-net.org (ILSVRC2012, or its downsampled 32-pixel release)",
            is_large=True,
        ),
        KnownSet(
            "objectnet",
            (0, 50_000),
            [Layout("objectnet-1.0/images", "*", layouts.objectnet)],
            origin="objectnet.dev",
            is_large=True,
        ),
        KnownSet(
            "tiny-imagenet",
            (100_000, 10_000),
            [Layout("tiny-imagenet-200", "val", layouts.tiny_imagenet)],
            origin="cs231n.stanford.edu/tiny-imagenet-200.zip",
            is_large=True,
        ),
        KnownSet(
            "tiny-imagenet-odin",
            (0, 10_000),
            [Layout("Imagenet_resize", "*", layouts.odin)],
            origin=ODIN,
            copy_of="tiny-imagenet",
        ),
        KnownSet(
            "lsun",
            (0, 10_000),
            [
                Layout("lsun/test_lmdb", "data.mdb", layouts.lsun_lmdb),
                Layout("lsun/test", "*", layouts.image_folders),
                Layout("lsun", "*", layouts.image_folders),
            ],
            origin="github.com/fyu/lsun (the test set)",
            is_large=True,
        ),
        KnownSet(
            "lsun-odin",
            (0, 10_000),
            [Layout("LSUN_resize", "*", layouts.odin)],
            origin=ODIN,
            copy_of="lsun",
        ),
        KnownSet(
            "places365",
            (0, 36_500),
            [
                Layout(folder, "places365_val.txt", layouts.places365)
                for folder in ("", "places365")
            ],
            "Places365",
            [{"split": "val", "small": True}],
            is_large=True,
        ),
        KnownSet(
            "textures",
            (0, 5_640),
            [
                Layout(folder, "*", layouts.image_folders)
                for folder in ("dtd/dtd/images", "dtd/images")
            ],
            "DTD",
        ),
        *(
            Collection(name, (0, size), [], origin=origin, is_large=True)
            for name, size, origin in COLLECTIONS
        ),
    )
}


def _sc_ood(name: str, their_name: str) -> KnownSet:
    listing = f"imglist/benchmark_cifar10/test_{their_name}.txt"
    note = f"{name} is SC-OOD's copy, and joint means a class that CIFAR-10 has too"
    read = partial(layouts.sc_ood, listing=listing)
    return KnownSet(
        f"SC-OOD's {name}",
        (0, 0),
        [Layout(folder, listing, read, note) for folder in ("scood", "scood/data", "")],
        origin="github.com/Jingkang50/ICCV21_SCOOD",
        copy_of=name,
    )


# What NAME:joint and NAME:disjoint read.
SC_OOD_SETS = {
    name: _sc_ood(name, their_name)
    for name, their_name in {
        "cifar100": "cifar100",
        "lsun": "lsun",
        "places365": "places365",
        "textures": "texture",
        "tiny-imagenet": "tin",
    }.items()
}

# CIFAR-100's classes by their kinship to CIFAR-10's. The two lists are model-labelled. The data
# sets share no class. A related class is a road or rail vehicle, or a four-legged mammal that
# resembles a cat, dog, deer or horse. An unrelated class is neither an animal nor a vehicle. The
# doubtful ones are in neither list: other animals, people, two-wheelers, rockets, and scenes that
# are the usual background of a ship, an aeroplane, a car or a deer.
_VEHICLES = "bus pickup_truck streetcar tank tractor train"
_MAMMALS = "bear camel cattle fox kangaroo leopard lion raccoon tiger wolf"
_PLANTS = (
    "apple mushroom orange pear sweet_pepper orchid poppy rose sunflower tulip "
    "maple_tree oak_tree palm_tree pine_tree willow_tree"
)
_HOUSEHOLD = (
    "bed chair couch table wardrobe bottle bowl can cup plate "
    "clock keyboard lamp telephone television"
)

RELATED_TO_CIFAR10 = sorted(f"{_VEHICLES} {_MAMMALS}".split())
UNRELATED_TO_CIFAR10 = sorted(f"{_PLANTS} {_HOUSEHOLD}".split())
CLASS_GROUPS = {"cifar100": {"related": RELATED_TO_CIFAR10, "unrelated": UNRELATED_TO_CIFAR10}}
GROUPS_NOTE = (
    "the grouping of CIFAR-100's classes as related or unrelated to CIFAR-10 is model-labelled"
)
