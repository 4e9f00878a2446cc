"""Kernel RETO's first half: how unlike the labelled images is an image, on its own?"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from ood_lib.detectors.kernel_ridge import ROWS_PER_BLOCK, KernelRidge, LeaveOut, kernel
from ood_lib.storage import Arrays, prefixed, under

# Farther than this, in the labelled images' spreads, every kernel value is 0 anyway.
FARTHEST = 1000
FEW_CLASSES = 200
CLASS_PRIOR = 3  # images' worth of the overall mean in each class's own


@dataclass(frozen=True)
class Constants:
    """Chosen on the development data. Scores are in standard deviations of known images."""

    sharpness: float = 0.4  # of the kernel, for features with a mean squared length of 1
    ridge: float = 0.15
    # Of the variance, the distance to the nearest image, and the best class score.
    novelty_weights: tuple[float, ...] = (0.85, 0.45, -2.0)
    thin_bonus: float = 6.0  # over a class's size: the share by which its scores are raised
    batch_ridge: float = 0.7
    batch_weight: float = 150.0
    label_weight: float = 19.0
    fine_classes: int = 15  # with more, kinds are narrower than the kernel, and the label fades
    threshold: float = 4.0  # the score that earns half the label
    slope: float = 0.62
    rounds: int = 6


def group_sizes(groups: np.ndarray) -> torch.Tensor:
    """Times a ridge, they give a group the pull of one image."""
    _, member_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return torch.from_numpy(sizes[member_of]).float()


@dataclass
class KnownModel:
    """A regression of the classes. Over its own images, each left out with its group, novelty
    has mean 0 and deviation 1."""

    constants: Constants
    vectors: torch.Tensor
    targets: torch.Tensor
    groups: torch.Tensor
    class_scales: torch.Tensor = field(default_factory=torch.Tensor)
    weights: torch.Tensor = field(default_factory=torch.Tensor)
    offset: torch.Tensor = field(default_factory=torch.Tensor)

    def fit(self) -> KnownModel:
        regression, groups = self.regression, self.groups.numpy()
        left_out = LeaveOut(regression.precision, regression.ridges, groups)
        # A thin or a mixed class gets lower scores. Each is measured against its own usual one.
        class_scores = left_out.mean(self.one_hot, self.class_weights)
        counts = self.one_hot.sum(0).clamp(min=1)
        own = (class_scores * self.one_hot).sum(0)
        usual = (own + CLASS_PRIOR * own.sum() / counts.sum()) / (counts + CLASS_PRIOR)
        # A few images cover less of their class than they seem to, and get the benefit of that.
        self.class_scales = (1 + self.constants.thin_bonus / counts.clamp(min=10)) / usual.clamp(
            min=0.1
        )

        likeness = self.likeness(regression.points)
        likeness[self.groups[:, None] == self.groups] = -1
        parts = self._parts(left_out.variance, likeness.amax(1), class_scores)
        weights = torch.tensor(self.constants.novelty_weights) / _deviation(parts)
        self.weights = weights / _deviation(parts @ weights)
        self.offset = -(parts @ self.weights).mean()
        self.left_out = parts @ self.weights + self.offset, self.best_class(class_scores)
        return self

    def state(self) -> Arrays:
        # The constants are stored, so that new defaults leave saved detectors as they were.
        constants = {name: np.array(value) for name, value in asdict(self.constants).items()}
        learnt = {each.name: getattr(self, each.name).numpy() for each in fields(self)[1:]}
        return prefixed("constants", constants) | prefixed("known", learnt)

    @classmethod
    def restored(cls, state: Arrays) -> KnownModel:
        constants = Constants(**{name: v.tolist() for name, v in under("constants", state).items()})
        return cls(
            constants, **{name: torch.tensor(v) for name, v in under("known", state).items()}
        )

    @cached_property
    def _frame(self) -> tuple[torch.Tensor, float]:
        vectors = self.vectors.double()
        spread = float(vectors.var(0, correction=0).sum().sqrt())
        return vectors.mean(0), spread or 1.0

    def points(self, vectors: torch.Tensor) -> torch.Tensor:
        centre, spread = self._frame
        placed = ((vectors - centre) / spread).clamp(-FARTHEST, FARTHEST)
        return placed.float() * self.constants.sharpness**0.5

    @cached_property
    def regression(self) -> KernelRidge:
        ridges = self.constants.ridge * group_sizes(self.groups.numpy())
        return KernelRidge(self.points(self.vectors), ridges)

    @cached_property
    def one_hot(self) -> torch.Tensor:
        return functional.one_hot(self.targets).float()

    @cached_property
    def class_weights(self) -> torch.Tensor:
        """The precision times ``one_hot``, in the way that is quicker for this many classes."""
        if self.one_hot.shape[1] <= FEW_CLASSES:
            return self.regression.solve(self.one_hot)
        weights = torch.zeros(self.one_hot.T.shape)
        return weights.index_add_(0, self.targets, self.regression.precision).T

    @property
    def label_weight(self) -> float:
        constants = self.constants
        return constants.label_weight * min(1, constants.fine_classes / self.one_hot.shape[1])

    def likeness(self, points: torch.Tensor) -> torch.Tensor:
        """The cosine with each labelled image."""
        return functional.normalize(points) @ functional.normalize(self.regression.points).T

    def _parts(
        self, variance: torch.Tensor, likeness: torch.Tensor, class_scores: torch.Tensor
    ) -> torch.Tensor:
        distance = (2 - 2 * likeness).clamp(min=0).sqrt()
        best = (class_scores * self.class_scales).amax(1) * (class_scores.shape[1] > 1)
        return torch.stack([variance, distance, best], dim=1)

    def novelty(
        self, variance: torch.Tensor, likeness: torch.Tensor, class_scores: torch.Tensor
    ) -> torch.Tensor:
        return self._parts(variance, likeness, class_scores) @ self.weights + self.offset

    def best_class(self, class_scores: torch.Tensor) -> torch.Tensor:
        return (class_scores * self.class_scales).argmax(1)

    def judge(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The novelty and the best class of images that it was not fitted on."""
        regression, found = self.regression, []
        for block in vectors.split(ROWS_PER_BLOCK):
            between = kernel(regression.points, points := self.points(block))
            explained = regression.whitened(between)
            class_scores = between.T @ self.class_weights
            variance, likeness = 1 - explained.square_().sum(0), self.likeness(points).amax(1)
            novelty = self.novelty(variance, likeness, class_scores)
            found.append((novelty, self.best_class(class_scores)))
        novelty, classes = map(torch.cat, zip(*found, strict=True))
        return novelty, classes


def _deviation(values: torch.Tensor) -> torch.Tensor:
    """1 where the values do not vary: with one class, or with two images."""
    deviation = values.std(0)
    return torch.where(deviation > 1e-5, deviation, 1.0)
