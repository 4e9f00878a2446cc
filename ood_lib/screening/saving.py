"""A saved detector's file: arrays and JSON, and no code."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ood_lib.calibration import Calibration
from ood_lib.features.finding import backbone_from_record
from ood_lib.images.table import ImageTable
from ood_lib.screening.any_detector import DetectorScorer
from ood_lib.screening.embedding import KnownImages
from ood_lib.screening.gate import Gate
from ood_lib.screening.groups import copy_radius
from ood_lib.screening.kernel_scorer import KernelScorer
from ood_lib.screening.patches import PatchScorer
from ood_lib.screening.scorer import Scorer
from ood_lib.screening.screen import KnownSide
from ood_lib.support.device import choose_device
from ood_lib.support.storage import (
    Arrays,
    PathLike,
    check_replaceable,
    prefixed,
    read_bundle,
    under,
    write_bundle,
)

FORMAT, FORMAT_VERSION = "calibrated detector", 4


def save_side(side: KnownSide, path: PathLike) -> None:
    check_replaceable(path)
    known, calibration = side.images, side.scorer.prepared(side.images)
    header, state = side.scorer.to_bundle()
    header["backbone"] = side.backbone and side.backbone.record(choose_device(side.device))
    header["known"] = known.images.to_header() | {
        "fingerprints": known.fingerprints.tolist(),
        "classes": known.classes,
        "confirmed": known.confirmed,
        "bias": known.bias,
    }
    arrays = {"vectors": known.tokens, "targets": known.targets, "groups": known.groups}
    arrays |= {"features": known.vectors} if known.has_texture else {}
    arrays = prefixed("known", arrays) | prefixed("detector", state)
    arrays |= prefixed("reserve", calibration._asdict())
    arrays |= {f"rehearsals/{turn}": each for turn, each in enumerate(side.scorer.rehearsals)}
    write_bundle(path, FORMAT, FORMAT_VERSION, header, arrays)


def load_side(path: PathLike, device: str | None, model: Any, statistic: Any) -> KnownSide:
    header, arrays = read_bundle(path, FORMAT, FORMAT_VERSION)
    backbone, state = None, under("detector", arrays)
    if record := header["backbone"]:
        # Beside a user's network stand the pixels, which are not what model means.
        is_pixels = isinstance(record, dict) and record["weights"] is None
        backbone = backbone_from_record(record, None if is_pixels else model)
        # A service must learn of missing weights as it starts, and not at its first request.
        backbone.encode(np.zeros((1, *backbone.shape, 3), np.uint8), choose_device(device))
    scorer: Scorer
    if "kernel" in header:
        scorer = KernelScorer(backbone, header.get("seed"), Gate.restored(state))
    elif backbone and "patches" in header:
        scorer = PatchScorer.from_bundle(header, state, backbone, device)
    else:
        scorer = DetectorScorer.from_bundle(header, state, model, device, statistic)
    stored = under("reserve", arrays)
    weights = stored.get("weights", np.ones(len(stored["scores"])))  # none in version 1
    scorer.calibration = Calibration(stored["scores"], stored["true_classes"], weights)
    scorer.rehearsals = list(under("rehearsals", arrays).values())
    # Before version 4, only calibrate asked for images that a user's module had never seen.
    bias = None if model is None or header.get("by_user") else "seen"
    known = _known({"bias": bias} | header["known"], under("known", arrays))
    return KnownSide(known, copy_radius(known), scorer, backbone, device, header.get("seed") or 0)


def _known(header: dict[str, Any], arrays: Arrays) -> KnownImages:
    tokens, targets, rows = arrays["vectors"], arrays["targets"], np.arange(len(arrays["targets"]))
    return KnownImages(
        images=replace(ImageTable.from_header(header), labels=np.array(header["classes"])[targets]),
        vectors=arrays.get("features", tokens),
        tokens=tokens,
        fingerprints=np.array(header["fingerprints"]),
        groups=arrays.get("groups", rows),
        targets=targets,
        is_confirmed=rows >= len(rows) - header.get("confirmed", 0),
        classes=header["classes"],
        bias=header["bias"],
    )
