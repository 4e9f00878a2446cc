"""A fitted detector, with the scores of known images that it did not learn from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any
from warnings import warn

import numpy as np

from ood_lib.calibration import Calibration, Scored, group_weights
from ood_lib.detectors.base import Detector
from ood_lib.device import choose_device
from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone, backbone_from_record
from ood_lib.images.containers import is_path, unpack_dataset
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.screening.batch import Batch, require_readable
from ood_lib.screening.collection import features_of
from ood_lib.screening.decision import Promise, decide
from ood_lib.screening.evidence import Evidence, describe
from ood_lib.screening.known import KnownImages
from ood_lib.screening.patches import PatchScorer
from ood_lib.screening.resolution import measure_sample, resize_warnings
from ood_lib.screening.result import Detection
from ood_lib.screening.sample import Sample, grouped
from ood_lib.screening.scorer import Scorer
from ood_lib.storage import PathLike, make_folder, prefixed, read_bundle, under, write_bundle

FORMAT, FORMAT_VERSION = "calibrated detector", 2


@dataclass(frozen=True, repr=False, eq=False)
class CalibratedDetector:
    """Get one from ``detect(...).detector``, ``calibrate`` or ``CalibratedDetector.load``."""

    _scorer: Scorer | PatchScorer
    _backbone: Backbone | None
    _known: KnownImages
    _calibration: Calibration

    def score(
        self,
        new: Any,
        *,
        fdr: float | None = None,
        fpr: float | None = None,
        groups: Any = None,
        out: PathLike | None = None,
    ) -> Detection:
        """Decide for a file, a folder or an array of images, without training.

        ``groups`` is a regular expression that finds each name's group, or a group for each image.
        """
        promise, pattern = Promise.of(fdr, fpr), groups if isinstance(groups, str) else None
        options: dict[str, Any] = {"skip": [out], "known": self._known.images}
        options["groups"] = groups if pattern is None else None
        if isinstance(self._scorer, Scorer) and self._scorer.is_fitted_by_user:
            images, as_given = _collect_for(self._scorer.detector, new, "new", **options)
        else:
            images, as_given = read_table(new, "new", **options), None
        if out is not None:
            make_folder(out)
        features = features_of(images, self._backbone, choose_device(self._scorer.device))
        batch = Batch.of(images, features, self._known)
        sample = batch.sample(batch.tested, as_given)
        if len(sample) > 1:
            sample = grouped([sample], pattern, among=self._known.vectors)[0]
        scored, count = self._scored(sample), len(self._known.targets)
        barred = self._known.like_confirmed(sample.vectors)
        decision = decide(self._calibration, scored, sample.groups, promise, count, barred=barred)
        facts = {
            "New images": describe(new),
            "Known images": f"{count:,}, of which {len(self._calibration.scores):,} calibrate",
        }
        evidence = Evidence(batch, sample, promise, self._calibration, decision, facts)
        return self._conclude(evidence, scored, [], out, as_given)

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code."""
        scorer_header, scorer = self._scorer.to_bundle()
        known_header, known = self._known.to_bundle()
        device = choose_device(self._scorer.device)
        header = scorer_header | {
            "known": known_header,
            "backbone": self._backbone and self._backbone.record(device),
        }
        arrays = prefixed("detector", scorer) | prefixed("known", known)
        arrays |= prefixed("reserve", self._calibration._asdict())
        write_bundle(path, FORMAT, FORMAT_VERSION, header, arrays)

    @classmethod
    def load(
        cls, path: PathLike, device: str | None = None, *, model: Any = None
    ) -> CalibratedDetector:
        """If it was made with your own module, pass one like it as ``model``."""
        header, arrays = read_bundle(path, FORMAT, FORMAT_VERSION)
        backbone, record = None, header["backbone"]
        if record:  # beside a user's network stand the pixels, which are not what model means
            is_pixels = isinstance(record, dict) and record["weights"] is None
            backbone = backbone_from_record(record, None if is_pixels else model)
        known = KnownImages.from_bundle(header["known"], under("known", arrays))
        state, scorer = under("detector", arrays), None
        if "patches" in header:
            assert backbone is not None
            scorer = PatchScorer.from_bundle(header, state, backbone, device)
        calibration = under("reserve", arrays)
        calibration.setdefault("weights", np.ones(len(calibration["scores"])))  # in version 1
        return cls(
            scorer or Scorer.from_bundle(header, state, model, device),
            backbone,
            known,
            Calibration(**calibration),
        )

    def _scored(self, sample: Sample) -> Scored:
        return self._scorer.score(sample, self._known.vectors, self._known.targets)

    def _conclude(
        self,
        evidence: Evidence,
        scored: Scored,
        warnings: list[str],
        out: PathLike | None,
        as_given: np.ndarray | None = None,
    ) -> Detection:
        batch, decision = evidence.batch, evidence.decision
        untested = self._scored(batch.sample(batch.untested, as_given)).scores
        facts = evidence.facts | {"Detector": self._scorer.describe(self._backbone)}
        if scale := str(self._known.images.scale):
            facts["Values"] = scale
        heatmap = self._scorer.heatmap if isinstance(self._scorer, PatchScorer) else None
        evidence = replace(evidence, facts=facts, heatmap=heatmap, features=str(self._backbone))
        resolution = measure_sample(batch.images.pictures, batch.features)
        resizing = resize_warnings(self._known.resolution, resolution)
        warnings = [*dict.fromkeys(decision.warnings + resizing + batch.images.warnings + warnings)]
        for message in warnings:
            warn(message, stacklevel=3)
        table = batch.table(scored, decision, untested)
        result = Detection(table, decision.unknown_share, warnings, self, evidence)
        if out is not None:
            result.write(out)
        return result


def calibrate(detector: Detector, known_images: Any) -> CalibratedDetector:
    """Let any fitted detector say yes or no.

    ``known_images`` are of the known kinds, and the detector must never have seen them, neither
    as training images nor in a batch. The rates then hold for later images that it has not seen.
    """
    if not isinstance(detector, Detector):
        raise InputError(
            f"calibrate takes a fitted detector, not {type(detector).__name__}. Fit one first, or "
            "use detect(train, new, detector=...)."
        )
    scorer, backbone = Scorer.fitted(detector)
    images, as_given = _collect_for(
        scorer.detector,
        known_images,
        "known_images",
        known=ImageTable([], scale=detector.format_.scale),
    )
    features = features_of(images, backbone, choose_device(detector.device))
    require_readable(images, features, "known")
    unlabelled = replace(images, labels=np.array([]), scale=detector.format_.scale)
    known = KnownImages.of(unlabelled, features)
    rows = known.distinct()
    (sample,) = grouped([known.sample(rows, as_given)])
    scored = scorer.score(known.sample(np.arange(len(known.targets)), as_given), *known.labelled)
    if scorer.names_classes:
        known = replace(known, classes=detector.classes_.tolist(), targets=scored.classes)
    classes = scored.classes[rows]
    calibration = Calibration(scored.scores[rows], classes, classes, group_weights(sample.groups))
    return CalibratedDetector(scorer, backbone, known, calibration)


def _collect_for(
    detector: Detector, source: Any, name: str, **options: Any
) -> tuple[ImageTable, np.ndarray | None]:
    """Arrays reach a fitted detector as they are: standardised, or finer than 8 bits."""
    input_format = detector.format_
    if len(input_format.shape) == 1:
        return read_table(source, name, **options), None
    if not is_path(source):
        source = unpack_dataset(source, None)[0]
    if is_path(source) or (isinstance(source, list) and source and is_path(source[0])):
        if not input_format.is_pixels:
            raise InputError(
                "This detector was fitted on standardised images, and cannot know how to prepare "
                f"files. Give {name} as arrays, prepared in the same way."
            )
        return read_table(source, name, **options), None
    array = input_format.check(source, name)
    if input_format.is_pixels:
        return read_table(array, name, **options), array
    return read_table(array.reshape(len(array), -1), name, **options), array
