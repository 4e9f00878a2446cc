"""The step "explain": sort the flags into groups, and give each a cause."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ood_lib.detectors.shared.geometry import nearest, unit_length
from ood_lib.screening.changes import describe_changes, show_processing
from ood_lib.screening.classifier import SURE
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.kinds import find_kinds

CAUSES = ("kind", "look", "unclear")


class Finding(NamedTuple):
    """A group of flagged images."""

    cause: str  # one of CAUSES
    rows: np.ndarray  # among the tested images
    changes: list[str]  # how they were taken, against the known images


def explain(
    known: KnownImages, new: Sample, sureness: np.ndarray, flagged: np.ndarray, shifts: np.ndarray
) -> list[Finding]:
    """``shifts`` numbers the images that are flagged for their shift alone, and is -1 elsewhere."""
    others = np.flatnonzero(flagged & (shifts < 0))
    findings = []
    for rows in find_kinds(new.take(others), known):
        changes = _changes(new.take(others[rows]), known)
        fits_no_class = len(known.classes) > 1 and np.median(sureness[others[rows]]) < SURE
        # Heavy compression can wipe out the classes, and so pass for a new kind.
        if fits_no_class and not show_processing(changes):
            findings.append(Finding("kind", others[rows], []))
        else:
            findings.append(Finding("unclear", others[rows], changes))
    for shift in np.unique(shifts[shifts >= 0]):
        rows = np.flatnonzero(shifts == shift)
        findings.append(Finding("look", rows, _changes(new.take(rows), known)))
    return sorted(findings, key=lambda finding: -len(finding.rows))


def _changes(new: Sample, known: KnownImages) -> list[str]:
    some = new.one_of_each_group(24)
    return describe_changes(some.images, known.images.take(nearest_known(some, known, 1)[:, 0]))


def nearest_known(new: Sample, known: KnownImages, count: int) -> np.ndarray:
    """(images, count) rows of the known images. An image is not its own neighbour."""
    rows = nearest(unit_length(new.tokens), unit_length(known.tokens), count + 1)[1]
    is_itself = known.fingerprints[rows] == new.fingerprints[:, None]
    return np.take_along_axis(rows, np.argsort(is_itself, axis=1, kind="stable"), 1)[:, :count]
