"""Which of these new images are of a kind I never trained on?"""

from __future__ import annotations

from typing import Any

import numpy as np

from ood_lib.calibration import Calibration
from ood_lib.detectors.base import check_model
from ood_lib.device import choose_device
from ood_lib.errors import check_seed
from ood_lib.screening.batch import Batch, require_readable
from ood_lib.screening.calibrated import CalibratedDetector
from ood_lib.screening.collection import collect
from ood_lib.screening.decision import Promise
from ood_lib.screening.duplicates import distinct
from ood_lib.screening.known import KnownImages
from ood_lib.screening.result import Detection
from ood_lib.screening.roles import CALIBRATION_SHARE, assign_roles
from ood_lib.screening.scorer import Scorer, backbone_for, detector_for
from ood_lib.storage import PathLike, make_folder


def detect(
    train: Any,
    new: Any,
    *,
    labels: Any = None,
    fdr: float | None = None,
    fpr: float | None = None,
    model: str | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Detection:
    """Flag the images in ``new`` that are of no kind in ``train``.

    Each is a folder, or images or feature vectors in memory. A training folder's subfolders are
    its classes; for arrays, give ``labels`` or ``train=(images, labels)``. Labels are optional.

    ``fdr`` (0.1 unless ``fpr`` is given) bounds the expected share of false flags among the
    flags; ``fpr`` bounds the share of known images that are flagged. Both assume that the
    batch's known images come from the same distribution as the training images.

    ``model`` is a frozen backbone (dinov2-small), or a network that RETO trains from scratch.
    With ``out``, scores.csv and report.html are written there.
    """
    promise, chosen_device = Promise.of(fdr, fpr), choose_device(device)
    check_seed(seed)
    if model is not None:
        check_model(str(model))
    training = collect(train, "train", labels, skip=[new, out])
    new_images = collect(new, "new", skip=[train, out], scale=training.scale)
    backbone = backbone_for(model, training.pictures is not None)
    if out is not None:
        make_folder(out)

    features = training.features(backbone, chosen_device)
    require_readable(training, features, "training")
    known, rows = KnownImages.of(training, features), distinct(training, features)
    roles = assign_roles(known.targets[rows], len(new_images.names), seed, promise.rate)
    labelled, calibration, reserve = (rows[role] for role in roles)
    batch = Batch.of(new_images, new_images.features(backbone, chosen_device), known)

    # Shuffled, so that nothing that shapes the score can tell calibration images from new ones.
    pool = np.concatenate([known.vectors[calibration], batch.features.vectors[batch.tested]])
    np.random.default_rng(seed).shuffle(pool)
    classes = len(np.unique(known.targets[labelled]))
    scorer = Scorer(detector_for(model, classes, seed, device))
    scorer.fit(known.vectors[labelled], known.targets[labelled], pool)
    in_pool, held_back = (
        Calibration(*scorer.score(known.vectors[role]), known.targets[role])
        for role in (calibration, reserve)
    )
    calibrated = CalibratedDetector(scorer, backbone, known, held_back)

    skipped = {training.names[at]: reason for at, reason in features.problems.items()}
    skipped |= training.unlisted
    repeats = len(known.targets) - len(rows)
    facts = {
        "Known images": f"{len(rows):,} in {classes:,} class{'es' * (classes > 1)}"
        + (f", after leaving out {repeats:,} repeated" if repeats else ""),
        "Their roles": f"{len(labelled):,} for training, {len(calibration):,} to calibrate this "
        f"batch, {len(reserve):,} to calibrate later images",
    }
    result = calibrated._conclude(
        batch,
        in_pool,
        CALIBRATION_SHARE,
        promise,
        facts,
        training.cautions + _training_warnings(known, classes, skipped),
        skipped,
    )
    if out is not None:
        result.write(out)
    return result


def _training_warnings(known: KnownImages, classes: int, skipped: dict[str, str]) -> list[str]:
    warnings = []
    if classes == 1:
        warnings.append(
            "The training images have one class or no labels, so a detector that needs no labels "
            "was used. If they are of several kinds, a subfolder for each can improve the result."
        )
    elif "" in known.classes:
        loose = np.sum(known.targets == known.classes.index(""))
        warnings.append(
            f"{loose:,} training image(s) lie outside the class folders, and count as one more "
            "class with no name. Move them into their folders."
        )
    if skipped:
        name, reason = next(iter(skipped.items()))
        warnings.append(
            f"{len(skipped):,} training file(s) were skipped, such as {name}: {reason}."
        )
    return warnings
