"""Find the images that a collection holds twice, also when one was saved again at another size."""

from __future__ import annotations

import numpy as np

from ood_lib.images.resizing import resize

SIDE = 32
# Of an image's own contrast. Neighbouring slices of one scan, and exposures, lie further apart.
TOLERANCE = 0.05
BLOCK = 1000


def is_repeat(images: np.ndarray) -> np.ndarray:
    """For each image, whether an earlier one is the same."""
    rows = resize(images, SIDE, SIDE, "box").reshape(len(images), -1).astype(np.float64)
    squares, limit = (rows**2).sum(1), TOLERANCE**2 * rows.var(1) * rows.shape[1]
    found = np.zeros(len(rows), bool)
    for start in range(0, len(rows), BLOCK):
        block, stop = slice(start, start + BLOCK), start + BLOCK
        distance = squares[block, None] + squares[:stop] - 2 * rows[block] @ rows[:stop].T
        found[block] = np.tril(distance <= limit[block, None], start - 1).any(1)
    return found
