"""The three generative baselines of the medical benchmark (Cao et al., 2020)."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.trained import NetworkDetector
from ood_lib.models.generative import (
    AdversarialNetwork,
    AutoencoderNetwork,
    Generative,
    VariationalNetwork,
)
from ood_lib.models.inference import logits
from ood_lib.models.parts import channels_of
from ood_lib.support.device import seeded
from ood_lib.support.errors import InputError, check_count
from ood_lib.training.recipes import ADAM, Recipe
from ood_lib.training.task import Objective


class OwnLoss(Objective):
    """For a network whose one output is its loss on each image."""

    def losses(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return outputs[:, 0]

    def correct(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return torch.full_like(outputs[:, 0], torch.nan)


class Autoencoder(NetworkDetector):
    r"""The score is the mean squared error of rebuilding an image from a few numbers.

    .. math:: s(x) = \operatorname{mean}\, (\text{decode}(\text{encode}(x)) - x)^2

    ``model`` is "mlp", "cnn", or a frozen backbone, whose features are then rebuilt. It needs no
    labels. It and its relatives are small networks of our own, and give a plain score, where Cao
    et al. (2020) fit a threshold or a kNN to known outliers.

    Parameters
    ----------
    latent : int, default 32
        How many numbers.
    """

    name = "autoencoder"
    needs_labels = False
    network: ClassVar[type[Generative]] = AutoencoderNetwork

    latent: int = setting(32, check_count)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.model not in ("mlp", "cnn") and self._model.backbone is None:
            raise InputError(f"{self.name} has its own networks. Use mlp, cnn or a backbone.")

    def _default_recipe(self) -> Recipe:
        return ADAM

    def _new_network(self, seed: int, reset: bool) -> nn.Module:
        if self.model == "cnn":
            channels_of(self.input_shape_, "cnn")
        with seeded(seed):
            network = self.network(self.input_shape_, self.latent, self.model == "cnn")
        return network.to(self._device())

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task = self._labelled_task(inputs, targets, self.epochs, self.learning_rate)
        self.networks_ = self._new_networks([task])
        self._train([replace(task, objective=OwnLoss(), stop_on="loss")], self.name)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return logits(self.networks_[0], inputs)[:, 0].double().numpy()


class VAE(Autoencoder):
    r"""The score is the negative evidence lower bound of a VAE (Kingma and Welling, 2014).

    .. math:: s(x) = \|\text{decode}(\mu) - x\|^2 + \text{KL}(N(\mu, \sigma^2) \,\|\, N(0, I))

    The encoder gives the mean and the deviation of the image's code.
    """

    name = "vae"
    network = VariationalNetwork


class GAN(Autoencoder):
    r"""The score is the error of rebuilding an image with a GAN that learns an encoder too.

    .. math:: s(x) = \operatorname{mean}\, (\text{decode}(\text{encode}(x)) - x)^2

    This is adversarially learned inference (Dumoulin et al., 2017).
    """

    name = "gan"
    network = AdversarialNetwork

    def _default_recipe(self) -> Recipe:
        return replace(ADAM, optimizer="adam-adversarial", learning_rate=0.0005)
