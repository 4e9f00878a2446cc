"""What a source's columns mean, and which of its rows are known images.

Every source is first seen as named columns, so these rules hold for all containers alike.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ood_lib.images.arrays import label_list
from ood_lib.images.files import has_image_suffix
from ood_lib.images.table import TEXT_COLUMNS, take
from ood_lib.support.errors import InputError

# As ``plain`` spells them. An earlier one wins.
HEADINGS = {
    "images": "image images img imgs pixelvalues bytes path paths filepath imagepath imgpath file "
    "files filename filenames imagefile imagename imageindex x data arr0",
    "labels": "label labels target targets class classname labelname finelabel category diagnosis "
    "dx finding findinglabels classid categoryid labelid classes lbl lbls y arr1",
    "splits": "split splits subset set partition",
    "groups": "group groups groupid",
}
SPLITS = dict.fromkeys(("train", "training"), "train")
SPLITS |= dict.fromkeys(("test", "testing", "holdout"), "test")
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val")
SPLIT_WORD = "|".join(sorted(SPLITS, key=len, reverse=True))
FILLER = "(?:seg|data|images?|imgs?|set|split|labels|list|public|private|ood)*"
SPLIT_HEADING = rf"(is|in)?({SPLIT_WORD})(idx|ids|index|indices|mask|image)?"
UNLABELLED = (
    r"(na|nan|null|nolabel|notlabel+ed|notsure|ood|tbd|todo|un(knowns?|label+ed|sure|clear|certain|"
    r"sorted|classified|identified|defined|assigned|categori[sz]ed))(images?|data|class)?"
)
NO_FEATURE = r"(?i:(^|[\W_])(id|idx|index|row|k?fold|label|class|target|ood)$|^unnamed|^level_0$)"
MASK_WORD = (
    r"(?i)(?<![a-z])(mask|seg|segmentation[a-z]*|gt|ground.?truth|label(?:id)?|lbl|anno?|annotation"
    r"|trimap)s?(?![a-z])"
)
FEWEST_FEATURES = 16  # columns of fractions beside paths, which are then hardly mere notes


@dataclass
class Rows:
    """A source before any image is opened. The first five fields have an entry for each image."""

    images: Any  # an array, or a list of arrays, pictures, paths or ImageFiles
    names: Any = None
    labels: Any = None
    splits: Any = None
    groups: Any = None
    features: tuple[str, ...] = ()  # the headings of a feature table
    class_names: dict[Any, str] = field(default_factory=dict)
    labels_from: str = "the source"
    unused: dict[str, Any] = field(default_factory=dict)  # columns without a role
    left_out: list[str] = field(default_factory=list)  # such as "150 masks"
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    partly_read: list[str] = field(default_factory=list)

    def column(self, role: str) -> list[Any]:
        """The labels, splits or groups as plain numbers or texts, with "" for none."""
        values, count = getattr(self, role), len(self.images)
        values = [None] * count if values is None else label_list(values, count, role)
        return ["" if value is None else value for value in values]

    def keep(self, rows: list[int]) -> None:
        self.names = take(self.names or list(map(str, range(len(self.images)))), rows)
        for role in TEXT_COLUMNS:
            if getattr(self, role) is not None:
                setattr(self, role, take(self.column(role), rows))
        self.images = take(self.images, rows)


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
    pattern = rf"{FILLER}({SPLIT_WORD}){FILLER}\d*"
    return SPLITS[match[1]] if (match := re.fullmatch(pattern, plain(name))) else None


def find_roles(headings: Iterable[Any]) -> dict[str, Any]:
    """The heading that holds each role, as far as the headings alone tell."""
    spelt = {plain(heading): heading for heading in reversed(list(headings))}
    found = {role: [h for h in usual.split() if h in spelt] for role, usual in HEADINGS.items()}
    return {role: spelt[each[0]] for role, each in found.items() if each}


def _first(column: Any) -> Any:
    with suppress(TypeError, IndexError):  # an array file may hold a single number
        return next((cell for cell in column if cell is not None), None)


def _is_numbers(column: Any) -> bool:
    return isinstance(_first(column), int | float | np.number | np.bool_)


def _numbers(column: Any) -> np.ndarray:
    return pd.to_numeric(pd.Series(column), "coerce").to_numpy(float, na_value=np.nan)


def _is_fractions(column: Any) -> bool:
    return _is_numbers(column) and bool((_numbers(column) % 1 > 0).any())


def _distinct(column: Any) -> set[Any]:
    """The values of a column that could name classes or splits."""
    if not np.isscalar(_first(column)) or _is_fractions(column):
        return set()
    return {cell for cell in column if np.isscalar(cell) and cell == cell and cell != ""}


def _image_heading(columns: Mapping[str, Any], named: str | None, name: str) -> str | None:
    """The column of arrays or files. Paths beside vectors only name them."""
    firsts = {heading: _first(column) for heading, column in columns.items()}
    arrays = [h for h, x in firsts.items() if isinstance(x, list | Image.Image) or np.ndim(x)]
    vectors = [h for h in arrays if re.fullmatch("(feat(ure)?|emb(edding)?|vec(tor)?)s?", plain(h))]
    if vectors and named not in arrays:
        return vectors[0]
    if named is not None and not _is_numbers(columns[named]):
        return named
    found = [h for h, first in firsts.items() if h in arrays or has_image_suffix(first)]
    if len(found := [heading for heading in found if not re.search(MASK_WORD, heading)]) > 1:
        raise InputError(f"The images of {name} may be {' or '.join(found[:5])}. Name one image.")
    return found[0] if found else None


def rows_of_columns(columns: Mapping[Any, Any], name: str, features: tuple[str, ...] = ()) -> Rows:
    """Give each column its role. ``features`` are the known images' headings, if they have any."""
    columns = {str(key): column for key, column in columns.items() if _first(column) is not None}
    roles = find_roles(columns)
    image = _image_heading(columns, roles.pop("images", None), name)
    if image is None:  # each column of numbers is a feature, unless it clearly has a role
        roles = {role: key for role, key in roles.items() if not _is_fractions(columns[key])}
        if plain(roles.get("labels")) == "y" and "x" in map(plain, columns):
            del roles["labels"]  # a coordinate
    for heading in sorted(columns.keys() - {image, *roles.values()}):
        splits = [split_named(value) for value in islice(_distinct(columns[heading]), 9)]
        if (splits and all(splits)) or ("train" in splits and len(splits) < 5):
            roles.setdefault("splits", heading)
    found = {role: columns.pop(heading) for role, heading in roles.items() if heading != image}
    found |= {"labels_from": f"the column {roles.get('labels')}", "unused": columns}
    if image is None:
        features = _feature_headings(columns, name, features)
        vectors = np.array([_numbers(columns.pop(heading)) for heading in features]).T
        return Rows(vectors, features=features, **found)
    images = columns.pop(image)
    fractions = [heading for heading, column in columns.items() if _is_fractions(column)]
    if has_image_suffix(_first(images)) and len(fractions) >= FEWEST_FEATURES:
        raise InputError(
            f"{name} holds both files, in {image}, and what may be features, in {some(fractions)}. "
            "Keep the columns of one of them."
        )
    return Rows(images, **found)


def _feature_headings(
    columns: dict[str, Any], name: str, known: tuple[str, ...]
) -> tuple[str, ...]:
    def is_index(heading: str, column: Any) -> bool:
        counts_rows = len(column) > 20 and (np.diff(np.sort(_numbers(column))) == 1).all()
        is_named_so = re.search(f"{NO_FEATURE}|[a-z]I[Dd]$", heading)  # as in PatientID
        return counts_rows or bool(is_named_so and not _is_fractions(column))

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


def check_unused(rows: Rows, name: str) -> None:
    """Stop if a column that has no role may hold the splits or the labels."""
    most_classes = max(len(rows.images) / 2, 2)
    for heading, column in rows.unused.items():
        if rows.splits is None and re.fullmatch(SPLIT_HEADING, plain(heading)):
            raise InputError(
                f"{heading} in {name} may divide it into splits. If so, give a column named split, "
                "with train or test for each image; if not, remove it."
            )
        if rows.labels is None and 1 < len(_distinct(column)) <= most_classes:
            raise InputError(
                f"{name} has no column named label, but {some(rows.unused, 10)}. Rename the one "
                "that holds the labels, or remove them if the images have no labels."
            )
    if rows.labels is None and len(rows.features) > 2:
        whole = np.flatnonzero((rows.images % 1 == 0).all(axis=0) & (np.ptp(rows.images, 0) > 0))
        if len(whole) == 1 and len(set(rows.images[:, whole[0]])) <= most_classes:
            raise InputError(
                f"The column {rows.features[whole[0]]} of {name} is the only one of whole numbers. "
                "If it holds labels, name it label; if it is a feature, pass the table as an array."
            )


def training_split(rows: Rows, name: str) -> str:
    """Spell the splits as train, val, test or "", and tell which of them counts as known."""
    cells = rows.column("splits")
    spelt = {cell: "" if cell == "" else split_named(cell) for cell in dict.fromkeys(cells)}
    if unclear := [cell for cell, split in spelt.items() if split is None]:
        raise InputError(f"{name} has the split {unclear[0]!r}. Write train, val or test.")
    rows.splits = [spelt[cell] for cell in cells]
    sizes = Counter(rows.splits)
    return max(sizes, key=lambda each: (each == "train", each != "test", sizes[each]), default="")


def unlabelled(labels: Iterable[Any], class_names: Mapping[Any, str] | None = None) -> set[Any]:
    """Those of the labels that say "unknown" or nothing. Beside 1 alone, -1 is a class."""
    texts = {label: str((class_names or {}).get(label, label)).strip() for label in set(labels)}
    marks = r"\?*|-" if set(texts.values()) == {"-1", "1"} else r"\?*|-|-1|-100"
    said = {label for label, text in texts.items() if re.fullmatch(UNLABELLED, plain(text))}
    return said | {label for label, text in texts.items() if re.fullmatch(marks, text)}


def known_rows(rows: Rows, name: str) -> Rows:
    """The training split, without the unlabelled images: both others may hold unknown kinds."""

    def keep_only(is_kept: list[bool], why: str) -> None:
        if not all(is_kept):
            rows.keep(np.flatnonzero(is_kept).tolist())
            rows.left_out.append(f"{counted(is_kept.count(False), 'image')} {why}")
            rows.warnings.append(
                f"{name} has {rows.left_out[-1]}. They may be of unknown kinds, and so do not "
                "count as known. To use them, give them a class, in the training split."
            )

    check_unused(rows, name)
    split = training_split(rows, name)
    why = f"in other splits than {split}" if split else "in a test or validation split"
    keep_only([each == split for each in rows.splits], why)
    labels = rows.column("labels")
    blank = unlabelled(labels, rows.class_names)
    rows.labels = None if blank.issuperset(labels) else labels
    spellings = some(sorted({rows.class_names.get(each, str(each) or "blank") for each in blank}))
    keep_only([each not in blank for each in rows.labels or ()], f"without a label ({spellings})")
    return rows
