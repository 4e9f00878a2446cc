"""The step "explain": sort the flags into groups, and give each a cause."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ood_lib.geometry import nearest, unit_length
from ood_lib.screening.changes import describe_changes
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.kinds import find_kinds
from ood_lib.screening.looks import Outputs

KIND_SURENESS = 0.5  # the most that a new kind leaves the classifier


class Finding(NamedTuple):
    """A group of flagged images."""

    cause: str  # "kind", "look" or "unclear"
    rows: np.ndarray  # among the tested images
    changes: list[str]  # how they were taken, against the known images


def explain(
    known: KnownImages, new: Sample, outputs: Outputs, flagged: np.ndarray, looks: np.ndarray
) -> list[Finding]:
    """``looks`` numbers the images that are flagged for their look alone, and is -1 elsewhere."""
    others = np.flatnonzero(flagged & (looks < 0))
    groups = [others[rows] for rows in find_kinds(new.take(others), known)]
    causes = ["kind" if _fits_no_class(outputs, rows) else "unclear" for rows in groups]
    for look in np.unique(looks[looks >= 0]):
        groups.append(np.flatnonzero(looks == look))
        causes.append("look")
    findings = []
    for cause, rows in zip(causes, groups, strict=True):
        some = new.take(rows[: 0 if cause == "kind" else 24])
        twins = known.images.take(nearest_known(some, known, 1)[:, 0])
        findings.append(Finding(cause, rows, describe_changes(some.images, twins)))
    return sorted(findings, key=lambda finding: -len(finding.rows))


def _fits_no_class(outputs: Outputs, rows: np.ndarray) -> bool:
    """False for what may be a variety of one class, and where there are no classes to tell by."""
    return len(outputs.classes) > 1 and outputs.sureness(outputs.new[rows]) < KIND_SURENESS


def nearest_known(new: Sample, known: KnownImages, count: int) -> np.ndarray:
    """(images, count) rows of the known images. An image is not its own neighbour."""
    rows = nearest(unit_length(new.tokens), unit_length(known.tokens), count + 1)[1]
    is_itself = known.fingerprints[rows] == new.fingerprints[:, None]
    return np.take_along_axis(rows, np.argsort(is_itself, axis=1, kind="stable"), 1)[:, :count]
