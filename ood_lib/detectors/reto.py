"""RETO: regularised ensembles for transductive OOD detection."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch

from ood_lib.detectors.ensemble import uncertainty
from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.inputs import InputFormat
from ood_lib.detectors.shared.pipelines import as_in_pipeline
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.images.arrays import as_labels
from ood_lib.support.errors import InputError, check_count, check_flag
from ood_lib.support.plugins import check_function, function_of, name_of, trusted
from ood_lib.support.storage import Arrays
from ood_lib.training.task import STOPPING_RULES, Task, member_seed

DEFAULT_MEMBERS = 5


def disagreement(member_probabilities: np.ndarray) -> np.ndarray:
    """Mean total variation distance over pairs of members, from (members, N, classes)."""
    pairs = list(combinations(member_probabilities, 2))
    total = sum(np.abs(first - second).sum(axis=-1) for first, second in pairs)
    return np.minimum(total / (2 * len(pairs)), 1.0)


STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    "disagreement": disagreement,
    "entropy": uncertainty,
    "max-probability": partial(uncertainty, statistic="max-probability"),
}


class RETO(TwoStageDetector):
    r"""Members each give the whole batch one made-up label, and stop early.

    .. math:: s(x) = \frac{2}{K (K - 1)} \sum_{i < j} \frac{\|p_i(x) - p_j(x)\|_1}{2}

    A made-up label is learnt quickly on unknown images, where no training image contradicts it,
    and slowly on known ones. The score is the mean distance between the softmax outputs p of two
    of the K members, in [0, 1]. From "Learn what you can't learn: regularized ensembles for
    transductive out-of-distribution detection" (Tifrea et al., 2020).

    Parameters
    ----------
    members : int, optional
        From 2 to the number of classes. By default 5, or that number if it is smaller.
    statistic : {"disagreement", "entropy", "max-probability"} or function, default "disagreement"
        The score. A function gets the softmax outputs as (members, images, classes), and returns a
        number for each image. ``set_params`` changes it on a fitted detector, without training.
    stop_on : {"loss", "accuracy", "last"} or function, default "loss"
        Keep the epoch with the best validation loss or accuracy, or the last one. A function gets
        one member's rows of ``history_``, indexed by the epoch from 1, and returns the epoch.
    validation : (images, labels), optional
        Known images to stop on. All the labelled ones are then trained on.
    patience : int, optional
        End a training after this many epochs without a better one.
    track : bool, default False
        Keep ``trajectory_``.
    reset_weights : bool, default False
        Draw the unfrozen weights of your own module anew for each member. Otherwise all members
        start from the weights that it has.

    Attributes
    ----------
    artificial_labels_ : array
        The class that each member was told the batch has.
    history_ : DataFrame
        Losses and accuracies by member and epoch, with the ``chosen`` epochs marked.
    trajectory_ : array or None
        The softmax outputs on the batch, as (epochs, members, images, classes).

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = RETO(members=2, epochs=30)
    >>> detector = detector.fit(data.train_images, data.train_labels, unlabeled=data.test_images)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.9
    True
    """

    name = "reto"
    needs_batch = True
    _saved_arrays = ("made_up", "trajectory")

    members: int | None = setting(None, check_count, kw_only=False, minimum=2)
    statistic: Any = setting("disagreement", check_function, known=STATISTICS)
    stop_on: Any = setting("loss", check_function, known=STOPPING_RULES)
    validation: Any = setting(None)
    patience: int | None = setting(None, check_count)
    track: bool = setting(False, check_flag)
    reset_weights: bool = setting(False, check_flag)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.track and self.patience is not None:
            raise InputError("track keeps every epoch, and patience skips some. Unset one.")
        if self.stop_on not in STOPPING_RULES and self.patience is not None:
            raise InputError("A function for stop_on sees every epoch. Leave patience unset.")
        if self.reset_weights and self._is_trained():
            raise InputError("reset_weights would discard your trained weights. Leave it out.")

    def _member_count(self, classes: int) -> int:
        members = self.members or min(DEFAULT_MEMBERS, classes)
        if members > classes:
            raise InputError(
                f"Each of the {members} members needs its own label, but there are {classes} "
                f"classes. Set members to {classes} or fewer."
            )
        return members

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        members = self._member_count(len(self.classes_))
        self.made_up_ = np.random.default_rng(self.seed).permutation(len(self.classes_))[:members]
        known = self._first_stage(inputs, targets, len(batch))
        # The validation images stay known ones: a member stops before it gets those wrong.
        is_built_in = self.stop_on in STOPPING_RULES
        shared = replace(
            known,
            inputs=torch.cat([known.inputs, batch]),
            stop_on=self.stop_on if is_built_in else "last",
            patience=self.patience,
            tracked=len(batch) if self.track else 0,
        )
        tasks = []
        for member, label in enumerate(self.made_up_):
            wanted = torch.cat([known.targets, torch.full((len(batch),), label)])
            tasks.append(replace(shared, targets=wanted, seed=member_seed(self.seed, member, 1)))
        if self._fine_tunes():
            starts = [copy.deepcopy(self.networks_[0]) for _ in tasks]
        else:
            starts = self._new_networks(tasks)
        self.networks_ = starts if is_built_in else copy.deepcopy(starts)
        records = self._train(tasks, "RETO")
        self.trajectory_ = None
        if self.track:
            self.trajectory_ = np.stack([record.curves["trajectory"] for record in records], axis=1)
        if not is_built_in:
            self.networks_ = starts
            self._train_to_chosen_epochs(tasks)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return function_of(self.statistic, STATISTICS)(self._probabilities(inputs))

    def _train_to_chosen_epochs(self, tasks: list[Task]) -> None:
        """A training repeats exactly, so running it again spares keeping every epoch's weights."""
        history = self.history_
        epochs = [self._chosen_epoch(rows) for _, rows in history.groupby("member")]
        self._train([task.until(epoch) for task, epoch in zip(tasks, epochs, strict=True)], "RETO")
        is_chosen = history["epoch"] == np.take(epochs, history["member"])
        self.history_ = history.assign(chosen=is_chosen)

    def _chosen_epoch(self, rows: pd.DataFrame) -> int:
        curves = rows.drop(columns="chosen").set_index(rows["epoch"].to_numpy())
        epoch = function_of(self.stop_on, {})(curves)
        if np.ndim(epoch) or epoch not in range(1, len(rows) + 1):
            raise InputError(f"stop_on must return an epoch from 1 to {len(rows)}, not {epoch!r}.")
        return int(epoch)

    def _read_own_images(self, input_format: InputFormat) -> None:
        if self.validation is None:
            return
        if not isinstance(self.validation, tuple | list) or len(self.validation) != 2:
            raise InputError("validation must be a pair: (images, labels).")
        images = as_in_pipeline(self, self.validation[0])
        inputs = input_format.convert(images, "validation", self._device())
        labels = as_labels(self.validation[1], len(inputs))
        if strange := set(labels.tolist()) - set(self.classes_.tolist()):
            raise InputError(
                f"validation has the class {strange.pop()!r}, which no training image has. It must "
                "hold known images alone."
            )
        self._validation = inputs, np.searchsorted(self.classes_, labels)

    def _split(self, inputs: torch.Tensor, targets: np.ndarray) -> tuple[Any, Any]:
        if self.validation is None:
            return super()._split(inputs, targets)
        return (inputs, targets), self._validation

    def _settings_used(self) -> dict[str, Any]:
        share = self.validation_share if self.validation is None else None
        resolved = {"members": len(self.networks_), "validation_share": share}
        return super()._settings_used() | resolved

    def _settings_to_save(self) -> dict[str, Any]:
        settings = super()._settings_to_save()
        return {name: name_of(v) if callable(v) else v for name, v in settings.items()}

    def _state(self) -> Arrays:
        is_ours = self.statistic in STATISTICS
        return super()._state() | ({} if is_ours else {"on_probe": self._statistic_on_probe()})

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        if isinstance(self.stop_on, str) and self.stop_on not in STOPPING_RULES:
            self.stop_on = f"<{self.stop_on}>"  # so that a new fit does not import it
        if isinstance(self.statistic, str) and self.statistic not in STATISTICS:
            self.statistic = trusted(self.statistic, "statistic")
        if "on_probe" in state and not np.allclose(self._statistic_on_probe(), state["on_probe"]):
            raise InputError(
                "This statistic gives other scores than the one that was saved. Load with that "
                "one, and then change it with set_params."
            )

    def _statistic_on_probe(self) -> np.ndarray:
        """A file holds no code, so a user's function is known again by what it returns."""
        shape = len(self.networks_), 8, len(self.classes_)
        weights = np.sin(np.arange(np.prod(shape)) ** 2).reshape(shape) + 1.01
        outputs = weights / weights.sum(axis=2, keepdims=True)
        return np.asarray(function_of(self.statistic, STATISTICS)(outputs), float)

    @property
    def artificial_labels_(self) -> np.ndarray:
        return self.classes_[self.made_up_]
