"""The adversarial baseline of the medical benchmark (Cao et al., 2020)."""

from __future__ import annotations

from dataclasses import replace

from ood_lib.detectors.autoencoder import Autoencoder
from ood_lib.models.generative import AdversarialNetwork
from ood_lib.training.recipes import ADAM, Recipe


class GAN(Autoencoder):
    """The score is the error of rebuilding an image with a GAN that learns an encoder too.

    This is adversarially learned inference (Dumoulin et al., 2017).
    """

    name = "gan"
    network = AdversarialNetwork

    def _default_recipe(self) -> Recipe:
        return replace(ADAM, optimizer="adam-adversarial", learning_rate=0.0005)
