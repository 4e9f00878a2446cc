"""The self-contained HTML report of a detection."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from ood_lib import __version__
from ood_lib.calibration import share_margin
from ood_lib.images.table import ImageTable
from ood_lib.screening.thumbnails import data_uri, thumbnail, with_heat

if TYPE_CHECKING:
    from ood_lib.screening.result import Detection

# These limits keep the page small and quick however large the batch is.
MOST_SHOWN, MOST_SET_APART, MOST_UNFLAGGED, MOST_SKIPPED = 240, 48, 12, 200
THUMBNAIL_SIDE, BINS = 256, 24
WIDEST_MARGIN = 0.15  # of an estimate of the unknown share that is still worth giving


def _histogram(result: Detection) -> dict[str, Any]:
    """Heights are square roots, so that a few flagged images show beside many others."""
    known, is_scored = result._evidence.calibration, np.isfinite(result.scores)
    scores, flagged = result.scores[is_scored], result.flagged[is_scored]
    edges = np.histogram_bin_edges(np.append(scores, known.scores), BINS)
    every, marked = np.histogram(scores, edges)[0], np.histogram(scores[flagged], edges)[0]
    weights = known.weights * len(scores) / known.weights.sum()
    expected = np.histogram(known.scores, edges, weights=weights)[0]
    most = max(every.max(), expected.max())
    bars = [
        {"low": low, "high": high, "count": count, "flagged": some, "expected": usual}
        | {"height": (count / most) ** 0.5, "line": (usual / most) ** 0.5}
        for low, high, count, some, usual in zip(
            edges, edges[1:], every, marked, expected, strict=False
        )
    ]
    return {"bars": bars, "ticks": edges[:: BINS // 4], "most": most}


def _picture(images: ImageTable, position: int, heat: np.ndarray | None = None) -> dict[str, Any]:
    image, file = thumbnail(images, position, THUMBNAIL_SIDE), images.file(position)
    return {
        "name": images.names[position],
        "source": data_uri(image),
        "heatmap": data_uri(with_heat(image, heat)),
        "link": file and file.as_uri(),
    }


def _cards(result: Detection, rows: np.ndarray) -> list[dict[str, Any]]:
    batch, known = result._evidence.batch, result._evidence.batch.known
    return [
        {
            "row": result.table.iloc[row],
            "image": _picture(batch.images, row, result.heatmap(row)),
            "twin": _picture(known.images, twin),
            "twin_class": known.classes[known.targets[twin]],
        }
        for row, twin in zip(rows, result._nearest_known(rows, 1)[:, 0], strict=True)
    ]


def render(result: Detection) -> str:
    evidence, table = result._evidence, result.table
    ranked = np.argsort(-result.scores, kind="stable")
    kinds, set_apart = result.kinds[ranked], result.set_apart[ranked]
    groups = [ranked[kinds == kind] for kind in range(kinds.max() + 1)]
    each = MOST_SHOWN if result.flagged.sum() <= MOST_SHOWN else MOST_SHOWN // len(groups)
    others = ranked[(kinds < 0) & ~set_apart & (table["status"].to_numpy()[ranked] == "ok")]
    skipped = [
        ("new", row.path, row.status.removeprefix("skipped: "))
        for row in table[table["score"].isna()].itertuples()
    ]
    skipped += [("known", *entry) for entry in evidence.skipped_training.items()]
    sizes = evidence.calibration.weights.sum(), evidence.sample.group_count
    margin = share_margin(result.unknown_share, *sizes)
    source = Path(__file__).with_name("report.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        result=result,
        evidence=evidence,
        verdict=evidence.verdict(result.scores),
        margin=margin if margin <= WIDEST_MARGIN and not evidence.is_alone else None,
        histogram=_histogram(result),
        kinds=[(len(group), _cards(result, group[:each])) for group in groups],
        set_apart=_cards(result, ranked[set_apart][:MOST_SET_APART]),
        unflagged=_cards(result, others[:MOST_UNFLAGGED]),
        skipped=skipped[:MOST_SKIPPED],
        skipped_count=len(skipped),
        version=__version__,
    )
