"""The image files that a folder, a zip archive, a CSV list or a list of paths stands for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.errors import InputError
from ood_lib.images import csv_lists
from ood_lib.images.decode import read_values, survey
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.folders import find_splits, list_archive, list_folder
from ood_lib.images.scale import Scale, find_scale, sample
from ood_lib.storage import PathLike, user_path

OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
ROW_FIELDS = ("names", "files", "labels", "groups", "splits", "class_paths")


@dataclass(frozen=True)
class Listing:
    """Each list has one entry for each image."""

    names: list[str]
    files: list[ImageFile]
    labels: list[Any] | None = None
    groups: list[Any] | None = None
    splits: list[str] | None = None
    class_paths: list[str] | None = None  # whose subfolders are the classes
    problems: dict[str, str] = field(default_factory=dict)  # subfolders that cannot be listed

    @classmethod
    def of(cls, paths: Sequence[PathLike]) -> Listing:
        return cls([os.fspath(path) for path in paths], list(map(ImageFile.at, paths)))

    def take(self, rows: Sequence[int]) -> Listing:
        columns = {name: getattr(self, name) for name in ROW_FIELDS}
        taken: dict[str, Any] = {
            name: [column[row] for row in rows] for name, column in columns.items() if column
        }
        return replace(self, **taken)

    def parts(self) -> list[Listing]:
        """One listing, or a training and a test one. Validation serves if there is no test."""
        return [self.take(rows) for rows in self._rows_of_parts()] or [self]

    def in_use(self) -> Listing:
        """Without the rows that belong to no part, such as masks."""
        rows = [row for part in self._rows_of_parts() for row in part]
        return self.take(rows) if rows else self

    def _rows_of_parts(self) -> list[list[int]]:
        train, test, val = (
            [row for row, split in enumerate(self.splits or ()) if split == wanted]
            for wanted in ("train", "test", "val")
        )
        return [rows for rows in (train, test or val) if rows]


def is_listable(path: Path) -> bool:
    suffixes = (*csv_lists.SUFFIXES, *csv_lists.WORKBOOKS, *OTHER_ARCHIVES, ".zip")
    return path.is_dir() or path.suffix.lower() in suffixes


def list_files(source: PathLike, skip: Sequence[Path] = (), labelled: bool = True) -> Listing:
    """Any other file stands for itself. Without ``labelled``, labels and splits are not read."""
    path = user_path(source)
    suffix = path.suffix.lower()
    problems: dict[str, str] = {}
    if not os.fspath(source) or not (file := ImageFile.at(path)).path.exists():
        raise InputError(f"There is no folder or file {os.fspath(source)!r}. Check the path.")
    if path.is_dir():
        names, problems = list_folder(path, skip)
        files = [ImageFile(path / name) for name in names]
    elif not is_listable(path):
        return Listing([path.name], [file])
    elif suffix == ".zip":
        names = list_archive(path)
        files = [ImageFile(path, name) for name in names]
    elif suffix in OTHER_ARCHIVES:
        raise InputError(f"{path} is an archive, but no zip. Unpack it, and give the folder.")
    else:
        return _from_table(csv_lists.read_table(path), labelled)
    splits, class_paths = (labelled and find_splits(names)) or (None, names)
    return Listing(names, files, splits=splits, class_paths=class_paths, problems=problems)


def _from_table(table: csv_lists.Table, labelled: bool) -> Listing:
    names, groups = table.columns["path"], table.columns.get("group")
    if not names:
        raise InputError(f"{table.path} lists no images. Add a row for each.")
    if groups is not None:  # an image without a group is alone in its own
        groups = [group or name for group, name in zip(groups, names, strict=True)]
    if not labelled:
        return Listing(names, table.files(), table.columns.get("label"), groups)
    return Listing(names, table.files(), table.labels(), groups, table.splits())


def read_headers(
    listing: Listing, name: str, known: Scale | None
) -> tuple[Listing, Scale, list[str]]:
    """A row for each page, with the scale to read it by; and what the user should be told."""
    contents = [survey(file) for file in listing.files]
    rows, names, files, deep, stacks = [], [], [], [], []
    for row, (file, (pages, is_deep, _)) in enumerate(zip(listing.files, contents, strict=True)):
        if file.page is None and len(pages) > 1:
            stacks.append(listing.names[row])
            found = [replace(file, page=page) for page in pages]
            names += [listing.names[row] + each.page_suffix for each in found]
        else:  # the only page may follow its thumbnail
            found = [replace(file, page=pages[0]) if file.page is None and pages[0] else file]
            names.append(listing.names[row])
        rows += [row] * len(found)
        files += found
        deep += [is_deep] * len(found)

    scale, cautions = find_scale(_values(files, deep), name, known)
    first = next(_readable(files), None)
    scale = replace(scale, is_grey=None if first is None else first.shape[2] == 1)
    files = [replace(f, scale=scale) if d else f for f, d in zip(files, deep, strict=True)]
    if stacks:
        cautions.append(
            f"{len(stacks):,} file(s) of {name} hold several pages or frames, such as {stacks[0]}. "
            f"Each page is an image of its own, named like {stacks[0]}#2."
        )
    if partial := [n for n, each in zip(listing.names, contents, strict=True) if each.is_partial]:
        cautions.append(
            f"{len(partial):,} file(s) of {name} hold more frames than are read, such as "
            f"{partial[0]}: an animation, a burst, or a stack that is cut short. Save the frames "
            "as files, or as a TIFF with a page for each."
        )
    return replace(listing.take(rows), names=names, files=files), scale, cautions


def _readable(files: Iterable[ImageFile]) -> Iterator[np.ndarray]:
    for file in files:
        with suppress(UnreadableImageError):
            yield read_values(file, side=8)


def _values(files: list[ImageFile], deep: list[bool]) -> Iterator[np.ndarray]:
    """Of 8-bit files it only matters that there are some, and not merely a README."""
    yield from _readable(sample(list(compress(files, deep))))
    yield from islice(_readable(compress(files, (not is_deep for is_deep in deep))), 1)
