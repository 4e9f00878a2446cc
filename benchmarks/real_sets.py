"""Days drawn from the real collections, which lie in OOD_LIB_DATA as NAME/CLASS/FILE.jpg.

docs/data.md names their sources.
"""

import functools
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import BACKBONE
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.decomposition import PCA

from ood_lib import detect, frozen
from ood_lib.features import extraction
from ood_lib.features.extraction import extract_features
from ood_lib.features.texture import Balance, class_token
from ood_lib.images import reading
from ood_lib.images.files import ImageFile
from ood_lib.images.table import ImageTable
from ood_lib.screening import changes, groups
from ood_lib.screening.folds import _natural
from ood_lib.support.device import choose_device
from ood_lib.support.storage import cache_dir, data_dir

DEVICE = choose_device()
DEFAULT = frozen(BACKBONE).pinned(DEVICE).with_texture()


def _once_for_each_file(measure):
    found = {}

    def remembered(images: ImageTable, row: int):
        if not isinstance(file := images.pictures and images.pictures[row], ImageFile):
            return measure(images, row)
        if file not in found:
            found[file] = measure(images, row)
        return found[file]

    return remembered


# Every draw would read the same files again, for the same answers.
reading.survey = functools.cache(reading.survey)
extraction._file_hash = functools.cache(extraction._file_hash)
changes._measures = _once_for_each_file(changes._measures)
groups._thumbnail = _once_for_each_file(groups._thumbnail)


class Day(NamedTuple):
    """A file's folder is its class."""

    train: list[Path]
    batch: list[Path]
    unknown: list[str]  # the classes that are new
    confirmed: tuple[Path, ...] = ()
    in_new_look: tuple[Path, ...] = ()

    @property
    def is_ood(self) -> np.ndarray:
        return np.isin(classes_of(self.batch), self.unknown)


def classes_of(files: Iterable[Path]) -> np.ndarray:
    return np.array([file.parts[-2] for file in files])


@functools.cache
def collection(name: str) -> np.ndarray:
    """In the order of the numbers in the names. A file that is there twice counts once."""
    found = sorted((data_dir() / name).glob("*/*.jpg"), key=lambda file: _natural(str(file)))
    if not found:
        raise SystemExit(f"There is no {data_dir() / name}. docs/data.md says where to get it.")
    distinct = set({file.read_bytes(): file for file in reversed(found)}.values())
    return np.array([file for file in found if file in distinct])


@functools.cache
def by_class(name: str) -> dict[str, list[Path]]:
    classes = classes_of(collection(name))
    return {each: list(collection(name)[classes == each]) for each in np.unique(classes).tolist()}


def vectors(files: list[Path]) -> np.ndarray:
    """What `detect` would extract."""
    return extract_features(files, DEFAULT, DEVICE).vectors


def without_name(file: Path) -> Path:
    """A link to the file, named by a hash."""
    link = cache_dir() / "benchmark" / "nameless" / file.parents[1].name / file.parent.name
    link /= f"{zlib.crc32(file.name.encode()):08x}.jpg"
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return link


def detected(day: Day, seed: int = 0):
    confirmed = (list(day.confirmed), classes_of(day.confirmed)) if day.confirmed else None
    labels = classes_of(day.train)
    return detect(day.train, day.batch, labels=labels, confirmed=confirmed, seed=seed)


def rival_features(day: Day) -> dict[str, list[np.ndarray]]:
    """Ours are cut to their 384 widest axes, as a covariance of all cannot be estimated."""
    both = vectors(day.train + day.batch)
    ours = PCA(384, random_state=0).fit_transform(Balance.fit(both, DEFAULT)(both))
    ours *= 30  # to the length of a class token, which the rivals' settings suit
    features = {"class token": class_token(both, DEFAULT).copy(), "with texture": ours}
    return {name: np.split(each, [len(day.train)]) for name, each in features.items()}


def sides(name: str, seed: int, kinds: int = 1) -> tuple[list[Path], list[Path], list[str]]:
    """The shuffled files of the known and the unknown classes. Each class is unknown in turn."""
    files = np.random.default_rng(seed).permutation(collection(name))
    classes = np.unique(classes_of(files))
    second = 1 + seed // len(classes) % (len(classes) - 1)
    unknown = classes[(seed + np.array([0, second])[:kinds]) % len(classes)].tolist()
    is_unknown = np.isin(classes_of(files), unknown)
    return list(files[~is_unknown]), list(files[is_unknown]), unknown


def shuffled(name: str, seed: int, known=600, batch=200, share=0.1) -> Day:
    usual, new, unknown = sides(name, seed)
    count = round(share * batch)
    assert len(usual) >= known + batch - count, f"{name} is too small"
    return Day(usual[:known], usual[known : known + batch - count] + new[:count], unknown)


def in_file_order(name: str, seed: int, known=110, batch=30, new=20) -> Day:
    """Some files in a row of each class are known. The batch has the next, and new ones."""
    random = np.random.default_rng(seed)
    unknown, train, later = sides(name, seed)[2], [], []
    for each, own in by_class(name).items():
        own = own[random.integers(len(own) - known - batch + 1) :]
        train += [] if each in unknown else own[:known]
        later += own[known : known + (new if each in unknown else batch)]
    return Day(train, later, unknown)


def with_strangers(name: str, seed: int, other: str, known: int, batch: int, count: int) -> Day:
    """The batch holds some images of one class of another collection."""
    usual, (_, strangers, unknown) = sides(name, seed)[0], sides(other, seed)
    return Day(usual[:known], usual[known : known + batch - count] + strangers[:count], unknown)


def nameless(name: str, seed: int) -> Day:
    """As in file order, but with names that are hashes."""
    train, batch, unknown, *_ = in_file_order(name, seed)
    return Day(list(map(without_name, train)), list(map(without_name, batch)), unknown)


def thin_class(name: str, seed: int) -> Day:
    """A class with ten known images fills 30% of the batch."""
    usual, new, unknown = sides(name, seed)
    thin = [file for file in usual if file.parent == usual[0].parent]
    others = [file for file in usual if file.parent != usual[0].parent]
    return Day(thin[:10] + others[:590], thin[10:40] + others[590:650] + new[:10], unknown)


def repeated(name: str, seed: int, change: str) -> Day:
    """Each of the batch's 50 pictures comes three times: saved again, or as a burst."""
    usual, new, unknown = sides(name, seed)
    some = set(collection(name)[::12])  # every altered image costs a pass through the backbone
    pictures = [f for f in usual if f in some][:45] + [f for f in new if f in some][:5]
    batch = pictures + [altered(file, change, number) for file in pictures for number in (1, 2)]
    return Day([file for file in usual if file not in some][:600], batch, unknown)


def new_look(name: str, seed: int, look: str, plain=120, changed=60, new=20, confirmed=0) -> Day:
    """``look`` is another collection or a change. Without ``plain``, the new kind has it too."""
    usual, novel, unknown = sides(name, seed)
    if "/" in look:
        in_look, novel_in_look, _ = sides(look, seed)
    else:
        some = set(collection(name)[::5])
        in_look = [altered(file, look) for file in usual if file in some]
        novel_in_look = [altered(file, look) for file in novel if file in some]
        usual, novel = ([file for file in side if file not in some] for side in (usual, novel))
    plain = min(plain, len(usual) // 5)
    batch = usual[:plain] + in_look[:changed] + (novel if plain else novel_in_look)[:new]
    marked = tuple(in_look[changed : changed + confirmed])
    return Day(usual[plain:][:600], batch, unknown, marked, tuple(in_look[:changed]))


def altered(file: Path, change: str, number: int = 0) -> Path:
    """A copy is saved again, or shrunk too. A burst's frames move, turn and change brightness."""
    target = cache_dir() / "benchmark" / change / file.parents[1].name / file.parent.name
    target /= f"{file.stem}-{number}.jpg"
    if target.exists():
        return target
    image, quality = Image.open(file).convert("RGB"), 90
    if change == "blur":
        image = image.filter(ImageFilter.GaussianBlur(image.width / 150))
    elif change == "dim":
        image = ImageEnhance.Brightness(image).enhance(0.6)
    elif change == "jpeg":
        quality = 15
    elif change == "copies" and number == 1:
        quality = 60
    elif change == "copies":
        image = image.resize([round(0.85 * side) for side in image.size], Image.Resampling.LANCZOS)
    else:
        random = np.random.default_rng([zlib.crc32(file.name.encode()), number])
        left, top = random.uniform(0.01, 0.05, 2) * image.size
        box = (left, top, left + 0.94 * image.width, top + 0.94 * image.height)
        image = image.rotate(random.uniform(-1, 1), Image.Resampling.BICUBIC)
        image = image.resize(image.size, Image.Resampling.LANCZOS, box)
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.9, 1.1))
    target.parent.mkdir(parents=True, exist_ok=True)
    image.save(target, quality=quality)
    return target
