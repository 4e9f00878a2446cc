"""The known data sets: where each is found, and how it is read."""

from __future__ import annotations

import re
import string
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from ood_lib.data import formats
from ood_lib.data.formats import numbered, read_cifar, read_folder, read_idx
from ood_lib.data.pool import Part, Source
from ood_lib.images.files import ImageFile
from ood_lib.images.npz import read_npy, reading
from ood_lib.support.errors import InputError
from ood_lib.support.storage import data_dir

DEBIAN_FOLDER = Path("/usr/share/datasets")
FASHION_NAMES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"
CIFAR10_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"
IMAGENET_PLACES = {"imagenet": "val", "": "Imagenet32_*/*_data*", "imagenet32": "**/*_data*"}
IMAGENET = "image-net.org (ILSVRC2012, or its downsampled 32-pixel release)"
TINY_IMAGENET = "cs231n.stanford.edu/tiny-imagenet-200.zip"
LSUN, ODIN = "github.com/fyu/lsun (the test set)", "github.com/facebookresearch/odin"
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
LARGE = ("imagenet", "objectnet", "tiny-imagenet", "lsun", "places365")
Reader = Callable[[Path], Source]


@dataclass(frozen=True)
class KnownSet:
    """Without a reader it is a collection: NAME/CLASS/FILE in a folder or a zip, which is read
    like a user's own. NAME-PART is then NAME/PART/CLASS/FILE."""

    name: str
    sizes: tuple[int, int]  # of the whole training and test splits; 0 for one that is not needed
    places: dict[str, str]  # subfolders of the data folder, each with a pattern for its content
    read: Reader | None = None
    torchvision: str = ""  # the class that downloads it
    options: list[dict[str, Any]] = field(default_factory=lambda: [{}])  # for each of its calls
    origin: str = ""  # where to get it, if torchvision cannot
    copy_of: str = ""  # the data set whose pictures these are

    @property
    def is_large(self) -> bool:
        """Too slow to open just for a listing."""
        return self.name in LARGE or self.read is None

    def locate(self) -> Path | None:
        """NAME.npz, a collection's folder or zip, or a folder for the reader."""
        whole = self.name.partition("-")[0]
        names = [f"{self.name}.npz"] if self.read else [f"{self.name}.npz", whole, f"{whole}.zip"]
        found = [data_dir() / name for name in names if (data_dir() / name).exists()]
        for subfolder, pattern in self.places.items():
            folders = data_dir() / subfolder, DEBIAN_FOLDER / self.name
            found += [folder for folder in folders if any(folder.glob(pattern))]
        return min(found, key=lambda place: place.parent == DEBIAN_FOLDER, default=None)


KNOWN_SETS: dict[str, KnownSet] = {}


def _known(name: str, sizes: tuple[int, int], places: dict[str, str], **facts: Any) -> Any:
    def register(read: Reader) -> Reader:
        KNOWN_SETS[name] = KnownSet(name, sizes, places, read, **facts)
        return read

    return register


@_known("mnist", (60_000, 10_000), {"MNIST/raw": "*-ubyte*"}, torchvision="MNIST")
def _mnist(folder: Path) -> Source:
    return Source.of(read_idx(folder, "train"), read_idx(folder, "t10k"))


@_known(
    "fashion-mnist", (60_000, 10_000), {"FashionMNIST/raw": "*-ubyte*"}, torchvision="FashionMNIST"
)
def _fashion_mnist(folder: Path) -> Source:
    return replace(_mnist(folder), class_names=dict(enumerate(FASHION_NAMES.split())))


@_known(
    "emnist-letters",
    (124_800, 20_800),
    {"EMNIST/raw": "emnist-letters-*"},
    torchvision="EMNIST",
    options=[{"split": "letters"}],
)
def _emnist_letters(folder: Path) -> Source:
    """Stored column by column, with labels from 1."""
    parts = (read_idx(folder, f"emnist-letters-{split}") for split in ("train", "test"))
    train, test = ((images.transpose(0, 2, 1), labels) for images, labels in parts)
    return Source.of(train, test, " " + string.ascii_lowercase)


@_known("cifar10", (50_000, 10_000), {"cifar-10-batches-py": "*"}, torchvision="CIFAR10")
def _cifar10(folder: Path) -> Source:
    train = read_cifar(folder / f"data_batch_{number}" for number in range(1, 6))
    names = formats.read_batch(folder / "batches.meta")["label_names"]
    return Source.of(train, read_cifar([folder / "test_batch"]), names)


@_known("cifar100", (50_000, 10_000), {"cifar-100-python": "*"}, torchvision="CIFAR100")
def _cifar100(folder: Path) -> Source:
    train, test = (read_cifar([folder / split], "fine_labels") for split in ("train", "test"))
    return Source.of(train, test, formats.read_batch(folder / "meta")["fine_label_names"])


@_known(
    "svhn",
    (73_257, 26_032),
    {"": "*_32x32.mat"},
    torchvision="SVHN",
    options=[{"split": "train"}, {"split": "test"}],
)
def _svhn(folder: Path) -> Source:
    def read(path: Path) -> Part:
        with reading(path):
            content = scipy.io.loadmat(path)
            return content["X"].transpose(3, 0, 1, 2), content["y"] % 10  # 0 is stored as 10

    return Source.of(read(folder / "train_32x32.mat"), read(folder / "test_32x32.mat"))


@_known(
    "cifar10.1",
    (0, 2_000),
    dict.fromkeys(("", "CIFAR-10.1", "CIFAR-10.1/datasets"), "cifar10.1_v6_*.npy"),
    origin="github.com/modestyachts/CIFAR-10.1",
)
def _cifar10_1(folder: Path) -> Source:
    images, labels = (read_npy(folder / f"cifar10.1_v6_{part}.npy") for part in ("data", "labels"))
    return Source.of(None, (images.copy(), labels), CIFAR10_NAMES.split())


@_known("imagenet", (1_281_167, 50_000), IMAGENET_PLACES, origin=IMAGENET)
def _imagenet(folder: Path) -> Source:
    if not (folder / "val").is_dir() or folder == data_dir():
        return _imagenet32(folder)
    if "" in (test := read_folder(folder / "val"))[1]:
        raise InputError(
            f"The images in {folder / 'val'} lack a subfolder for each class. To sort them, remove "
            f"that folder, put ILSVRC2012's archives in {folder} and call "
            "torchvision.datasets.ImageNet on it with split='val'."
        )
    return numbered(_optional(folder / "train"), test)


def _optional(folder: Path, listing: Path | None = None) -> Part | None:
    return read_folder(folder, listing) if folder.is_dir() else None


def _imagenet32(folder: Path) -> Source:
    """The downsampled release of Chrabaszcz et al., as .npz files or in CIFAR's format."""
    paths = [*folder.glob("*_data*"), *folder.glob("Imagenet32_*/*_data*")]
    batches = {path.stem: path for path in paths if path.suffix in ("", ".npz")}

    def read(names: list[str]) -> Part:
        images, labels = read_cifar(batches.get(name, folder / name) for name in names)
        return images, labels - 1

    train = [name for number in range(1, 11) if (name := f"train_data_batch_{number}") in batches]
    note = "imagenet is its 32-pixel release"
    return Source.of(read(train) if train else None, read(["val_data"]), note=note)


@_known("objectnet", (0, 50_000), {"objectnet-1.0/images": "*"}, origin="objectnet.dev")
def _objectnet(folder: Path) -> Source:
    """A red border marks its images, in case they leak into a training set."""
    return numbered(None, read_folder(folder), border=2)


@_known("tiny-imagenet", (100_000, 10_000), {"tiny-imagenet-200": "val"}, origin=TINY_IMAGENET)
def _tiny_imagenet(folder: Path) -> Source:
    """Its test split has no labels, so val/ stands in. Many scripts sort that into folders."""
    test = _optional(folder / "val/images", folder / "val/val_annotations.txt")
    return numbered(_optional(folder / "train"), test or read_folder(folder / "val"))


@_known(
    "lsun", (0, 10_000), {"lsun/test_lmdb": "*.mdb", "lsun/test": "*", "lsun": "*"}, origin=LSUN
)
def _lsun(folder: Path) -> Source:
    if (folder / "data.mdb").exists():
        return Source.of(None, formats.read_lmdb(folder / "data.mdb"))
    return numbered(None, read_folder(folder))


@_known("lsun-odin", (0, 10_000), {"LSUN_resize": "*"}, origin=ODIN, copy_of="lsun")
@_known(
    "tiny-imagenet-odin",
    (0, 10_000),
    {"Imagenet_resize": "*"},
    origin=ODIN,
    copy_of="tiny-imagenet",
)
def _odin(folder: Path) -> Source:
    return numbered(None, read_folder(folder), side=32)


@_known(
    "places365",
    (0, 36_500),
    {"": "places365_val.txt", "places365": "places365_val.txt"},
    torchvision="Places365",
    options=[{"split": "val", "small": True}],
)
def _places365(folder: Path) -> Source:
    def read(pattern: str, listing: str) -> Part | None:
        parts = (_optional(folder / pattern.format(s), folder / listing) for s in ("256", "large"))
        return next(((files, labels.astype(int)) for files, labels in filter(None, parts)), None)

    if (test := read("val_{}", "places365_val.txt")) is None:
        raise InputError(f"{folder} lacks val_256/ and val_large/. Unpack one of them there.")
    lines = formats.read_words(folder / "categories_places365.txt")  # "/a/arena/hockey 15"
    names = [words[0][3:].replace("/", "-") for words in lines]
    return Source.of(read("data_{}_standard", "places365_train_standard.txt"), test, names)


@_known("textures", (0, 5_640), {"dtd/dtd/images": "*", "dtd/images": "*"}, torchvision="DTD")
def _textures(folder: Path) -> Source:
    return numbered(None, read_folder(folder))


KNOWN_SETS |= {name: KnownSet(name, (0, size), {}, origin=at) for name, size, at in COLLECTIONS}


def _sc_ood(name: str, their_name: str) -> KnownSet:
    """A line of its list is a path, then a dict whose sc_label is CIFAR-10's class or -1."""
    listing = f"imglist/benchmark_cifar10/test_{their_name}.txt"

    def read(folder: Path) -> Source:
        lines = formats.read_words(folder / listing)
        with reading(folder / listing):
            labels = [re.findall(r"(?:^|sc_label\W*?)(-?\d+)", "".join(w[1:]))[0] for w in lines]
        files = np.array([ImageFile(folder / "images" / words[0]) for words in lines])
        groups = np.where(np.array(labels, int) >= 0, *SC_OOD_GROUPS)
        note = f"{name} is SC-OOD's copy, and joint means a class that CIFAR-10 has too"
        return Source.of(None, (files, groups), note=note)

    places = dict.fromkeys(("scood", "scood/data", ""), listing)
    origin = "github.com/Jingkang50/ICCV21_SCOOD"
    return KnownSet(f"SC-OOD's {name}", (0, 0), places, read, origin=origin, copy_of=name)


SC_OOD_GROUPS = ("joint", "disjoint")
SC_OOD_SETS = {name: _sc_ood(name, name) for name in ("cifar100", "lsun", "places365")}
SC_OOD_SETS["textures"] = _sc_ood("textures", "texture")
SC_OOD_SETS["tiny-imagenet"] = _sc_ood("tiny-imagenet", "tin")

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
