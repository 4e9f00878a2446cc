"""The steps "score" and "rehearse" of the default detector, kernel RETO."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ood_lib.calibration import Scored
from ood_lib.detectors.shared.geometry import nearest, nearest_apart
from ood_lib.detectors.shared.kernel_label import scores_in_batch, with_disagreement
from ood_lib.detectors.shared.kernel_novelty import MOST_EXACT, Novelty
from ood_lib.features.backbones import Backbone
from ood_lib.features.texture import Balance, even_scales
from ood_lib.screening.decision import REHEARSED_SHARE
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.folds import Folds, choose_folds, random_folds
from ood_lib.screening.gate import Gate
from ood_lib.screening.scorer import LeftOut, Scorer, Scores
from ood_lib.screening.shifts import Shifts
from ood_lib.support.storage import Arrays

MOST_PLAYED, FEWEST_REHEARSED = 6, 40  # classes, and images of each
MOST_TO_REFIT = 1000  # known images; the balance of more hardly depends on any one of them
FOLDS_IN_WORDS = {
    "runs": "in runs of neighbouring files",
    "clusters": "in clusters of similar images",
    "random": "at random",
}


@dataclass
class KernelScorer(Scorer):
    backbone: Backbone | None
    seed: int | None  # None in a file of an earlier release, which holds only the gate
    gate: Gate | None = None
    sees_more_than_groups = False

    def prepare(self, known: KnownImages) -> None:
        assert self.seed is not None
        folds = choose_folds(known, None, self.seed)
        self.gate = Gate.fit(known.take(folds.order), self.backbone)
        if known.has_texture and len(known) <= MOST_TO_REFIT:
            scores = np.zeros(len(known))
            for rows in folds.rows:
                others = known.take(np.delete(np.arange(len(known)), rows))
                scores[rows] = Gate.fit(others, self.backbone).score(known.vectors[rows]).scores
            scores = scores[folds.hidden]
        else:
            scores = self.gate.left_out(folds.labels(known)[folds.order])[: len(folds.hidden)]
        self.rehearsals = self._rehearse(known, None, folds)
        left_out = LeftOut(folds.hidden, Scored(scores, known.targets[folds.hidden]))
        self.calibration = left_out.calibration(known)

    def score(self, known: KnownImages, new: Sample) -> Scored:
        assert self.gate is not None
        return self.gate.score(new.vectors)

    def score_batch(
        self, known: KnownImages, new: Sample, folds: Folds, shifts: Shifts | None = None
    ) -> Scores:
        """Each fold is hidden in the batch in turn, while the other known images train."""
        if self.seed is None:
            return super().score_batch(known, new, folds)
        # Statistics of both sides favour neither.
        balance = Balance.fit(np.r_[known.vectors, new.vectors], self.backbone)
        model, vectors = _fitted(known.take(folds.order), balance), balance(new.vectors)
        novelty, classes = model.score(vectors)
        far_p_values, excused = _far_p_values(known, new, folds), np.zeros(len(new))
        if shifts is not None:
            excused = shifts.excess(novelty, 0)
            far_p_values[shifts.numbers >= 0] = 1

        def hidden_in(folds: Folds, left_out: Scored) -> Scores:
            own_novelty, own_classes = (each[: len(folds.hidden)] for each in left_out)
            sides = vectors, novelty, new.groups, folds.places, own_novelty
            scores, own_scores = with_disagreement(model, *sides, excused)
            hidden = LeftOut(folds.hidden, Scored(own_scores, own_classes), own_novelty)
            return Scores(Scored(scores, classes), hidden.calibration(known), hidden, far_p_values)

        at_random = folds._replace(numbers=random_folds(known, self.seed).numbers)
        scores = hidden_in(at_random, model.without_group)
        if not folds.are_series:
            return scores
        in_series = hidden_in(folds, model.without_fold(folds.numbers[folds.order]))
        return in_series._replace(left_out=scores.left_out, in_random_folds=scores)

    def score_without(
        self, shifts: Shifts, known: KnownImages, new: Sample, folds: Folds
    ) -> Scores | None:
        if self.seed is None:
            return None
        return self.score_batch(known, shifts.taken_off(new), folds, shifts)

    def score_itself(self, known: KnownImages) -> np.ndarray:
        """Odd images would vouch for each other, so the most suspicious twentieth trains nothing.

        Those are the loneliest at first, and then those that scored highest in the pass before.
        """
        balance = Balance.fit(known.vectors, self.backbone)
        vectors, random = balance(known.vectors), np.random.default_rng(self.seed)
        references = vectors[:: len(known) // MOST_EXACT + 1]
        scores = nearest(vectors, references, 11)[0][:, 1:].mean(axis=1)
        for _ in range(3):
            trusted = np.argsort(scores, kind="stable")[: len(known) - len(known) // 20]
            trusted = random.permutation(trusted)[:MOST_EXACT]
            model = _fitted(known.take(trusted), balance)
            scores = model.score(vectors).scores
            # An image whose copy has trained takes that one's score.
            of_group = np.full(known.groups.max() + 1, np.nan)
            of_group[known.groups[trusted]] = model.without_group.scores
            scores = np.fmax(scores, of_group[known.groups])
            scores[trusted] = model.without_group.scores
        return scores

    def rehearse(self, known: KnownImages, batch_size: int, folds: Folds) -> Sequence[np.ndarray]:
        return (
            self.rehearsals
            if self.seed is None
            else self._rehearse(known, max(batch_size, 1), folds)
        )

    def _rehearse(
        self, known: KnownImages, batch_size: int | None, folds: Folds
    ) -> list[np.ndarray]:
        """The scores that some known classes get when each is held out, and played as a new kind.

        A kind is found wholly or not at all, so it is played in several mock batches.
        """
        random, rehearsals = np.random.default_rng(self.seed), []
        size = min(math.ceil(REHEARSED_SHARE * batch_size), 100) if batch_size else FEWEST_REHEARSED
        classes, counts = np.unique(known.targets, return_counts=True)
        together = max(1, min(math.ceil(size / np.median(counts)), len(classes) // 2))  # small ones
        played = np.array_split(random.permutation(classes), max(len(classes) // together, 1))
        for turn, kind in enumerate(played[:MOST_PLAYED]):
            is_kind, fold = np.isin(known.targets, kind), folds.rows[turn % len(folds.rows)]
            rows = random.permutation(np.setdiff1d(np.flatnonzero(~is_kind), fold))
            if len(rows) < 2:
                continue
            training, company = known.take(rows[: MOST_EXACT // 2]), fold[~is_kind[fold]][:1000]
            held_out = np.flatnonzero(is_kind)
            kinds = [random.permutation(held_out)[:size] for _ in range(0, FEWEST_REHEARSED, size)]
            if batch_size is None:
                gate = Gate.fit(training, self.backbone)
                rehearsals.append(gate.score(known.vectors[kinds[0]]).scores)
                continue
            # Balanced anew, as the real balance has shrunk what sets the played class apart.
            both = np.r_[training.vectors, known.vectors[company], known.vectors[kinds[0]]]
            balance = Balance.fit(both, self.backbone)
            model = _fitted(training, balance)
            for rows in kinds:
                mock = known.take(np.r_[rows, company])
                scores = scores_in_batch(model, balance(mock.vectors), mock.groups)
                rehearsals.append(scores[: len(rows)])
        return rehearsals

    def describe(self, backbone: Backbone | None, folds: Folds | None) -> str:
        features = backbone or "your feature vectors"
        if folds is None or self.seed is None:
            return f"kernel-reto's novelty on {features}"
        hidden = FOLDS_IN_WORDS[folds.kind]
        return f"kernel-reto on {features}, seed {self.seed}, with known images hidden {hidden}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        assert self.gate is not None
        return {"kernel": True, "seed": self.seed}, self.gate.state()


def _fitted(known: KnownImages, balance: Balance) -> Novelty:
    return Novelty.fit(balance(known.vectors), known.targets, known.groups)


def _far_p_values(known: KnownImages, new: Sample, folds: Folds) -> np.ndarray:
    """No rank among n known images gives less than 1 / (n + 1), however strange an image is.

    So beyond the loneliest known image, the distance to the nearest one gets an exponential tail.
    It is wider than those of real collections, and is doubled as a second chance to be flagged.
    """
    scales = even_scales(known.vectors, known.tokens.shape[1])
    order = np.argsort(known.fingerprints)
    points = known.vectors[order] * scales
    own = nearest_apart(points, folds.labels(known)[order], 500)
    usual, farthest = np.median(own), own.max()
    width = max((farthest - usual) / 2.6, usual / 10, np.finfo(float).tiny)
    beyond = (nearest(new.vectors * scales, points, 1)[0][:, 0] - farthest) / width
    tail = 2 * np.exp(-beyond.clip(0, 30)) / (len(np.unique(known.groups[order[:500]])) + 1)
    return np.where(beyond > math.log(2), tail, 1.0)
