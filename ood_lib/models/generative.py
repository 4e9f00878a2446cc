"""Networks that rebuild their input. Each has one output for an image: in training its loss,
and otherwise its OOD score."""

from __future__ import annotations

import math

import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional

from ood_lib.models.parts import Shape, Standardize
from ood_lib.support.device import sent

HIDDEN = 256
COARSE_SIDE = 4  # of the convolutional coders' innermost map


def _encoder(shape: Shape, outputs: int, convolutional: bool) -> nn.Module:
    layers: list[nn.Module] = []
    inputs = math.prod(shape)
    if convolutional:
        for before, after in ((shape[0], 16), (16, 32), (32, 64)):
            layers += [nn.Conv2d(before, after, 3, 2, 1), nn.LeakyReLU(0.2)]
        layers.append(_Resize((COARSE_SIDE, COARSE_SIDE)))
        inputs = 64 * COARSE_SIDE**2
    layers += [nn.Flatten(), nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN, outputs))


def _decoder(shape: Shape, inputs: int, convolutional: bool) -> nn.Module:
    layers: list[nn.Module] = [nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2)]
    if not convolutional:
        return nn.Sequential(*layers, nn.Linear(HIDDEN, math.prod(shape)), nn.Unflatten(1, shape))
    coarse = (64, COARSE_SIDE, COARSE_SIDE)
    layers += [nn.Linear(HIDDEN, math.prod(coarse)), nn.Unflatten(1, coarse)]
    layers.append(_Resize((math.ceil(shape[1] / 8), math.ceil(shape[2] / 8))))
    for before, after in ((64, 32), (32, 16), (16, shape[0])):
        layers += [nn.LeakyReLU(0.2), nn.ConvTranspose2d(before, after, 4, 2, 1)]
    return nn.Sequential(*layers, _Resize(shape[1:]))


class _Resize(nn.Module):
    def __init__(self, size: Shape) -> None:
        super().__init__()
        self.size = size

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[2:] == self.size:
            return inputs
        # Area resizing as two products: MPS has it only for sizes that divide each other.
        rows, columns = (
            sent(functional.adaptive_avg_pool1d(torch.eye(before), after), inputs.device)
            for before, after in zip(inputs.shape[2:], self.size, strict=True)
        )
        return rows.T @ inputs @ columns


class Generative(nn.Module):
    numbers_per_latent = 1

    def __init__(self, shape: Shape, latent: int, convolutional: bool) -> None:
        super().__init__()
        self.standardize = Standardize(shape)
        self.encoder = _encoder(shape, latent * self.numbers_per_latent, convolutional)
        self.decoder = _decoder(shape, latent, convolutional)

    def adapt(self, inputs: torch.Tensor) -> None:
        self.standardize.adapt(inputs)

    def squared_error(self, images: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        return (self.decoder(codes) - images).square().flatten(1)


class AutoencoderNetwork(Generative):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        images = self.standardize(inputs)
        return self.squared_error(images, self.encoder(images)).mean(1, keepdim=True)


class VariationalNetwork(Generative):
    """The negative evidence lower bound, with pixel noise of variance 1/2, less its constant."""

    numbers_per_latent = 2

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        images = self.standardize(inputs)
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        variance = log_variance.clamp(max=20).exp()
        # Scored at the mean, so that an image always gets the same score.
        codes = mean + (variance + 1e-12).sqrt() * torch.randn_like(mean) if self.training else mean
        divergence = (mean.square() + variance - 1 - log_variance).sum(1, keepdim=True) / 2
        return self.squared_error(images, codes).sum(1, keepdim=True) + divergence


class _Critic(nn.Module):
    def __init__(self, shape: Shape, latent: int, convolutional: bool) -> None:
        super().__init__()
        self.images = _encoder(shape, HIDDEN, convolutional)
        self.codes = nn.Linear(latent, HIDDEN)
        self.joint = nn.Sequential(
            nn.LeakyReLU(0.2), nn.Linear(HIDDEN, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, 1)
        )

    def forward(self, images: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        return self.joint(self.images(images) + self.codes(codes))


class AdversarialNetwork(Generative):
    """A critic tells (image, its code) from (decoded noise, that noise); the coders fool it.

    Both sides step at once, each with the other held fixed. The reconstruction error in the loss
    (ALICE; Li et al., 2017) makes the decoder invert the encoder, which the score relies on.
    """

    def __init__(self, shape: Shape, latent: int, convolutional: bool) -> None:
        super().__init__(shape, latent, convolutional)
        self.critic = _Critic(shape, latent, convolutional)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        images = self.standardize(inputs)
        codes = self.encoder(images)
        error = self.squared_error(images, codes).mean(1, keepdim=True)
        if not self.training:
            return error
        noise = torch.randn_like(codes)
        pairs = torch.cat([images, self.decoder(noise)]), torch.cat([codes, noise])
        real, fake = self.critic(*(part.detach() for part in pairs)).chunk(2)
        critic_loss = functional.softplus(-real) + functional.softplus(fake)
        fixed = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        real, fake = functional_call(self.critic, fixed, pairs).chunk(2)
        return critic_loss + functional.softplus(real) + functional.softplus(-fake) + 10 * error
