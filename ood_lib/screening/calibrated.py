"""A fitted detector, with the scores of known images that it did not learn from."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ood_lib.calibration import Calibration
from ood_lib.detectors.base import Detector
from ood_lib.device import choose_device
from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone
from ood_lib.features.finding import backbone_from_record
from ood_lib.images.containers import rows_in_memory
from ood_lib.images.files import are_files, is_path
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.progress import say
from ood_lib.screening.any_detector import DetectorScorer
from ood_lib.screening.conclusion import conclude, conclude_singly
from ood_lib.screening.decision import Promise, sensitivity
from ood_lib.screening.embedding import KnownImages, embed_batch, embed_known
from ood_lib.screening.evidence import FEWEST_IN_A_BATCH, Evidence
from ood_lib.screening.files import check_output
from ood_lib.screening.groups import Side, copy_radius, grouped
from ood_lib.screening.in_batch import screen_batch
from ood_lib.screening.patches import PatchScorer
from ood_lib.screening.result import Detection, delivered
from ood_lib.screening.scoring import KernelScorer, Scores, calibration_of
from ood_lib.storage import (
    Arrays,
    PathLike,
    check_replaceable,
    prefixed,
    read_bundle,
    under,
    write_atomically,
    write_bundle,
)

FORMAT, FORMAT_VERSION = "calibrated detector", 4
Scorer = KernelScorer | PatchScorer | DetectorScorer


class CalibratedDetector:
    """A detector that says yes or no for later images, without training.

    Get one from ``detect(...).detector``, ``calibrate`` or ``CalibratedDetector.load``.

    Parameters
    ----------
    scorer, backbone, device
        What gives the scores, from which features, and where.
    known, calibration, rehearsals
        The known images, their scores when hidden, and those of classes played as a new kind.
    seed : int, optional
        That of ``detect``, if ``known`` holds all that it needs to screen a batch.

    Examples
    --------
    >>> from ood_lib import detect
    >>> known, new = np.random.default_rng(0).normal(size=(2, 200, 16))
    >>> detect(known, new).detector.save("detector.safetensors")
    >>> CalibratedDetector.load("detector.safetensors").score(new[:1] + 9, fpr=0.01).outcome
    'flagged'
    """

    def __init__(
        self,
        scorer: Scorer,
        backbone: Backbone | None,
        device: str | None,
        known: KnownImages,
        calibration: Calibration,
        rehearsals: list[np.ndarray],
        seed: int | None = None,
    ) -> None:
        self._scorer, self._backbone, self._device = scorer, backbone, device
        # How the known images were read was told when they were read.
        images = replace(known.images, skipped={}, warnings=[])
        self._known = replace(known, images=images, vectors=known.tokens)
        self._seed, self._vectors = seed, None if seed is None else known.vectors
        self._calibration, self._rehearsals = calibration, rehearsals

    @cached_property
    def _radius(self) -> float:
        return copy_radius(self._known)

    def score(
        self,
        new: Any,
        *,
        fdr: float | None = None,
        fpr: float | None = None,
        groups: Any = None,
        out: PathLike | None = None,
    ) -> Detection[CalibratedDetector]:
        """Decide for new images.

        Parameters
        ----------
        new : path, array, list or Dataset
            One file as a path, as bytes or opened; a folder; or whatever else docs/images.md names.
        fdr, fpr : float, optional
            With ``fdr``, a batch of 20 or more gets the flags of ``detect``. With ``fpr``, each
            image is judged alone, which is quick, and the outcome is "flagged" or "passed".
        groups : str or array, optional
            A regular expression that finds each name's group, or a group for each image.
        out : path, optional
            A folder for scores.csv, report.html and the other files.

        Returns
        -------
        Detection
        """
        promise, known, scorer = Promise.of(fdr, fpr), self._known, self._scorer
        check_output(out, new)
        table, arrays = _read_for(scorer, new, "new", groups=groups, known=known.images, skip=[out])
        say(table.understood)
        batch = embed_batch(table, known, self._backbone, choose_device(self._device))
        tested = grouped(batch.tested, self._radius)
        is_batch = promise.kind == "fdr" and len(batch.images) >= FEWEST_IN_A_BATCH
        if is_batch and self._seed is not None and self._vectors is not None:
            sides = replace(known, vectors=self._vectors), replace(batch, tested=tested)
            evidence = screen_batch(*sides, self._backbone, promise, self._seed)
            return delivered(Detection(evidence, lambda: self), out)
        scores = Scores(scorer.score(_as_given(tested, arrays), known), self._calibration)
        tested = replace(tested, vectors=tested.tokens)
        if is_single := promise.kind == "fpr":
            scores, decision, findings = conclude_singly(known, tested, scores, promise.rate)
        else:
            scores, decision, findings = conclude(known, tested, batch.copies, scores, promise)
        evidence = Evidence(
            known=known,
            batch=replace(batch, tested=tested),
            scored=scores.new,
            calibration=scores.calibration,
            promise=promise,
            decision=decision,
            findings=findings,
            sensitivity=sensitivity(self._rehearsals, *scores, tested.groups, promise),
            method=f"{scorer.describe(self._backbone)}, fitted earlier",
            heatmap=scorer.heatmap if isinstance(scorer, PatchScorer) else None,
            is_single=is_single,
        )
        return delivered(Detection(evidence, lambda: self), out)

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code.

        Parameters
        ----------
        path : path
            By custom, it ends in .safetensors.
        """
        check_replaceable(path)
        header, state = self._scorer.to_bundle()
        known, known_arrays = _known_to_bundle(self._known)
        backbone = self._backbone and self._backbone.record(choose_device(self._device))
        arrays = prefixed("detector", state) | prefixed("known", known_arrays)
        arrays |= prefixed("reserve", self._calibration._asdict())
        arrays |= {f"rehearsals/{turn}": each for turn, each in enumerate(self._rehearsals)}
        if self._vectors is not None:
            arrays |= {"known/features": self._vectors, "known/groups": self._known.groups}
        header |= {"known": known, "backbone": backbone, "seed": self._seed}
        write_bundle(path, FORMAT, FORMAT_VERSION, header, arrays)

    def export(self, path: PathLike) -> None:
        """Write the default detector as one ONNX file, which needs only ONNX Runtime.

        Parameters
        ----------
        path : path
            By custom, it ends in .onnx. docs/serving.md describes the file.
        """
        from ood_lib.screening.export import PRODUCER, exported

        check_replaceable(path, PRODUCER.encode())
        parts = self._scorer, self._backbone, self._calibration, self._known.classes
        write_atomically(path, exported(*parts))

    @classmethod
    def load(
        cls, path: PathLike, device: str | None = None, *, model: Any = None, statistic: Any = None
    ) -> CalibratedDetector:
        """Read a saved detector of this or any earlier release.

        Parameters
        ----------
        path : path
            What ``save`` or ``ood-lib detect --save`` wrote.
        device : str, optional
            Where to score. By default, the best device present.
        model : nn.Module, optional
            If the detector was made with your own module, one like it.
        statistic : function, optional
            If it is a RETO with a score of your own, that function.

        Returns
        -------
        CalibratedDetector
        """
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
            scorer = KernelScorer.from_bundle(state)
        elif backbone and "patches" in header:
            scorer = PatchScorer.from_bundle(header, state, backbone, device)
        else:
            scorer = DetectorScorer.from_bundle(header, state, model, device, statistic)
        known = _known_from_bundle(header["known"], under("known", arrays))
        # Before version 4, only calibrate asked for images that a user's module had never seen.
        is_held_out = header["known"].get("is_held_out", model is None or header.get("by_user"))
        known = replace(known, is_held_out=bool(is_held_out))
        reserve = under("reserve", arrays)
        weights = reserve.get("weights", np.ones(len(reserve["scores"])))  # none in version 1
        calibration = Calibration(reserve["scores"], reserve["true_classes"], weights)
        rehearsals = list(under("rehearsals", arrays).values())
        return cls(scorer, backbone, device, known, calibration, rehearsals, header.get("seed"))


def _known_to_bundle(known: KnownImages) -> tuple[dict[str, Any], Arrays]:
    header = known.images.to_header() | {
        "fingerprints": known.fingerprints.tolist(),
        "classes": known.classes,
        "confirmed": known.confirmed,
        "is_held_out": known.is_held_out,
    }
    return header, {"vectors": known.tokens, "targets": known.targets}


def _known_from_bundle(header: dict[str, Any], arrays: Arrays) -> KnownImages:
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
    )


def calibrate(detector: Detector, known_images: Any) -> CalibratedDetector:
    """Let any fitted detector say yes or no.

    Parameters
    ----------
    detector : Detector
        Fitted.
    known_images : path, array, list or Dataset
        Of the known kinds. The detector must never have seen them, neither as training images nor
        in a batch. Those that ``fit`` got are left out, but we cannot check what your own
        classifier was trained on. The rates then hold for later images that it has not seen.

    Returns
    -------
    CalibratedDetector

    Examples
    --------
    >>> from ood_lib import KNN
    >>> train, held_out = np.random.default_rng(0).normal(size=(2, 99, 16))
    >>> calibrate(KNN().fit(train), held_out).score(train[:1] + 9, fpr=0.05).p_values.tolist()
    [0.01]
    """
    if not isinstance(detector, Detector):
        raise InputError(
            f"calibrate takes a fitted detector, not {type(detector).__name__}. Fit one first, or "
            "use detect(train, new, detector=...)."
        )
    if not hasattr(detector, "format_"):
        raise InputError(f"This {detector.name} detector is not fitted. Call fit first.")
    scorer, backbone = DetectorScorer.fitted(detector)
    scale = detector.format_.scale
    table, arrays = _read_for(
        scorer, known_images, "known_images", known=ImageTable([], scale=scale)
    )
    unlabelled = replace(table, labels=np.array([]), scale=scale)
    known = embed_known(unlabelled, 0, backbone, choose_device(detector.device))
    known = _unseen(known, scorer.detector._has_seen(scorer.inputs(_as_given(known, arrays))))
    known = grouped(known, copy_radius(known))
    scores, classes = scorer.score(_as_given(known, arrays), known)
    if scorer.names_classes:
        images = replace(known.images, labels=detector.classes_[classes])
        known = replace(known, images=images, classes=detector.classes_.tolist(), targets=classes)
    calibration = calibration_of(known, np.arange(len(known)), scores)
    return CalibratedDetector(scorer, backbone, detector.device, known, calibration, [])


def _unseen(known: KnownImages, is_seen: np.ndarray) -> KnownImages:
    if is_seen.all():
        raise InputError(
            "The detector was fitted on these very images, so they cannot set its threshold. Give "
            "known images that you held out."
        )
    if is_seen.any():
        warnings.warn(f"Left out {is_seen.sum():,} image(s) that the fit has seen.", stacklevel=3)
    return known.take(np.flatnonzero(~is_seen))


def _read_for(
    scorer: Scorer, source: Any, name: str, **options: Any
) -> tuple[ImageTable, np.ndarray | None]:
    """Arrays reach a network that the user fitted as they are: standardised, or beyond 8 bits."""
    if not (isinstance(scorer, DetectorScorer) and scorer.is_fitted_by_user and scorer.shape):
        return read_table(source, name, **options), None
    input_format = scorer.detector.format_
    images = source if is_path(source) else rows_in_memory(source, name).images
    if is_path(images) or are_files(images):
        if not input_format.is_pixels:
            raise InputError(
                "This detector was fitted on standardised images, and cannot know how to prepare "
                f"files. Give {name} as arrays, prepared in the same way."
            )
        return read_table(images, name, **options), None
    arrays = input_format.check(images, name)
    shown = arrays if input_format.is_pixels else arrays.reshape(len(arrays), -1)
    return read_table(shown, name, **options), arrays


def _as_given(sample: Side, arrays: np.ndarray | None) -> Side:
    if arrays is None:
        return sample
    positions = np.array(sample.images.names, np.int64)  # an array's images are named by them
    return replace(sample, vectors=arrays[positions])
