"""Which of these new images are of a kind I never trained on?"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ood_lib.calibration import Scored
from ood_lib.detectors.base import Detector
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.device import choose_device
from ood_lib.errors import InputError, check_seed
from ood_lib.features.backbones import Backbone
from ood_lib.features.extraction import extracting_on
from ood_lib.images.reading import read_table
from ood_lib.images.review import read_confirmed
from ood_lib.images.table import ImageTable
from ood_lib.screening.alone import without_suspects
from ood_lib.screening.batch import Batch, require_readable
from ood_lib.screening.calibrated import CalibratedDetector
from ood_lib.screening.collection import features_of
from ood_lib.screening.decision import Promise, decide, decide_alone
from ood_lib.screening.evidence import Evidence, counted, describe
from ood_lib.screening.known import KnownImages
from ood_lib.screening.patches import PatchScorer, by_patches, check_look, suits_patches
from ood_lib.screening.result import Detection
from ood_lib.screening.roles import Known, by_folds, by_split, enough_calibration
from ood_lib.screening.sample import Sample, grouped
from ood_lib.screening.scorer import Scorer, chosen_detector
from ood_lib.storage import PathLike, make_folder

FEWEST_KNOWN = 4


def detect(
    train: Any,
    new: Any,
    *,
    labels: Any = None,
    fdr: float | None = None,
    fpr: float | None = None,
    model: str | nn.Module | Backbone | None = None,
    detector: str | Detector | None = None,
    look: str | None = None,
    groups: Any = None,
    confirmed: Any = None,
    out: PathLike | None = None,
    seed: int = 0,
    device: str | None = None,
    scheduler: str | None = None,
) -> Detection:
    """Flag the images in ``new`` that are of no kind in ``train``.

    Each is a folder, or images or feature vectors in memory. A training folder's subfolders are
    its classes; for arrays, give ``labels`` or ``train=(images, labels)``. Labels are optional.
    Given one collection twice, it finds the odd images in it.

    ``fdr`` (0.1 unless ``fpr`` is given) bounds the expected share of false flags among the
    flags; ``fpr`` bounds the share of known images that are flagged. Both assume that the
    batch's known images come from the same source as the training images.

    ``model`` is a frozen backbone (dinov2-small), or the name of a network to train from scratch.
    ``detector`` is a name, or a detector of which a copy is fitted (kernel-reto).
    ``look`` is "whole", or "patches" for small defects (patches for one class of like parts).
    ``groups`` says which images show one patient or object: a regular expression that finds the
    group in a path, or ``(groups of train, groups of new)``.
    ``confirmed`` is a review.csv, or a list of them, whose images are added to the known ones.
    With ``out``, scores.csv, report.html, kinds.csv and summary.json are written there.
    With ``scheduler``, the address of a Dask cluster, the backbone runs there.
    """
    if scheduler is not None:
        given_arguments: dict[str, Any] = locals() | {"scheduler": None}
        with extracting_on(scheduler):
            return detect(**given_arguments)
    promise, chosen_device = Promise.of(fdr, fpr), choose_device(device)
    check_seed(seed)
    chosen = chosen_detector(detector, model, seed, device)
    pattern, given = _read_groups(groups)
    training = read_table(train, "train", labels=labels, skip=[new, out], groups=given[0])
    new_images = training
    if new is not train:
        new_images = read_table(new, "new", skip=[train, out], known=training, groups=given[1])
    additions = read_confirmed(confirmed, training, [new_images])
    scorer, backbone = Scorer.unfitted(chosen, training, chosen_device)
    check_look(look, detector is None and scorer.shape is None, backbone)
    if out is not None:
        make_folder(out)

    known, skipped = _read(training, "training", backbone, chosen_device)
    features, classes = features_of(new_images, backbone, chosen_device), len(known.classes)
    if detector is None and classes == 1 and scorer.detector.name == "reto":  # which needs two
        scorer = Scorer(KernelRETO(None, seed=seed, device=device))
    is_kernel = type(scorer.detector) is KernelRETO
    if look is None and detector is None and is_kernel and suits_patches(known, backbone):
        look = "patches"
    is_alone = is_kernel and set(features.fingerprints) == set(known.fingerprints)
    warnings = training.warnings + _label_warnings(known, look)
    if additions is not None and is_alone:
        raise InputError("One collection alone has no known images to add to. Leave out confirmed.")
    if additions is not None:
        known, lost = _with_confirmed(known, additions, backbone, chosen_device)
        warnings += additions.warnings + _skip_warnings(lost, "confirmed")
    warnings += _skip_warnings(skipped, "training")

    batch, rows = Batch.of(new_images, features, known, is_alone), known.distinct()
    if is_alone:  # in the batch's order
        by_print = {known.fingerprints[row]: row for row in rows}
        rows = np.array([by_print[each] for each in features.fingerprints[batch.tested]])
        (known_sample,) = grouped([known.sample(rows)], pattern)
        sample = replace(batch.sample(batch.tested), groups=known_sample.groups)
    else:
        known_sample, sample = grouped([known.sample(rows), batch.sample(batch.tested)], pattern)
    known_sample, ungrouped = _enough(known_sample, ~known.is_confirmed[rows])
    distinct = Known(known_sample, known.targets[rows], known.is_confirmed[rows])

    fitted: Scorer | PatchScorer = scorer
    if look == "patches":
        assert backbone is not None
        fitted, trial = by_patches(distinct, None if is_alone else sample, backbone, seed, device)
    elif isinstance(scorer.detector, KernelRETO) and is_kernel:
        if is_alone:
            trial = without_suspects(scorer.detector, distinct)
        else:
            trial = by_folds(scorer.detector, distinct, sample)
    else:
        wanted = enough_calibration(len(sample), promise.rate)
        trial = by_split(scorer, distinct, sample, wanted, seed)

    scored: Scored = trial.batch
    if is_alone:
        decision = decide_alone(scored.scores, sample.groups, promise)
    else:
        # A single split keeps to the rule that is proven, and confirmed images need the margin.
        adaptive = is_kernel and not distinct.is_confirmed.any()
        barred = known.like_confirmed(sample.vectors)
        decision = decide(
            trial.calibration, scored, sample.groups, promise, len(rows), adaptive, barred
        )
    facts = {
        "New images": describe(new),
        "Known images": f"{describe(train)}: {_census(known, distinct)}",
        "Their roles": trial.roles,
    }
    evidence = Evidence(
        batch, sample, promise, trial.calibration, decision, facts, skipped, is_alone
    )
    calibrated = CalibratedDetector(fitted, backbone, known, trial.for_later)
    return calibrated._conclude(evidence, scored, warnings + ungrouped, out)


def _read_groups(groups: Any) -> tuple[str | None, tuple[Any, Any]]:
    if groups is None or isinstance(groups, str):
        return groups, (None, None)
    if not isinstance(groups, tuple | list) or len(groups) != 2:
        raise InputError(
            "groups must be a regular expression, or a pair: (a group for each training image, "
            "a group for each new image)."
        )
    return None, (groups[0], groups[1])


def _read(
    images: ImageTable, what: str, backbone: Backbone | None, device: torch.device
) -> tuple[KnownImages, dict[str, str]]:
    """Also the files that were skipped, with the reasons."""
    features = features_of(images, backbone, device)
    require_readable(images, features, what)
    skipped = {images.names[at]: reason for at, reason in features.problems.items()}
    return KnownImages.of(images, features), skipped | images.skipped


def _with_confirmed(
    known: KnownImages, images: ImageTable, backbone: Backbone | None, device: torch.device
) -> tuple[KnownImages, dict[str, str]]:
    confirmed, skipped = _read(images, "confirmed", backbone, device)
    if confirmed.vectors.shape[1] != known.vectors.shape[1]:
        raise InputError("confirmed has other features than train. Extract both in the same way.")
    return known.joined(confirmed), skipped


def _enough(known: Sample, is_fair: np.ndarray) -> tuple[Sample, list[str]]:
    if (count := int(is_fair.sum())) < FEWEST_KNOWN:
        raise InputError(
            f"There are {count} distinct readable training images. Give at least {FEWEST_KNOWN}; "
            "hundreds are needed for useful flags."
        )
    if (groups := len(np.unique(known.groups[is_fair]))) >= FEWEST_KNOWN:
        return known, []
    return replace(known, groups=np.arange(len(known))), [
        f"The training images form only {counted(groups, 'group', 'groups')}, such as copies, a "
        "burst or one object. They were taken as separate, so the stated rate does not hold. Add "
        "images of other objects."
    ]


def _census(known: KnownImages, distinct: Known) -> str:
    count, groups = len(distinct.targets), distinct.sample.group_count
    text = f"{count:,} in {counted(len(known.classes), 'class', 'classes')}"
    if confirmed := int(distinct.is_confirmed.sum()):
        text += f", with {confirmed:,} confirmed"
    if groups < count:
        text += f"; they count as {groups:,}, because some are copies or views of one thing"
    if repeats := len(known.targets) - count:
        text += f"; {repeats:,} exact repeats were left out"
    return text


def _label_warnings(known: KnownImages, look: str | None) -> list[str]:
    classes, count = len(known.classes), len(known.targets)
    if classes == 1 and look != "patches":
        return [
            "The training images have one class or no labels, so a detector that needs no labels "
            "was used. If they are of several kinds, a subfolder for each can improve the result."
        ]
    if classes > max(count - 2, FEWEST_KNOWN - 2):
        raise InputError(
            "Nearly every training image is in a class of its own. Put the images of one kind "
            "in one subfolder, or all of them in one folder."
        )
    if classes > 1 and "" in known.classes:
        loose = np.sum(known.targets == known.classes.index(""))
        return [
            f"{loose:,} training image(s) lie outside the class folders, and count as one more "
            "class with no name. Move them into their folders."
        ]
    return []


def _skip_warnings(skipped: dict[str, str], what: str) -> list[str]:
    return [
        f"{len(skipped):,} {what} file(s) were skipped, such as {name}: {reason}."
        for name, reason in list(skipped.items())[:1]
    ]
