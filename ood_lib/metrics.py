"""How well scores separate unknown images from known ones, and errors from right answers.

A higher score means more likely OOD. OOD is the positive class, unless the name says otherwise.
Tied scores fall on one side of a threshold.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from ood_lib.support.errors import InputError

__all__ = [
    "all_metrics",
    "aupr",
    "aurc",
    "auroc",
    "detection_accuracy",
    "fpr_at_95_tpr",
    "risk_coverage",
    "tnr_at_95_tpr_id_positive",
]


def _ranked(name: str, flags: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    truth, values = np.asarray(flags), np.asarray(scores, dtype=np.float64)
    if truth.ndim != 1 or truth.shape != values.shape or not len(truth):
        raise InputError(
            f"{name} has shape {truth.shape} and the scores {values.shape}. Give one of each "
            "for every image."
        )
    if not np.isin(truth, (0, 1)).all():
        raise InputError(f"{name} must hold only true and false, or 1 and 0.")
    if np.isnan(values).any():
        raise InputError("Some scores are NaN. Leave out the images that were not scored.")
    # Ranks keep the order and the ties, and let infinite scores through.
    return truth.astype(bool), np.unique(values, return_inverse=True)[1]


def _checked(is_ood: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    truth, ranks = _ranked("is_ood", is_ood, scores)
    if truth.all() or not truth.any():
        absent = "OOD" if not truth.any() else "ID"
        raise InputError(f"There are no {absent} images. A metric needs both ID and OOD images.")
    return truth, ranks


def roc(is_ood: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates at every threshold, from the arguments of ``auroc``."""
    return metrics.roc_curve(*_checked(is_ood, scores), drop_intermediate=False)[:2]


def auroc(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The area under the ROC curve: the chance that an OOD image outscores an ID image.

    Parameters
    ----------
    is_ood : array of bool, shape (N,)
        True for each OOD image. Both kinds must occur.
    scores : array of float, shape (N,)
        Higher means more likely OOD. A tie counts half.

    Returns
    -------
    float
        1 for a perfect ranking, and 0.5 for guessing.

    Examples
    --------
    >>> auroc([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.75
    """
    return float(metrics.roc_auc_score(*_checked(is_ood, scores)))


def aupr(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The area under the precision-recall curve, as average precision.

    Parameters
    ----------
    is_ood, scores : arrays of shape (N,)
        True for each OOD image, and a score that is higher for those.

    Returns
    -------
    float
        1 for a perfect ranking, and the OOD share for guessing.

    Examples
    --------
    >>> aupr([0, 0, 0, 1], [0.1, 0.6, 0.2, 0.4])
    0.5
    """
    return float(metrics.average_precision_score(*_checked(is_ood, scores)))


def fpr_at_95_tpr(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The share of ID images flagged when at least 95% of the OOD images are.

    Parameters
    ----------
    is_ood, scores : arrays of shape (N,)
        True for each OOD image, and a score that is higher for those.

    Returns
    -------
    float
        Lower is better. Papers that take ID as the positive class print another figure under
        this name: 1 - ``tnr_at_95_tpr_id_positive``.

    Examples
    --------
    >>> fpr_at_95_tpr([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.5
    """
    false_rate, true_rate = roc(is_ood, scores)
    return float(false_rate[true_rate >= 0.95].min())


def tnr_at_95_tpr_id_positive(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The share of OOD images flagged when at least 95% of the ID images pass (Mariani et al.).

    Parameters
    ----------
    is_ood, scores : arrays of shape (N,)
        True for each OOD image, and a score that is higher for those.

    Returns
    -------
    float
        Higher is better.

    Examples
    --------
    >>> tnr_at_95_tpr_id_positive([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.5
    """
    truth, ranks = _checked(is_ood, scores)
    return 1 - fpr_at_95_tpr(~truth, -ranks)


def detection_accuracy(is_ood: ArrayLike, scores: ArrayLike) -> float:
    """The mean of the accuracies on ID and on OOD images, at the best threshold (Lee et al., 2018).

    Parameters
    ----------
    is_ood, scores : arrays of shape (N,)
        True for each OOD image, and a score that is higher for those.

    Returns
    -------
    float
        From 0.5 to 1.

    Examples
    --------
    >>> detection_accuracy([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.75
    """
    false_rate, true_rate = roc(is_ood, scores)
    return float(((true_rate + 1 - false_rate) / 2).max())


METRICS = (auroc, aupr, fpr_at_95_tpr, tnr_at_95_tpr_id_positive, detection_accuracy)


def all_metrics(is_ood: ArrayLike, scores: ArrayLike) -> dict[str, float]:
    """Every metric of OOD detection in this module.

    Parameters
    ----------
    is_ood, scores : arrays of shape (N,)
        True for each OOD image, and a score that is higher for those.

    Returns
    -------
    dict
        Each value under the name of its function.

    Examples
    --------
    >>> all_metrics([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])["auroc"]
    0.75
    """
    return {metric.__name__: metric(is_ood, scores) for metric in METRICS}


def risk_coverage(is_wrong: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The error rate of a classifier that abstains on the images with the highest scores.

    Parameters
    ----------
    is_wrong : array of bool, shape (N,)
        True where an answer would be an error: the class is wrong, or the image is unknown.
        That is ``is_ood | (predicted != labels)``.
    scores : array of float, shape (N,)
        The classifier answers where the score is at most a threshold.

    Returns
    -------
    coverage : array
        The share of images answered, with each distinct score as the threshold. It rises to 1.
    risk : array
        The share of those answers that are wrong.

    Examples
    --------
    >>> coverage, risk = risk_coverage([0, 1, 0, 1], [0.1, 0.2, 0.2, 0.9])
    >>> coverage.tolist(), risk.round(2).tolist()
    ([0.25, 0.75, 1.0], [0.0, 0.33, 0.5])
    """
    wrong, ranks = _ranked("is_wrong", is_wrong, scores)
    answered = np.bincount(ranks).cumsum()
    errors = np.bincount(ranks, weights=wrong).cumsum()
    return answered / len(ranks), errors / answered


def aurc(is_wrong: ArrayLike, scores: ArrayLike) -> float:
    """The area under the risk-coverage curve: the mean risk, with each score as the threshold.

    Parameters
    ----------
    is_wrong, scores : arrays of shape (N,)
        True for a wrong class or an unknown image, and a score that is higher for those.

    Returns
    -------
    float
        Lower is better. Guessing gives the error rate, and even a perfect ranking is above 0 if
        there are errors, so compare on the same images only.

    Examples
    --------
    >>> aurc([0, 0, 0, 1], [0.1, 0.2, 0.3, 0.9])
    0.0625
    """
    coverage, risk = risk_coverage(is_wrong, scores)
    return float(np.diff(coverage, prepend=0) @ risk)
