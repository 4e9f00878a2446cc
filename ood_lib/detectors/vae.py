"""The variational autoencoder baseline of the medical benchmark (Cao et al., 2020)."""

from __future__ import annotations

from ood_lib.detectors.autoencoder import Autoencoder
from ood_lib.models.generative import VariationalNetwork


class VAE(Autoencoder):
    """The score is the negative evidence lower bound of a VAE (Kingma and Welling, 2014)."""

    name = "vae"
    network = VariationalNetwork
