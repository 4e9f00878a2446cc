"""The autoencoder baseline of the medical benchmark (Cao et al., 2020)."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from ood_lib.detectors.trained import NetworkDetector
from ood_lib.device import seeded
from ood_lib.errors import InputError, check_count
from ood_lib.features.backbones import is_backbone
from ood_lib.models.generative import AutoencoderNetwork, Generative
from ood_lib.models.inference import logits
from ood_lib.models.networks import is_network
from ood_lib.models.parts import channels_of
from ood_lib.training.objectives import OwnLoss
from ood_lib.training.recipes import ADAM, Recipe


@dataclass(eq=False, repr=False)
class Autoencoder(NetworkDetector):
    """The score is the mean squared error of rebuilding an image from ``latent`` numbers.

    ``model`` is "mlp", "cnn", or a frozen backbone, whose features are then rebuilt. It needs
    no labels.

    It and its relatives are small networks of our own, and give a plain score, where Cao et al. fit
    a threshold or a kNN to known outliers.
    """

    name = "autoencoder"
    needs_labels = False
    network: ClassVar[type[Generative]] = AutoencoderNetwork

    latent: int = field(default=32, kw_only=True)

    @classmethod
    def nearest_model(cls, model: str) -> str:
        return "cnn" if is_network(model) and model != "mlp" else model

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("latent", self.latent)
        if self.model not in ("mlp", "cnn") and not is_backbone(self.model):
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
        task = self._labelled_task(inputs, targets, 1, self.epochs, self.learning_rate)
        self.networks_ = self._new_networks(task)
        self._train(replace(task, objective=OwnLoss(), stop_on="loss"), self.name)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return logits(self.networks_[0], inputs)[:, 0].double().numpy()
