"""What a source's columns mean, and which of its rows are known images.

Every source is first seen as named columns, so these rules hold for all containers alike.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ood_lib.errors import InputError
from ood_lib.images.arrays import label_list
from ood_lib.images.files import has_image_suffix
from ood_lib.images.table import take

# As ``plain`` spells them. An earlier one wins.
HEADINGS = {
    "images": "image images img imgs pixelvalues bytes path paths filepath imagepath imgpath file "
    "files filename filenames imagefile imagename imageindex x data",
    "labels": "label labels target targets class classname labelname finelabel category diagnosis "
    "finding findinglabels classid classes lbl lbls y arr1",
    "splits": "split splits subset set partition",
    "groups": "group groups groupid",
}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val")
NO_SPLIT = "unassigned"
SPLIT_WORD = "|".join(sorted(SPLITS, key=len, reverse=True))
UNLABELLED = re.compile(
    r"na|nan|null|nolabel|ood|tbd|todo|unknowns?|"
    r"un(label+ed|sure|sorted|classified|identified|defined|assigned|categori[sz]ed)"
)
INDEX_HEADING = re.compile(r"(?i:(^|[\W_])(id|idx|index|row)$|^unnamed|^level_0$)|[a-z]I[Dd]$")
FEWEST_FEATURES = 16  # columns of fractions beside paths, which are then hardly mere notes


@dataclass(frozen=True)
class Rows:
    """A source before any image is opened. The first five fields have an entry for each image."""

    images: Any  # an array, or a list of arrays, pictures, paths or ImageFiles
    names: list[str] | None = None
    labels: Any = None
    splits: Any = None
    groups: Any = None
    features: tuple[str, ...] = ()  # the headings of a feature table
    class_names: dict[Any, str] = field(default_factory=dict)
    labels_from: str = "the source"
    unused: dict[str, Any] = field(default_factory=dict)  # columns without a role
    left_out: tuple[str, ...] = ()  # such as "150 masks"
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def take(self, rows: list[int]) -> Rows:
        columns = {name: getattr(self, name) for name in ("images", "labels", "splits", "groups")}
        columns["names"] = self.names or [str(row) for row in range(len(self.images))]
        return replace(self, **{name: take(column, rows) for name, column in columns.items()})


def plain(text: Any) -> str:
    """In lower case, and without spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(text)).casefold())


def some(items: Iterable[Any], most: int = 5) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (", ..." if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def split_named(name: Any) -> str | None:
    """seg_train, Test Set and train2017 are splits; test_tube and bullet_train are classes."""
    pattern = (
        rf"(?:seg|data|images?)?({SPLIT_WORD})(?:data|set|split|images?|imgs?|labels|list)*\d*"
    )
    return SPLITS[match[1]] if (match := re.fullmatch(pattern, plain(name))) else None


def find_roles(headings: Iterable[Any]) -> dict[str, Any]:
    """The heading that holds each role, as far as the headings alone tell."""
    spelt = {plain(heading): heading for heading in reversed(list(headings))}
    return {
        role: spelt[found[0]]
        for role, usual in HEADINGS.items()
        if (found := [heading for heading in usual.split() if heading in spelt])
    }


def _first(column: Any) -> Any:
    with suppress(TypeError, IndexError):
        return next((cell for cell in column if cell is not None), None)
    return None


def _is_numbers(column: Any) -> bool:
    return isinstance(_first(column), int | float | np.number | np.bool_)


def _numbers(column: Any) -> np.ndarray:
    return pd.to_numeric(pd.Series(column), "coerce").to_numpy(float, na_value=np.nan)


def _is_fractions(column: Any) -> bool:
    return _is_numbers(column) and bool((_numbers(column) % 1 > 0).any())


def _kinds(column: Any) -> set[Any]:
    """The distinct values of a column that could name classes or splits."""
    if not np.isscalar(_first(column)) or _is_fractions(column):
        return set()
    return {cell for cell in column if np.isscalar(cell) and cell == cell and cell != ""}


def _image_heading(columns: Mapping[str, Any], named: str | None) -> str | None:
    for heading, column in columns.items():  # paths beside vectors only name them
        is_vectors = re.fullmatch("feat(ure)?s?|emb(edding)?s?", plain(heading))
        if is_vectors and np.ndim(_first(column)) and not np.ndim(_first(columns.get(named or ""))):
            return heading
    if named is not None and not _is_numbers(columns[named]):
        return named
    for heading, column in columns.items():
        first = _first(column)
        is_image = isinstance(first, list | Image.Image) or getattr(first, "ndim", 0) > 0
        if is_image or has_image_suffix(first):
            return heading
    return None


def rows_of_columns(columns: Mapping[Any, Any], name: str, features: tuple[str, ...] = ()) -> Rows:
    """Give each column its role. ``features`` are the known images' headings, if they have any."""
    columns = {str(key): column for key, column in columns.items() if _first(column) is not None}
    roles = find_roles(columns)
    image = _image_heading(columns, roles.pop("images", None))
    if image is None and plain(roles.get("labels")) == "y" and "x" in map(plain, columns):
        del roles["labels"]  # a coordinate
    if image is None:
        roles = {role: key for role, key in roles.items() if not _is_fractions(columns[key])}
    for heading in columns.keys() - {image, *roles.values()}:
        if (kinds := _kinds(columns[heading])) and all(map(split_named, kinds)):
            roles.setdefault("splits", heading)
    found = {role: columns.pop(heading) for role, heading in roles.items() if heading != image}
    origin = f"the column {roles.get('labels')}"
    if image is None:
        used = _feature_headings(columns, name, features)
        vectors = np.array([_numbers(columns.pop(heading)) for heading in used]).T
        return Rows(vectors, **found, features=used, labels_from=origin, unused=columns)
    images = columns.pop(image)
    if has_image_suffix(_first(images)) and (
        sum(map(_is_fractions, columns.values())) >= FEWEST_FEATURES
    ):
        raise InputError(
            f"{name} holds both files, in {image}, and what may be features, in {some(columns)}. "
            "Keep the columns of one of them."
        )
    return Rows(images, **found, labels_from=origin, unused=columns)


def _feature_headings(
    columns: dict[str, Any], name: str, known: tuple[str, ...]
) -> tuple[str, ...]:
    def is_index(heading: str, column: Any) -> bool:
        counts_rows = len(column) > 20 and (np.diff(np.sort(_numbers(column))) == 1).all()
        return counts_rows or (bool(INDEX_HEADING.search(heading)) and not _is_fractions(column))

    numbers = [heading for heading, column in columns.items() if _is_numbers(column)]
    if missing := [heading for heading in known if heading not in numbers]:
        raise InputError(
            f"{name} lacks the columns {some(missing)}, which are features of the known images. It "
            f"has {some(numbers)}. Name the columns alike, or pass both as arrays."
        )
    used = known or tuple(heading for heading in numbers if not is_index(heading, columns[heading]))
    if not used:
        raise InputError(
            f"{name} has no column named image or path, and no features, but only "
            f"{some(columns) or 'labels'}. Rename the one that holds the images, or pass its value."
        )
    return used


def with_meaning(rows: Rows, name: str) -> Rows:
    """Check the labels and splits, and stop if a column that is not used may be one of them."""
    count = len(rows.images)
    for heading, column in rows.unused.items():
        if rows.splits is None and re.fullmatch(
            rf"(is|in)?({SPLIT_WORD})(idx|ids|index|indices|mask|image)?", plain(heading)
        ):
            raise InputError(
                f"{heading} in {name} may divide it into splits. If so, give a column named split, "
                "with train or test for each image; if not, remove it."
            )
        if rows.labels is None and 1 < len(_kinds(column)) <= max(count / 2, 2):
            raise InputError(
                f"{name} has no column named label, but {some(rows.unused, 10)}. Rename the one "
                "that holds the labels, or remove them if the images have no labels."
            )
    if rows.labels is None and len(rows.features) > 2:
        whole = np.flatnonzero((rows.images % 1 == 0).all(axis=0) & (np.ptp(rows.images, 0) > 0))
        if len(whole) == 1 and len(set(rows.images[:, whole[0]])) <= count / 2:
            raise InputError(
                f"The column {rows.features[whole[0]]} of {name} is the only one of whole numbers. "
                "If it holds labels, name it label; if it is a feature, pass the table as an array."
            )
    labels = None if rows.labels is None else label_list(rows.labels, count)
    if rows.splits is None:
        return replace(rows, labels=labels)
    cells = label_list(rows.splits, count, "splits")
    splits = {cell: split_named(cell) for cell in dict.fromkeys(cells)}
    splits |= dict.fromkeys((NO_SPLIT, "", None), NO_SPLIT)
    if unclear := [cell for cell, split in splits.items() if split is None]:
        raise InputError(f"{name} has the split {unclear[0]!r}. Write train, val or test.")
    return replace(rows, labels=labels, splits=[splits[cell] for cell in cells])


def unlabelled(labels: Iterable[Any], class_names: Mapping[Any, str] | None = None) -> set[Any]:
    """Those of the labels that say "unknown" or nothing. Beside 1 alone, -1 is a class."""
    texts = {label: str((class_names or {}).get(label, label)).strip() for label in set(labels)}
    markers = () if set(texts.values()) == {"-1", "1"} else ("-1", "-100")
    return {
        label
        for label, text in texts.items()
        if label is None
        or text in (*markers, "", "-", "?", "??", "???")
        or (plain(text) and UNLABELLED.fullmatch(plain(text)))
    }


def known_rows(rows: Rows, name: str) -> Rows:
    """The training split, without the unlabelled images: both others may hold unknown kinds."""
    rows = with_meaning(rows, name)
    if rows.splits is not None:
        split = next(each for each in ("train", "val", "test", NO_SPLIT) if each in rows.splits)
        is_kept = [each == split for each in rows.splits]
        rows = _only(rows, is_kept, name, f"in other splits than {split}")
    if rows.labels is None:
        return rows
    blank = unlabelled(rows.labels, rows.class_names)
    is_kept = [label not in blank for label in rows.labels]
    if not any(is_kept):
        return replace(rows, labels=None)
    spellings = some(sorted({rows.class_names.get(each, str(each or "blank")) for each in blank}))
    return _only(rows, is_kept, name, f"without a label ({spellings})")


def _only(rows: Rows, is_kept: list[bool], name: str, why: str) -> Rows:
    if all(is_kept):
        return rows
    others = f"{counted(is_kept.count(False), 'image')} {why}"
    warning = (
        f"{name} has {others}. They may be of unknown kinds, and so do not count as known. To use "
        "them, give them a class, in the training split."
    )
    kept = rows.take(np.flatnonzero(is_kept).tolist())
    return replace(kept, left_out=(*rows.left_out, others), warnings=(*rows.warnings, warning))
