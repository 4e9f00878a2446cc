"""A saved detector: the known side of ``detect``, which screens later images."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ood_lib.detectors.shared.base import Detector
from ood_lib.images.containers import rows_in_memory
from ood_lib.images.files import are_files, is_path
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.screening.any_detector import DetectorScorer
from ood_lib.screening.decision import TargetRate
from ood_lib.screening.embedding import KnownImages, embed_batch, embed_known
from ood_lib.screening.files import check_output
from ood_lib.screening.groups import Side, copy_radius, grouped
from ood_lib.screening.result import Detection, delivered
from ood_lib.screening.saving import load_side, save_side
from ood_lib.screening.scorer import Scorer
from ood_lib.screening.screen import KnownSide, screen
from ood_lib.support.device import choose_device
from ood_lib.support.errors import InputError
from ood_lib.support.progress import say
from ood_lib.support.storage import PathLike, check_replaceable, write_atomically


class CalibratedDetector:
    """A detector that says yes or no for later images.

    Get one from ``detect(...).detector``, ``calibrate`` or ``CalibratedDetector.load``.

    Parameters
    ----------
    side : KnownSide
        The known images, and what scores against them.

    Examples
    --------
    >>> from ood_lib import detect
    >>> known, new = np.random.default_rng(0).normal(size=(2, 200, 16))
    >>> detect(known, new).detector.save("detector.safetensors")
    >>> CalibratedDetector.load("detector.safetensors").score(new[:1] + 9, fpr=0.01).outcome
    'flagged'
    """

    def __init__(self, side: KnownSide) -> None:
        # How the known images were read was told when they were read.
        images = replace(side.images.images, skipped={}, warnings=[])
        self._side = replace(side, images=replace(side.images, images=images))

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
            With ``fdr``, a batch gets the flags of ``detect``. With ``fpr``, each image is
            judged alone, which is quick, and the outcome is "flagged" or "passed".
        groups : str or array, optional
            A regular expression that finds each name's group, or a group for each image.
        out : path, optional
            A folder for scores.csv, report.html and the other files.

        Returns
        -------
        Detection
        """
        target, side = TargetRate.of(fdr, fpr), self._side
        check_output(out, new)
        options = {"groups": groups, "known": side.images.images, "skip": [out]}
        table, arrays = _read_for(side.scorer, new, "new", **options)
        say(table.understood)
        batch = embed_batch(table, side.images, side.backbone, choose_device(side.device))
        batch = replace(batch, tested=_as_given(batch.tested, arrays))
        facts = screen(side, batch, target, singly=target.kind == "fpr")
        return delivered(Detection(facts, self), out)

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code.

        Parameters
        ----------
        path : path
            By custom, it ends in .safetensors.
        """
        save_side(self._side, path)

    def export(self, path: PathLike) -> None:
        """Write the default detector as one ONNX file, which needs only ONNX Runtime.

        Parameters
        ----------
        path : path
            By custom, it ends in .onnx. docs/serving.md describes the file.
        """
        from ood_lib.screening.export import PRODUCER, exported

        check_replaceable(path, PRODUCER.encode())
        write_atomically(path, exported(self._side))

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
        return cls(load_side(path, device, model, statistic))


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
    known = _as_given(known, arrays)
    known = _unseen(known, scorer.detector._has_seen(scorer.inputs(known)))
    known = grouped(known, copy_radius(known))
    if scorer.names_classes:
        classes = scorer.score(known, known).classes
        images = replace(known.images, labels=detector.classes_[classes])
        known = replace(known, images=images, classes=detector.classes_.tolist(), targets=classes)
    scorer.prepare(known)
    radius = copy_radius(known)  # anew, as it goes by the classes
    return CalibratedDetector(
        KnownSide(replace(known, arrays=None), radius, scorer, backbone, detector.device, 0)
    )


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
    return replace(sample, arrays=arrays[positions])
