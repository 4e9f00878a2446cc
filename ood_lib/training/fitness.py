"""Does a classifier that was trained elsewhere suit the labelled images, as we hand them over?"""

from __future__ import annotations

import math
import warnings
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from ood_lib.models.inference import layers_and_logits
from ood_lib.models.own import OwnNetwork
from ood_lib.models.parts import Readable
from ood_lib.models.preparation import IMAGENET, of_timm
from ood_lib.support.errors import InputError
from ood_lib.training.model import Model

FEWEST_TO_JUDGE, MOST_TO_JUDGE = 30, 128
CLEARLY_BETTER = 0.15  # in accuracy
WORKS = 0.7  # an accuracy that no untrained network reaches by luck


def _predicted(network: Readable, inputs: torch.Tensor) -> np.ndarray:
    return layers_and_logits(network, inputs)[-1].argmax(1).numpy()


def checked_accuracy(
    network: Readable, model: Model, inputs: torch.Tensor, targets: np.ndarray, classes: np.ndarray
) -> float | None:
    """On some of the images; None without labels. Stops where another reading does far better."""
    published = getattr(model.module, "pretrained_cfg", None)
    is_open = isinstance(network, OwnNetwork) and not model.is_scaling_stated and inputs.ndim == 4
    is_open = is_open and bool(inputs[:MOST_TO_JUDGE].min() >= 0)  # else they are normalised
    if len(targets) < FEWEST_TO_JUDGE or not targets.any():
        if is_open and published:
            warnings.warn(
                f"{model} gets images in 0-1, and too few labels could check that. If it was "
                f"trained as timm specifies, use classifier(module, mean={published.get('mean')}, "
                f"std={published.get('std')}); if not, mean=0.",
                stacklevel=2,
            )
        return None
    rows = np.random.default_rng(0).permutation(len(targets))[:MOST_TO_JUDGE]
    inputs, targets = inputs[rows], targets[rows]
    predicted = _predicted(network, inputs)
    accuracy = float(np.mean(predicted == targets))
    to_beat = max(WORKS, accuracy + max(CLEARLY_BETTER, 1.5 / math.sqrt(len(rows))))
    if to_beat > 1:
        return accuracy

    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (predicted, targets), 1)
    outputs, matched = linear_sum_assignment(counts, maximize=True)
    if (reordered := counts[outputs, matched].sum() / len(rows)) >= to_beat:
        order = getattr(network, "order", None) or outputs
        raise InputError(
            f"{model} classifies {accuracy:.0%} of the known images correctly, but {reordered:.0%} "
            "with its outputs in another order. State that, as in "
            f"classifier(module, classes={classes[matched][np.argsort(order)].tolist()})."
        )
    if isinstance(network, OwnNetwork) and is_open:
        given, usual = network.preparation, of_timm(published) if published else IMAGENET
        if len(usual.mean) in (1, given.channels):
            network.preparation = replace(given, mean=usual.mean, std=usual.std)
            normalised = np.mean(_predicted(network, inputs) == targets)
            network.preparation = given
            if normalised >= to_beat:
                raise InputError(
                    f"{model} classifies {accuracy:.0%} of the known images correctly in 0-1, but "
                    f"{normalised:.0%} once they are normalised. State that, as in "
                    f"classifier(module, mean={usual.mean}, std={usual.std})."
                )
    return accuracy
