"""A classifier that tells the training set from the batch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.trained import NetworkDetector
from ood_lib.models.inference import logits
from ood_lib.support.errors import check_choice, check_count
from ood_lib.training.task import STOPPING_RULES


class Discriminator(NetworkDetector):
    r"""The score is the log odds that an image is from the batch and not the training set.

    .. math:: s(x) = \log \frac{p(\text{batch} \mid x)}{p(\text{training set} \mid x)}

    It stops early, by known images that it has not seen (Scott and Blanchard, 2008; Appendix F
    of Tifrea et al., 2020). It needs no labels; your own module needs two outputs.

    Known images alone also favour a network that calls everything known. On the CIFAR-10 split,
    the last epoch is far better than the one that they choose.

    Parameters
    ----------
    stop_on : {"loss", "accuracy", "last"}, default "loss"
        Keep the epoch with the best validation loss or accuracy, or the last one.
    patience : int, optional
        End a training after this many epochs without a better one.
    """

    name = "discriminator"
    needs_labels = False
    needs_batch = True

    stop_on: str = setting("loss", check_choice, known=STOPPING_RULES)
    patience: int | None = setting(None, check_count)

    def _outputs(self) -> list[str]:
        return ["known", "batch"]

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task = self._labelled_task(inputs, targets, self.epochs, self.learning_rate)
        task = replace(
            task,
            inputs=torch.cat([task.inputs, batch]),
            targets=(torch.arange(task.labelled + len(batch)) >= task.labelled).long(),
            validation_targets=torch.zeros_like(task.validation_targets),
            patience=self.patience,
            stop_on=self.stop_on,
        )
        self.networks_ = self._new_networks([task])
        self._train([task], "discriminator")

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return logits(self.networks_[0], inputs).double().diff(dim=1)[:, 0].numpy()
