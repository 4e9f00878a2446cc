"""Which of these new images are of a kind I never trained on?"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from torch import nn

from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.detectors.registry import detector_class
from ood_lib.detectors.shared.base import Detector
from ood_lib.features.backbones import DEFAULT_BACKBONE, Backbone
from ood_lib.features.extraction import extracting_on
from ood_lib.features.finding import frozen
from ood_lib.images.containers import transforms_at_random
from ood_lib.images.reading import read_table
from ood_lib.images.review import read_confirmed
from ood_lib.images.table import ImageTable
from ood_lib.screening.any_detector import PIXELS, DetectorScorer
from ood_lib.screening.calibrated import CalibratedDetector
from ood_lib.screening.decision import TargetRate
from ood_lib.screening.embedding import KnownImages, embed_batch, embed_known
from ood_lib.screening.files import check_output
from ood_lib.screening.groups import copy_radius, grouped
from ood_lib.screening.kernel_scorer import KernelScorer
from ood_lib.screening.patches import PatchScorer, suits_patches
from ood_lib.screening.result import Detection, delivered
from ood_lib.screening.scorer import Scorer
from ood_lib.screening.screen import KnownSide, screen
from ood_lib.support.device import choose_device
from ood_lib.support.errors import InputError, check_choice, check_seed
from ood_lib.support.progress import say
from ood_lib.support.storage import PathLike
from ood_lib.training.model import resolve

SMALLEST_WITH_TEXTURE = 48  # pixels


def detect(
    train: Any,
    new: Any,
    *,
    labels: Any = None,
    fdr: float | None = None,
    fpr: float | None = None,
    model: Any = None,
    held_out: bool = False,
    detector: str | Detector | None = None,
    look: str | None = None,
    groups: Any = None,
    confirmed: Any = None,
    out: PathLike | None = None,
    seed: int = 0,
    device: str | None = None,
    scheduler: str | None = None,
) -> Detection[CalibratedDetector]:
    """Flag the images in ``new`` that are of no kind in ``train``, and say why.

    Parameters
    ----------
    train, new : path, array, list or Dataset
        The known and the new images, or their feature vectors; docs/images.md has the forms. A
        folder's subfolders are its classes. Given one collection twice, it finds the odd images.
    labels : array, optional
        The class of each known image, for a source that holds none. Classes help, but are optional.
    fdr : float, default 0.1
        The share of the flags that may be false, on average.
    fpr : float, optional
        In place of ``fdr``: the share of the batch's known images that may be flagged.
    model : str or nn.Module, default "dinov2-small"
        A frozen backbone, or the name of a network to train from scratch.
    held_out : bool, default False
        Says that the weights which you bring were trained on none of the images in ``train``.
        Otherwise those images may look more familiar than new ones, and no error rate is stated.
    detector : str or Detector, default "kernel-reto"
        A name, or a detector of which a copy is fitted.
    look : {"whole", "patches"}, optional
        "patches" finds small defects, and is the default for one class of like parts.
    groups : str or pair of arrays, optional
        Which images show one patient or object: a regular expression that finds the group in a
        path, or ``(groups of train, groups of new)``.
    confirmed : path or list of paths, optional
        Review files, whose images are added to the known ones.
    out : path, optional
        A folder for scores.csv, report.html, kinds.csv and summary.json.
    seed : int, default 0
        For the folds, and for any training.
    device : str, optional
        "cpu", "cuda" or "mps". By default, the best one present.
    scheduler : str, optional
        The address of a Dask cluster on which the backbone runs.

    Returns
    -------
    Detection
        With ``verdict``, ``outcome``, ``table``, ``flagged``, ``causes``, ``sensitivity``, and a
        ``detector`` for later images. ``help(result)`` has the rest.

    Examples
    --------
    >>> from ood_lib import load_setting
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> known = data.train_images, data.train_labels
    >>> result = detect(known, data.test_images, model="pixels")
    >>> result.outcome, bool(data.is_ood[result.flagged].mean() > 0.9)
    ('flagged', True)
    """
    target, chosen_device = TargetRate.of(fdr, fpr), choose_device(device)
    check_seed(seed)
    check_output(out, train, new)
    chosen = _chosen_detector(detector, model, seed, device)
    with extracting_on(scheduler):
        known_table, new_table, reviewed = _read(train, new, labels, groups, confirmed, out)
        backbone, scorer = _scorer(chosen, detector is None, known_table, seed, target)
        _check_look(look, backbone, scorer)
        known = embed_known(known_table, reviewed, backbone, chosen_device)
        radius = copy_radius(known)
        known = replace(_grouped(known, radius), bias=_bias(train, chosen, scorer, held_out))
        is_by_default = look is None and detector is None and suits_patches(known, backbone)
        if backbone and (look == "patches" or is_by_default):
            scorer = PatchScorer.on(backbone, device, seed)
        side = KnownSide(known, radius, scorer, backbone, device, seed)

        batch = embed_batch(new_table, known, backbone, chosen_device)
        own_scores = None
        if not len(batch.tested) and set(batch.known_twin.tolist()) >= set(range(len(known))):
            if known.confirmed:
                raise InputError(
                    "One collection alone has no known images to add to. Leave out confirmed."
                )
            own_scores = scorer.score_itself(known)
        facts = screen(side, batch, target, own_scores=own_scores)
    return delivered(Detection(facts, CalibratedDetector(side)), out)


def _read(
    train: Any, new: Any, labels: Any, groups: Any, confirmed: Any, out: PathLike | None
) -> tuple[ImageTable, ImageTable, int]:
    """The known and the new images, and how many of the last known ones come from reviews."""
    if groups is None or isinstance(groups, str):
        groups = groups, groups
    if not isinstance(groups, tuple | list) or len(groups) != 2:
        raise InputError(
            "groups must be a regular expression, or a pair: (a group for each training image, "
            "a group for each new image)."
        )
    known = batch = read_table(train, "train", labels=labels, groups=groups[0], skip=[new, out])
    say(known.understood)
    if new is not train:
        batch = read_table(new, "new", groups=groups[1], known=known, skip=[train, out])
        say(batch.understood)
    if len(set(known.labels.tolist())) > max(len(known) - 2, 2):
        raise InputError(
            "Nearly every training image is in a class of its own. Put the images of one kind "
            "in one subfolder, or all of them in one folder."
        )
    if (reviewed := read_confirmed(confirmed, known, [batch])) is None:
        return known, batch, 0
    say(reviewed.understood)
    return known + reviewed, batch, len(reviewed)


def _chosen_detector(detector: Any, model: Any, seed: int, device: str | None) -> Detector:
    """An unfitted detector with its ``model`` set."""
    if isinstance(model, nn.Module):  # in a detector it would be taken for a classifier
        model = frozen(model)
    is_network = resolve(model).build is not None
    if isinstance(detector, Detector):
        chosen = clone(detector)
        chosen.device = device or detector.device
    else:
        detector = detector or ("reto" if is_network else "kernel-reto")
        chosen = (detector if isinstance(detector, type) else detector_class(detector))()
        chosen.seed, chosen.device, chosen.model = seed, device, None
    if model is not None and not (is_network and resolve(chosen.model).module is not None):
        chosen.model = model
    return chosen


def _scorer(
    detector: Detector, is_default: bool, known: ImageTable, seed: int, target: TargetRate
) -> tuple[Backbone | None, Scorer]:
    """The backbone and the scorer that suit this detector and these images."""
    model, device, backbone = detector._model, choose_device(detector.device), None
    if model.build is not None:
        backbone = None if known.pictures is None else frozen(PIXELS)
        if is_default and len(set(known.labels.tolist())) == 1:  # RETO needs two classes
            return backbone, KernelScorer(backbone, seed)
        scorer = (
            DetectorScorer.on_pictures(detector, known) if backbone else DetectorScorer(detector)
        )
        return backbone, replace(scorer, seed=seed, rate=target.rate)
    if known.pictures is not None:
        backbone = (model.backbone or frozen(DEFAULT_BACKBONE)).pinned(device)
        if model.backbone and not backbone.is_pixels:
            say(f"model: {backbone.describe()}.")
    elif model.backbone is not None:
        raise InputError("Feature vectors need no backbone. Leave it out, or give images.")
    if type(detector) is not KernelRETO:
        scorer = DetectorScorer.on_features(detector, backbone, device)
        return backbone, replace(scorer, seed=seed, rate=target.rate)
    # An enlarged thumbnail's texture is that of the enlarging.
    if backbone and known.usual_side() >= SMALLEST_WITH_TEXTURE:
        backbone = backbone.with_texture()
    return backbone, KernelScorer(backbone, seed)


def _check_look(look: str | None, backbone: Backbone | None, scorer: Scorer) -> None:
    if look is not None:
        check_choice("look", look, ("whole", "patches"))
    if look == "patches" and (backbone is None or not isinstance(scorer, KernelScorer)):
        raise InputError(
            "look=patches compares the patches of pictures, as a frozen backbone sees them. Give "
            "pictures, and no detector or network."
        )


def _grouped(known: KnownImages, radius: float) -> KnownImages:
    known = grouped(known, radius)
    if len(np.unique(known.groups[~known.is_confirmed])) < 4:
        raise InputError(
            "There are under 4 distinct training images, with copies and groups counted once. "
            "Give at least 4; hundreds are needed for useful flags."
        )
    return known


def _bias(train: Any, detector: Detector, scorer: Scorer, held_out: bool) -> str | None:
    model = detector._model
    brings_weights = model.may_know_images or getattr(detector, "checkpoint", None) is not None
    uses_pixels_instead = model.build is not None and isinstance(scorer, KernelScorer)
    if brings_weights and not (held_out or uses_pixels_instead):
        return "seen"
    return "augmented" if transforms_at_random(train) else None
