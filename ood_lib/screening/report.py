"""The self-contained HTML report of a detection."""

from __future__ import annotations

import base64
import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from PIL import Image
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import silhouette_score

from ood_lib import __version__
from ood_lib.calibration import share_margin
from ood_lib.geometry import nearest, unit_length
from ood_lib.screening.collection import Collection
from ood_lib.viz.style import KNOWN, NEUTRAL, UNKNOWN, panels

if TYPE_CHECKING:
    from ood_lib.screening.result import Detection

# These limits keep the page small and quick however large the batch is.
MOST_SHOWN, MOST_GROUPS, MOST_CLUSTERED = 240, 10, 1500
MOST_UNFLAGGED, MOST_SKIPPED = 18, 200
THUMBNAIL_SIDE = 112


def likeness_groups(vectors: np.ndarray) -> list[np.ndarray]:
    """Indices of similar images, largest group first, each in its original order."""
    unit = unit_length(vectors)
    sample = unit[:: math.ceil(len(unit) / MOST_CLUSTERED)]
    counts = range(2, min(MOST_GROUPS, len(sample) // 3) + 1)
    candidates = [AgglomerativeClustering(count).fit_predict(sample) for count in counts]
    if not candidates:
        return [np.arange(len(unit))]
    best = max(candidates, key=lambda labels: silhouette_score(sample, labels))
    centres = np.stack([sample[best == label].mean(axis=0) for label in np.unique(best)])
    labels = nearest(unit, centres, 1)[1][:, 0]
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return sorted(groups, key=len, reverse=True)


def _data_uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _thumbnail(images: Collection, position: int) -> str | None:
    if (image := images.open(position, THUMBNAIL_SIDE)) is None:
        return None
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.LANCZOS)
    image.info.clear()  # the original's comment and profile do not belong in the page
    content, kind = io.BytesIO(), "png" if max(image.size) <= 48 else "jpeg"
    image.save(content, kind, quality=85)
    return _data_uri(kind, content)


def _histogram(result: Detection) -> str:
    scores, calibration = result.scores, result._evidence.calibration_scores
    scores = scores[np.isfinite(scores)]
    figure, (axes,) = panels(1, 1, (8, 2.8))
    bins = np.histogram_bin_edges(np.append(scores, calibration), 40)
    axes.hist(scores, bins, color=NEUTRAL, alpha=0.45, label="new images, not flagged")
    if result.flagged.any():
        axes.hist(result.scores[result.flagged], bins, color=UNKNOWN, label="new images, flagged")
    weights = np.full(len(calibration), len(scores) / len(calibration))
    label = "expected if all were of known kinds"
    axes.hist(calibration, bins, weights=weights, histtype="step", color=KNOWN, lw=2, label=label)
    axes.set(xlabel="OOD score", ylabel="images")
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return _data_uri("png", content)


def _cards(result: Detection, indices: np.ndarray) -> list[dict[str, Any]]:
    batch, known = result._evidence.batch, result._evidence.batch.known
    if not len(indices):
        return []
    vectors = unit_length(batch.features.vectors[indices])
    twins = nearest(vectors, unit_length(known.vectors), 1)[1][:, 0]
    return [
        {
            "name": batch.images.names[position],
            "image": _thumbnail(batch.images, position),
            "score": result.scores[position],
            "p_value": result.p_values[position],
            "twin_name": known.images.names[twin],
            "twin_class": known.classes[known.targets[twin]],
            "twin_image": _thumbnail(known.images, twin),
        }
        for position, twin in zip(batch.features.readable[indices], twins, strict=True)
    ]


def render(result: Detection) -> str:
    evidence, batch = result._evidence, result._evidence.batch
    readable, tested = batch.features.readable, batch.tested
    ranked = tested[np.argsort(-result.scores[readable[tested]], kind="stable")]
    is_flagged = result.flagged[readable[ranked]]
    flagged = ranked[is_flagged]
    groups = likeness_groups(batch.features.vectors[flagged]) if len(flagged) else []
    each = MOST_SHOWN if len(flagged) <= MOST_SHOWN else min(48, MOST_SHOWN // len(groups))
    skipped_rows = result.table[result.table["score"].isna()]
    skipped = [
        ("new", row.path, row.status.removeprefix("skipped: ")) for row in skipped_rows.itertuples()
    ]
    skipped += [("training", *entry) for entry in evidence.skipped_training.items()]
    source = Path(__file__).with_name("report.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        result=result,
        tested=len(tested),
        margin=share_margin(result.unknown_share, len(evidence.calibration_scores), len(tested)),
        repeats=len(readable) - len(tested),
        facts=evidence.facts,
        histogram=_histogram(result),
        groups=[(len(group), _cards(result, flagged[group[:each]])) for group in groups],
        unflagged=_cards(result, ranked[~is_flagged][:MOST_UNFLAGGED]),
        skipped=skipped[:MOST_SKIPPED],
        skipped_count=len(skipped),
        version=__version__,
    )
