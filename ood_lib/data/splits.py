"""Seeded splits that keep each class's share."""

from __future__ import annotations

import numpy as np


def stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle in which every prefix has the classes in their overall proportions."""
    random = np.random.default_rng(seed)
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        position[members] = (np.arange(len(members)) + random.random()) / len(members)
    return np.argsort(position, kind="stable")


def spare_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A stratified order of the images that can be held out: all but one of each class."""
    order = stratified_order(labels, seed)
    _, first_of_class = np.unique(labels[order], return_index=True)
    return np.delete(order, first_of_class)[::-1]


def hold_out(labels: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices (kept, held out). Every class keeps at least one image."""
    held = np.sort(spare_order(labels, seed)[: max(1, round(share * len(labels)))])
    return np.setdiff1d(np.arange(len(labels)), held), held
