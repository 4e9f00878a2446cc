"""Images that a person has looked at and named, as review.csv lists them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ood_lib.errors import InputError
from ood_lib.images import csv_lists
from ood_lib.images.containers import is_path
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.storage import PathLike, user_path, write_atomically
from ood_lib.tables import looks_like_formula, to_csv

JUNK = "junk"


def label_of(known_class: Any) -> str:
    """A blank label is no mark, so images without a class go by the name "known"."""
    return str(known_class) or "known"


def read_review(path: PathLike, to_rewrite: bool = False) -> dict[str, str]:
    """Each image's address and label. A later row overrules an earlier one."""
    table = csv_lists.read_table(user_path(path))
    if "label" not in table.columns:
        raise InputError(f"{path} has no column named label. Start it with the line path,label.")
    if to_rewrite and (table.others or len(table.columns) > 2):
        raise InputError(
            f"{path} has more columns than path and label, which a review would drop. Review into "
            "another file, and give both as confirmed."
        )
    rows = zip(table.files(), table.columns["label"], strict=True)
    return {file.address: _unquoted(label) for file, label in rows if label}


def write_review(path: PathLike, labels: Mapping[str, str]) -> None:
    write_atomically(path, to_csv(["path", "label"], labels.items()))


def _unquoted(label: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from reading a formula."""
    return label[1:] if label.startswith("'") and looks_like_formula(label[1:]) else label


def read_confirmed(confirmed: Any, known: ImageTable, batches: Any = ()) -> ImageTable | None:
    """From one review file or several, or from images in memory with their labels."""
    files = [confirmed] if is_path(confirmed) else confirmed
    if files is None:
        return None
    if not (isinstance(files, list | tuple) and all(map(is_path, files))):
        images = read_table(confirmed, "confirmed", known=known)
        if (images.labels == "").all():
            raise InputError("confirmed has no labels. Give review.csv, or (images, labels).")
        return images
    labels = {address: label for file in files for address, label in read_review(file).items()}
    kept = {address: label for address, label in labels.items() if label.casefold() != JUNK}
    return (
        read_table(list(kept), "confirmed", labels=list(kept.values()), known=known)
        if kept
        else None
    )
