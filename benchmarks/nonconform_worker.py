"""Reads the path of a draw on each line, and prints the flags that nonconform gives it."""

import json
import logging
import sys

import numpy as np
from nonconform import ConformalDetector, CrossValidation
from sklearn.base import BaseEstimator


class Neighbours(BaseEstimator):
    """Minus the mean cosine with the three nearest training images."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, vectors, y=None):
        self.vectors_ = vectors
        return self

    def decision_function(self, vectors):
        return -np.sort(vectors @ self.vectors_.T)[:, -3:].mean(axis=1)


logging.disable(logging.WARNING)
for line in sys.stdin:
    draw = np.load(line.strip())
    detector = ConformalDetector(
        Neighbours(),
        CrossValidation(10),
        score_polarity="higher_is_anomalous",
        seed=int(draw["seed"]),
    )
    flags = detector.fit(draw["train"]).select(draw["batch"], alpha=0.1, method="storey")
    print(json.dumps(flags.tolist()), flush=True)
