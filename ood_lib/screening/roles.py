"""Divide the known images between training and the two kinds of calibration."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ood_lib.data.splits import spare_order
from ood_lib.errors import InputError

FEWEST_KNOWN = 4
CALIBRATION_SHARE, RESERVE_SHARE = 0.4, 0.1
SMALL_BATCH_CALIBRATION = 500
MOST_RESERVED = 2000


class Roles(NamedTuple):
    training: np.ndarray
    calibration: np.ndarray  # mixed into the batch
    reserve: np.ndarray  # never seen by the detector: calibrates later images


def assign_roles(labels: np.ndarray, batch: int, seed: int, rate: float) -> Roles:
    """Disjoint and stratified. Every class keeps an image for training."""
    count, spare = len(labels), spare_order(labels, seed)
    if count < FEWEST_KNOWN:
        raise InputError(
            f"There are {count} distinct readable training images. Give at least {FEWEST_KNOWN}; "
            "hundreds are needed for useful flags."
        )
    if len(spare) < 2:
        raise InputError(
            "Nearly every training image is in a class of its own. Put the images of one kind "
            "in one subfolder, or all of them in one folder."
        )
    reserve = min(math.ceil(RESERVE_SHARE * count), MOST_RESERVED, len(spare) // 2)
    # With batch / rate calibration images even a lone image can be flagged; more add little.
    enough = max(SMALL_BATCH_CALIBRATION, math.ceil(batch / rate))
    calibration = min(int(CALIBRATION_SHARE * count), enough)
    held = spare[: reserve + calibration]
    return Roles(np.setdiff1d(np.arange(count), held), held[reserve:], held[:reserve])
