"""The default detector's score for an image that is judged alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from ood_lib.calibration import Scored
from ood_lib.detectors.shared.geometry import ROWS_PER_BLOCK, nearest_apart, unit_length
from ood_lib.detectors.shared.kernel_formats import OldKernelModel, restored_model
from ood_lib.detectors.shared.kernel_novelty import Novelty, distance_to_nearest
from ood_lib.features.backbones import Backbone
from ood_lib.features.texture import Balance
from ood_lib.screening.embedding import KnownImages
from ood_lib.support.storage import Arrays, prefixed, under

# Chosen on the development data.
HEAD_START = 0.35  # of novelty over distance, in standard deviations
# The tokens of like images vary far less. Their distances would drown a subtle new class.
LEAST_DEVIATION = 0.15


@dataclass(frozen=True)
class Gate:
    """The larger of an image's novelty and its class token's distance to the nearest known one.

    A regression can claim a blatant stranger for its most varied class, which the distance sees.
    """

    balance: Balance
    model: Novelty | OldKernelModel
    tokens: np.ndarray | None = None  # of unit length; earlier releases went by novelty alone
    line: np.ndarray | None = None  # the slope and the offset that make a distance a score

    @classmethod
    def fit(cls, known: KnownImages, backbone: Backbone | None) -> Gate:
        balance, tokens = Balance.fit(known.vectors, backbone), unit_length(known.tokens)
        model = Novelty.fit(balance(known.vectors), known.targets, known.groups)
        distances = nearest_apart(tokens, known.groups, len(model.own_points)).clip(max=2)
        slope = 1 / max(distances.std(), LEAST_DEVIATION)
        line = np.array([slope, -slope * distances.mean() - HEAD_START], np.float32)
        return cls(balance, model, tokens.astype(np.float32), line)

    def score(self, vectors: np.ndarray) -> Scored:
        scores, classes = self.model.score(self.balance(vectors))
        if self.tokens is not None:
            blocks = torch.from_numpy(vectors).split(ROWS_PER_BLOCK)
            scores = np.maximum(scores, torch.cat(list(map(self.by_distance, blocks))).numpy())
        return Scored(scores, classes)

    def by_distance(self, vectors: torch.Tensor) -> torch.Tensor:
        tokens, (slope, offset) = torch.as_tensor(self.tokens), torch.as_tensor(self.line)
        directions = functional.normalize(vectors[:, : tokens.shape[1]].double(), eps=1e-100)
        return slope * distance_to_nearest(directions.float() @ tokens.T) + offset

    def left_out(self, labels: np.ndarray) -> np.ndarray:
        """The scores of the model's exact images, each without the known images of its label."""
        assert isinstance(self.model, Novelty)
        assert self.tokens is not None
        assert self.line is not None
        novelty = self.model.without_fold(labels).scores
        distances = nearest_apart(self.tokens, labels, len(novelty)).clip(max=2)
        return np.maximum(novelty, np.polyval(self.line, distances))

    def state(self) -> Arrays:
        arrays = prefixed("balance", self.balance.state()) | prefixed("model", self.model.state())
        return arrays | {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}

    @classmethod
    def restored(cls, state: Arrays) -> Gate:
        model = restored_model(under("model", state))
        return cls(
            Balance(**under("balance", state)), model, state.get("tokens"), state.get("line")
        )
