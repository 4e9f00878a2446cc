"""Read a user's own images: an .npz file, a folder, or a CSV of paths and labels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.data.caching import bundle_on_disk, stamp
from ood_lib.data.files import ImageFiles
from ood_lib.data.formats import Part, read_npz
from ood_lib.errors import InputError
from ood_lib.images.decode import UnreadableImageError, conform, read_image, resized
from ood_lib.images.folders import class_labels, list_files
from ood_lib.progress import progress_bar
from ood_lib.storage import Arrays

LARGEST_FOLDER_SIDE = 64  # networks trained from scratch hold all images in memory
NPZ_KEYS = (("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}_x", "{}_y"))
UNSPLIT_NPZ_KEYS = (("images", "labels"), ("x", "y"), ("data", "target"), ("arr_0", "arr_1"))
CHEST_FINDINGS = (
    "atelectasis cardiomegaly effusion infiltration mass nodule pneumonia pneumothorax "
    "consolidation edema emphysema fibrosis pleural hernia"
)


@dataclass(frozen=True)
class FileList:
    """One split of a folder or a CSV."""

    place: Path
    names: list[str]  # relative to ``folder``
    folder: Path
    labels: list[str] | None = None  # None: the subfolders of the readable files tell
    problems: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.names]


def npz_parts(path: Path) -> tuple[list[Part], dict[Any, str]]:
    """One part, or a training and a test part; and the class names."""
    arrays = read_npz(path)
    names = dict(enumerate(arrays["class_names"].astype(str))) if "class_names" in arrays else {}
    layouts = [[(x.format(s), y.format(s)) for s in ("train", "test")] for x, y in NPZ_KEYS]
    for layout in (*layouts, *([keys] for keys in UNSPLIT_NPZ_KEYS)):
        parts = [
            (arrays[images], arrays.get(labels, np.zeros(arrays[images].shape[:1], np.int64)))
            for images, labels in layout
            if images in arrays
        ]
        if parts and all(_is_multi_label(labels) for _, labels in parts):
            columns = parts[0][1].shape[1]
            if not names and path.name.lower().startswith("chestmnist"):
                names = dict(enumerate(CHEST_FINDINGS.split()))
            names |= {columns: "none", columns + 1: "several"}
            return [(images, _one_label_each(labels)) for images, labels in parts], names
        if parts:
            return parts, names
    raise InputError(
        f"{path} holds the arrays {sorted(arrays)}. Name them images and labels, or "
        "train_images, train_labels, test_images and test_labels."
    )


def _is_multi_label(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1 and bool(np.isin(labels, (0, 1)).all())


def _one_label_each(findings: np.ndarray) -> np.ndarray:
    """An image's only finding. Those with none and those with several form a class each."""
    counts, columns = findings.sum(axis=1), findings.shape[1]
    return np.select([counts == 0, counts > 1], [columns, columns + 1], findings.argmax(axis=1))


def folder_lists(root: Path) -> list[FileList]:
    splits = [root / "train", root / "test"]
    folders = splits if all(split.is_dir() for split in splits) else [root]
    listings = [list_files(folder) for folder in folders]
    return [FileList(each.root, each.names, each.root, None, each.problems) for each in listings]


def read_lists(lists: list[FileList]) -> tuple[list[Part], list[ImageFiles], list[str]]:
    """Small copies of the readable files, those files themselves, and warnings about the rest."""
    header, arrays = bundle_on_disk(
        ("small copies", *((stamp(each.paths), each.names) for each in lists)),
        lambda: _small_copies(lists),
    )
    parts, originals, cautions = [], [], []
    for index, (each, skipped) in enumerate(zip(lists, header["skipped"], strict=True)):
        images = arrays[str(index)]
        rows = [row for row, name in enumerate(each.names) if name not in skipped]
        names = [each.names[row] for row in rows]
        labels = class_labels(names) if each.labels is None else [each.labels[r] for r in rows]
        parts.append((images, np.array(labels)))
        originals.append(ImageFiles.of([each.folder / name for name in names], images.shape[1:]))
        if problems := each.problems | skipped:
            name, reason = next(iter(problems.items()))
            cautions.append(
                f"Skipped {len(problems)} file(s) in {each.place}, such as {name}: {reason}."
            )
    return parts, originals, cautions


def _small_copies(lists: list[FileList]) -> tuple[dict[str, Any], Arrays]:
    contents, skipped = zip(*(_read_small(each) for each in lists), strict=True)
    sizes = Counter(image.shape[:2] for images in contents for image in images)
    height, width = sizes.most_common(1)[0][0]
    arrays = [conform(images, (height, width, 3)) for images in contents]
    if all((images == images[..., :1]).all() for images in arrays):
        arrays = [images[..., :1] for images in arrays]
    return {"skipped": list(skipped)}, {str(index): array for index, array in enumerate(arrays)}


def _read_small(files: FileList) -> tuple[list[np.ndarray], dict[str, str]]:
    images, skipped = [], {}
    with progress_bar("Reading images", len(files.names), "image") as bar:
        for name, path in zip(files.names, files.paths, strict=True):
            bar.update()
            try:
                image = read_image(path, LARGEST_FOLDER_SIDE)
            except UnreadableImageError as error:
                skipped[name] = str(error)
                continue
            shrink = min(1.0, LARGEST_FOLDER_SIDE / max(image.size))
            width, height = (max(1, round(side * shrink)) for side in image.size)
            images.append(resized(image, height, width))
    if not images:
        if files.labels is None:
            raise InputError(f"The folder {files.place} holds no readable image. Check the path.")
        raise InputError(
            f"{files.place} lists no readable image ({files.paths[0]}: {skipped[files.names[0]]}). "
            "Write the paths relative to its folder."
        )
    return images, skipped
