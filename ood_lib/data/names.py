"""Data names: ``source[:classes][+corruption@severity]``."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from ood_lib.data.corruptions import CORRUPTIONS, find_corruption, find_severity
from ood_lib.support.errors import InputError
from ood_lib.support.storage import user_path


@dataclass(frozen=True)
class DataName:
    text: str
    source: str
    classes: tuple[str, ...] | None = None
    corruption: str | None = None
    severity: int = 0


def _exists(name: str) -> bool:
    return os.path.exists(user_path(name))


def parse_name(text: str) -> DataName:
    if not isinstance(text, str):
        raise InputError(f"A data name is text, such as 'cifar10:0-4', not {text!r}.")
    rest, corruption, severity = text, None, 0
    # A path or a class may hold a plus of its own.
    if not _exists(text) and (match := re.fullmatch(r"(.+)\+([\w -]+)(?:@([^:/\\]*))?", text)):
        if match[3] is not None:
            rest = match[1]
            corruption, severity = find_corruption(match[2]), find_severity(match[3])
        elif match[2].replace("-", "_") in CORRUPTIONS:
            raise InputError(f"{text} lacks a severity from 1 to 5. Write, say, {text}@5.")
    source, colon, classes = rest.rpartition(":")
    items: tuple[str, ...] | None = tuple(item.strip() for item in classes.split(","))
    if _exists(rest) or not colon or re.search(r"[\\/]", classes):  # a path's own colon
        source, items = rest, None
    if not _exists(source) and re.search(r"\+[\w-]+@\d$", source):
        raise InputError(f"{text} is out of order. Write source:classes+corruption@severity.")
    return DataName(text, source, items, corruption, severity)
