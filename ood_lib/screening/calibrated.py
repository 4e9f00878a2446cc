"""A fitted detector with calibration images that it never saw: p-values for later images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from warnings import warn

import numpy as np

from ood_lib.calibration import Calibration, Scored
from ood_lib.detectors.base import Detector
from ood_lib.device import choose_device
from ood_lib.screening.batch import Batch
from ood_lib.screening.collection import collect
from ood_lib.screening.decision import Promise, decide
from ood_lib.screening.known import KnownImages
from ood_lib.screening.resolution import measure_sample, resize_warnings
from ood_lib.screening.result import Detection, Evidence
from ood_lib.screening.roles import RESERVE_SHARE
from ood_lib.screening.scorer import Scorer
from ood_lib.storage import PathLike, make_folder, prefixed, read_bundle, under, write_bundle

FORMAT, FORMAT_VERSION = "calibrated detector", 1


@dataclass(frozen=True, repr=False, eq=False)
class CalibratedDetector:
    """Get one from ``detect(...).detector``, or with ``CalibratedDetector.load``."""

    _scorer: Scorer
    _backbone: str | None
    _known: KnownImages
    _reserve: Calibration

    def score(
        self,
        new: Any,
        *,
        fdr: float | None = None,
        fpr: float | None = None,
        out: PathLike | None = None,
    ) -> Detection:
        """Decide for a file, a folder or an array of images, without training."""
        promise = Promise.of(fdr, fpr)
        images = collect(new, "new", skip=[out], scale=self._known.images.scale)
        if out is not None:
            make_folder(out)
        features = images.features(self._backbone, choose_device(self._scorer.detector.device))
        facts = {"Calibration": f"{len(self._reserve.scores):,} images that the detector never saw"}
        batch = Batch.of(images, features, self._known)
        result = self._conclude(batch, self._reserve, RESERVE_SHARE, promise, facts, [], {})
        if out is not None:
            result.write(out)
        return result

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code."""
        detector_header, detector = self._scorer.detector._to_bundle()
        known_header, known = self._known.to_bundle()
        header = {"detector": detector_header, "known": known_header, "backbone": self._backbone}
        arrays = prefixed("detector", detector) | prefixed("known", known)
        arrays |= prefixed("reserve", self._reserve._asdict())
        write_bundle(path, FORMAT, FORMAT_VERSION, header, arrays)

    @classmethod
    def load(cls, path: PathLike, device: str | None = None) -> CalibratedDetector:
        header, arrays = read_bundle(path, FORMAT, FORMAT_VERSION)
        detector = Detector._from_bundle(
            header["detector"], under("detector", arrays), None, device
        )
        known = KnownImages.from_bundle(header["known"], under("known", arrays))
        return cls(
            Scorer(detector), header["backbone"], known, Calibration(**under("reserve", arrays))
        )

    def _conclude(
        self,
        batch: Batch,
        calibration: Calibration,
        calibration_share: float,
        promise: Promise,
        facts: dict[str, str],
        warnings: list[str],
        skipped_training: dict[str, str],
    ) -> Detection:
        scored = self._scorer.score(batch.features.vectors)
        tested = Scored(*(np.asarray(part)[batch.tested] for part in scored))
        decision = decide(calibration, tested, promise, calibration_share)
        detector = self._scorer.detector
        model = detector.model or self._backbone or "your feature vectors"
        facts = {"Detector": f"{detector.name} on {model}, seed {detector.seed}"} | facts
        evidence = Evidence(batch, promise, calibration.scores, facts, skipped_training)
        table, share = batch.table(scored, decision), decision.unknown_share
        resolution = measure_sample(batch.images.pictures, batch.features)
        resizing = resize_warnings(self._known.resolution, resolution)
        warnings = decision.warnings + resizing + batch.images.cautions + warnings
        for message in warnings:
            warn(message, stacklevel=3)
        return Detection(table, share, warnings, self, evidence)
