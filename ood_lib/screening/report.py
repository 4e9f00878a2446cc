"""The self-contained HTML report of a run."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ood_lib import __version__
from ood_lib.images.files import ImageFile
from ood_lib.images.review import checksum_of, label_of
from ood_lib.images.table import ImageTable
from ood_lib.screening.causes import nearest_known
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.facts import Facts
from ood_lib.screening.thumbnails import data_uri, thumbnail, with_heat
from ood_lib.screening.verdict import verdict
from ood_lib.support.storage import digest
from ood_lib.support.tables import as_text

MOST_SHOWN, MOST_OF_A_LOOK, MOST_UNFLAGGED = 240, 24, 12  # so that the page stays small
MOST_OF_A_SERIES = 48


def render(facts: Facts, warnings: list[str]) -> str:
    decision, table = facts.decision, facts.table
    ranked = np.argsort(-facts.scored.scores, kind="stable")
    each = MOST_SHOWN
    if decision.flagged.sum() > MOST_SHOWN:
        each //= len(facts.findings)
    groups = []
    for cause in ("kind", "unclear", "look"):
        most = min(each, MOST_OF_A_LOOK) if cause == "look" else each
        for number, finding in enumerate(facts.findings):
            if finding.cause == cause:
                cards = _cards(facts, ranked[np.isin(ranked, finding.rows)][:most])
                names = table["path"][facts.kinds == number].tolist()
                groups.append(
                    {"number": number, "finding": finding, "names": names, "cards": cards}
                )
    others = ranked[~(decision.flagged | decision.set_apart | decision.possible_series)[ranked]]
    suspects = np.clip(decision.stands_out[others].sum(), MOST_UNFLAGGED, MOST_SHOWN)
    skipped = [
        ("new", row.path, row.status.removeprefix("skipped: "))
        for row in table[table["score"].isna()].itertuples()
    ]
    skipped += [("known", *entry) for entry in facts.known.images.skipped.items()]
    source = Path(__file__).with_name("report.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        facts=facts,
        verdict=verdict(facts),
        warnings=warnings,
        has_heat=facts.heatmap(facts.batch.tested.take(ranked[:0])) is not None,
        histogram=_histogram(facts),
        groups=groups,
        folder=_folder_of(facts.batch.images),
        review=_review(facts),
        set_apart=_cards(facts, ranked[decision.set_apart[ranked]][:MOST_UNFLAGGED]),
        series=_cards(facts, ranked[decision.possible_series[ranked]][:MOST_OF_A_SERIES]),
        strays=_pairs(facts.known.take(facts.strays.rows[:MOST_UNFLAGGED]), facts.known),
        unflagged=_cards(facts, others[: MOST_UNFLAGGED if groups else suspects]),
        skipped=skipped,
        version=__version__,
    )


def _folder_of(images: ImageTable) -> str | None:
    addresses = [images.address(row) or "" for row in range(len(images))]
    with suppress(ValueError):  # they lie on several drives
        return os.path.commonpath([os.path.dirname(address) for address in addresses])
    return None


def _review(facts: Facts) -> dict[str, Any] | None:
    """For review.js. None where no later run could find the flagged images again."""
    batch, rows = facts.batch, np.flatnonzero(facts.kinds >= 0)
    addresses = [batch.images.address(int(row)) or "" for row in rows]
    if not (facts.calibration and addresses and all(addresses)):
        return None
    of_file = functools.cache(checksum_of)  # once for all flagged pages of a stack
    flags = [
        {
            "path": as_text(address),
            "checksum": of_file(ImageFile.at(address).whole.address),
            "group": int(facts.kinds[row]),
            "picture": int(batch.index[row]),
        }
        for row, address in zip(rows, addresses, strict=True)
    ]
    classes = list(map(label_of, facts.known.classes))
    script = Path(__file__).with_name("review.js").read_text("utf-8")
    return {
        "flags": json.dumps(flags),
        "classes": classes,
        "run": digest(flags, classes),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _cards(facts: Facts, rows: np.ndarray) -> list[dict[str, Any]]:
    new, scores, p_values = (
        facts.batch.tested.take(rows),
        facts.scored.scores,
        facts.decision.p_values,
    )
    return [
        pair | {"number": row, "note": f"score {scores[row]:.1f}, p = {p_values[row]:.2g}"}
        for row, pair in zip(rows, _pairs(new, facts.known, facts.heatmap(new)), strict=True)
    ]


def _pairs(
    sample: Sample, known: KnownImages, heat: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Each image beside the most similar known one."""
    return [
        {
            "image": _picture(sample.images, row, None if heat is None else heat[row]),
            "note": f"labelled {label}" if (label := sample.images.labels[row]) != "" else "known",
            "twin": _picture(known.images, twin),
            "twin_class": known.classes[known.targets[twin]],
        }
        for row, twin in enumerate(nearest_known(sample, known, 1)[:, 0])
    ]


def _picture(images: ImageTable, row: int, heat: np.ndarray | None = None) -> dict[str, Any]:
    image = thumbnail(images, row, 256)
    return {
        "name": images.names[row],
        "source": data_uri(image),
        "heatmap": data_uri(with_heat(image, heat)),
    }


def _histogram(facts: Facts) -> dict[str, Any]:
    """Heights are square roots, so that a few flagged images show beside many others."""
    scores, known = facts.scored.scores, facts.calibration
    edges = np.histogram_bin_edges(np.append(scores, known.scores if known else []), 24)
    every = np.histogram(scores, edges)[0]
    flagged = np.histogram(scores[facts.decision.flagged], edges)[0]
    expected = np.zeros(len(every))
    if known:
        weights = known.weights * len(scores) / known.weights.sum()
        expected = np.histogram(known.scores, edges, weights=weights)[0]
    bars = zip(edges, edges[1:], every, flagged, expected, strict=False)
    return {"bars": list(bars), "ticks": edges[::6], "most": max(every.max(), expected.max(), 1)}
