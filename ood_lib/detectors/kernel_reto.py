"""Kernel RETO: RETO's idea in closed form, for pretrained features. The default of ``detect``."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin

from ood_lib.calibration import Scored
from ood_lib.detectors.shared.base import Detector, setting
from ood_lib.detectors.shared.geometry import nearest
from ood_lib.detectors.shared.kernel_formats import OldKernelModel, restored_model
from ood_lib.detectors.shared.kernel_label import scores_in_batch
from ood_lib.detectors.shared.kernel_novelty import Novelty
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, Backbone
from ood_lib.features.texture import Balance
from ood_lib.support.errors import InputError
from ood_lib.support.storage import Arrays, prefixed, under


class KernelRETO(ClassifierMixin, Detector):
    r"""RETO with kernel ridge regressions on frozen features in place of networks.

    Only the batch's suspicious images get the made-up label, and a ridge replaces early stopping.
    Regressions that differ only in that label disagree by one regression of it, so one linear
    system stands for the whole ensemble. An image of the batch scores

    .. math:: s(x) = \text{novelty}(x) + \text{disagreement}(x),

    where novelty is high if no known class claims the image and no known image is near it. An
    image that was not in the batch scores its novelty alone. Labels are optional.

    Parameters
    ----------
    model : str or None, default "dinov2-small"
        A frozen backbone, or None for feature vectors.
    seed : int, default 0
        Picks the regression's points, where it cannot hold all the known images.
    device : str, optional
        Where the backbone runs. By default, the best device present.

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = KernelRETO("pixels").fit(data.train_images, data.train_labels, data.test_images)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.98
    True
    """

    name = "kernel-reto"
    needs_labels = False
    needs_batch = True
    needs_model = False

    model: Any = setting(DEFAULT_BACKBONE, kw_only=False)
    seed: int = setting(0)
    device: str | None = setting(None)

    def predict(self, images: Any) -> np.ndarray:
        """Name each image's most likely known class.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N,)
        """
        inputs = self._inputs(images)
        if not len(self.classes_):
            raise InputError("There are no classes to predict. Give labels to fit.")
        return self.classes_[self._alone(inputs).classes]

    def _check_settings(self) -> None:
        super()._check_settings()
        if self._model.build is not None:
            raise InputError(f"kernel-reto needs a frozen backbone. Use {', '.join(BACKBONES)}.")

    def _backbone(self) -> Backbone | None:
        backbone = super()._backbone()
        return backbone and backbone.with_texture()

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        if len(inputs) < 2:
            raise InputError("kernel-reto needs at least two training images. Add more.")
        known = inputs.flatten(1).numpy()
        # Sorted and without repeats, so that neither the batch's order nor its copies count.
        self.batch_ = np.unique(batch.flatten(1).numpy(), axis=0)
        self.balance_ = Balance.fit(np.r_[known, self.batch_], self._backbone())
        order = np.random.default_rng(self.seed).permutation(len(known))
        model = Novelty.fit(self.balance_(known[order]), targets[order], order)
        self.model_: Novelty | OldKernelModel = model
        groups = np.arange(len(self.batch_))
        self.batch_scores_ = scores_in_batch(model, self.balance_(self.batch_), groups)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        scores, vectors = self._alone(inputs).scores, inputs.flatten(1).numpy()
        if len(self.batch_):
            twins = nearest(vectors, self.batch_, 1)[1][:, 0]
            is_of_batch = (vectors == self.batch_[twins]).all(axis=1)
            scores[is_of_batch] = self.batch_scores_[twins[is_of_batch]]
        return scores

    def _alone(self, inputs: torch.Tensor) -> Scored:
        return self.model_.score(self.balance_(inputs.flatten(1).numpy()))

    def _state(self) -> Arrays:
        state = prefixed("model", self.model_.state()) | prefixed("balance", self.balance_.state())
        return state | {"batch": self.batch_, "batch_scores": self.batch_scores_}

    def _restore(self, state: Arrays) -> None:
        self.balance_ = Balance(**under("balance", state))
        self.model_ = restored_model(under("model", state) or state)  # the latter before version 3
        self.batch_ = state.get("batch", np.empty(0))
        self.batch_scores_ = state.get("batch_scores", np.empty(0))
