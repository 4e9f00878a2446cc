"""How well scores separate unknown images from known ones.

Each function takes ``is_ood`` and scores in which higher means more likely OOD. OOD is the
positive class, unless the name says otherwise. Tied scores fall on one side of a threshold.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from ood_lib.errors import InputError

__all__ = [
    "all_metrics",
    "aupr",
    "auroc",
    "detection_accuracy",
    "fpr_at_95_tpr",
    "tnr_at_95_tpr_id_positive",
]


def _checked(is_ood: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    truth, values = np.asarray(is_ood), np.asarray(scores, dtype=np.float64)
    if truth.ndim != 1 or truth.shape != values.shape:
        raise InputError(
            f"is_ood has shape {truth.shape} and the scores {values.shape}. Give one of each "
            "for every image."
        )
    if not np.isin(truth, (0, 1)).all():
        raise InputError("is_ood must hold only true and false, or 1 and 0.")
    if np.isnan(values).any():
        raise InputError("Some scores are NaN. Leave out the images that were not scored.")
    truth = truth.astype(bool)
    if truth.all() or not truth.any():
        absent = "OOD" if not truth.any() else "ID"
        raise InputError(f"There are no {absent} images. A metric needs both ID and OOD images.")
    # Ranks keep the order and the ties, and let infinite scores through.
    return truth, np.unique(values, return_inverse=True)[1]


def roc(is_ood: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates at every threshold."""
    return metrics.roc_curve(*_checked(is_ood, scores), drop_intermediate=False)[:2]


def auroc(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The chance that an OOD image outscores an ID image, a tie counting half."""
    return float(metrics.roc_auc_score(*_checked(is_ood, scores)))


def aupr(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """Average precision. Constant scores give the OOD share."""
    return float(metrics.average_precision_score(*_checked(is_ood, scores)))


def fpr_at_95_tpr(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The share of ID images flagged when at least 95% of the OOD images are."""
    false_rate, true_rate = roc(is_ood, scores)
    return float(false_rate[true_rate >= 0.95].min())


def tnr_at_95_tpr_id_positive(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The share of OOD images flagged when at least 95% of the ID images pass (Mariani et al.)."""
    truth, ranks = _checked(is_ood, scores)
    return 1 - fpr_at_95_tpr(~truth, -ranks)


def detection_accuracy(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The best mean of the two classes' accuracies over all thresholds (Lee et al., 2018)."""
    false_rate, true_rate = roc(is_ood, scores)
    return float(((true_rate + 1 - false_rate) / 2).max())


def all_metrics(is_ood: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    return {metric.__name__: metric(is_ood, scores) for metric in METRICS}


METRICS = (auroc, aupr, fpr_at_95_tpr, tnr_at_95_tpr_id_positive, detection_accuracy)
