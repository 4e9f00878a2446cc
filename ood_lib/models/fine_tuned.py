"""A pretrained timm network that is trained end to end, named as in ``resnet18+finetune``."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ood_lib.models.parts import Network, Shape, channels_of
from ood_lib.models.preparation import resized
from ood_lib.models.pretrained import find_weights, loading
from ood_lib.support.errors import InputError

SUFFIX = "+finetune"


def pretraining_of(model: str) -> Any:
    """timm's record of where the weights are, and of the images that they were trained on."""
    import timm

    name = model.removesuffix(SUFFIX).removeprefix("timm/")
    if name not in timm.list_pretrained() and not timm.is_model_pretrained(name):
        raise InputError(
            f"timm has no pretrained model {name!r}. Give one of timm.list_pretrained(), as in "
            f"resnet18{SUFFIX}."
        )
    return timm.get_pretrained_cfg(name)


class _AsInPretraining(nn.Module):
    """Resizes and normalises images in 0-1. Grey ones get three equal channels."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, pretraining: Any) -> None:
        super().__init__()
        self.size = tuple(pretraining.input_size[1:])
        self.register_buffer("mean", torch.tensor(pretraining.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(pretraining.std).view(-1, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[2:] != self.size:
            images = resized(images, self.size)
        return (images - self.mean) / self.std


class FineTuned(Network):
    def __init__(self, shape: Shape, classes: int, model: str) -> None:
        import timm

        if channels_of(shape, model) not in (1, 3):
            raise InputError(f"{model} takes grey or RGB images, not {shape[0]} channels.")
        pretraining = pretraining_of(model)
        folder = find_weights(pretraining.hf_hub_id).folder
        with loading(folder):
            body = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
        stage = nn.Sequential(_AsInPretraining(pretraining), body).eval()
        super().__init__(shape, [stage], stage(torch.zeros(1, *shape)).shape[1], classes)

    def adapt(self, inputs: torch.Tensor) -> None:
        """The weights expect the normalisation of their pretraining, and no other."""
