"""Frozen pretrained networks that turn an image into a feature vector."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ood_lib.device import autocast, precision_name
from ood_lib.errors import InputError, check_choice
from ood_lib.storage import download_error

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CENTRED = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
LARGEST_SIZE = 1024

Encoder = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Backbone:
    name: str
    repository: str | None  # on the Hugging Face hub
    size: int
    size_step: int
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] = IMAGENET

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.size}"

    def cache_name(self, device: torch.device) -> str:
        return f"{self.full_name}-{precision_name(device)}"

    def encode(self, images: np.ndarray, device: torch.device) -> np.ndarray:
        """Features of uint8 images of shape (N, size, size, 3)."""
        mean, std = (torch.tensor(part, device=device) for part in self.normalisation)
        batch = ((torch.tensor(images, device=device) / 255 - mean) / std).permute(0, 3, 1, 2)
        if self.repository is None:
            return batch.flatten(1).cpu().numpy()
        encoder = _load(self.repository, device)
        with torch.inference_mode(), autocast(device):
            # Copied: a view of the class token would keep all other tokens in memory.
            return encoder(batch).float().cpu().numpy().copy()


BACKBONES = {
    backbone.name: backbone
    for backbone in (
        Backbone("dinov2-small", "facebook/dinov2-small", 168, 14),
        Backbone("resnet18", "timm/resnet18.a1_in1k", 224, 32),
        Backbone("resnet50", "timm/resnet50.a1_in1k", 224, 32),
        Backbone("vit-b16", "google/vit-base-patch16-224", 224, 16, CENTRED),
        Backbone("pixels", None, 8, 1, CENTRED),  # no download: for tiny images and first looks
    )
}
DEFAULT_BACKBONE = "dinov2-small"


def is_backbone(model: object) -> bool:
    return isinstance(model, str) and model.partition("@")[0] in BACKBONES


def find_backbone(model: str) -> Backbone:
    """Parse ``name`` or ``name@size``."""
    name, at, size = str(model).partition("@")
    check_choice("backbone", name, BACKBONES)
    backbone = BACKBONES[name]
    if not at:
        return backbone
    largest = LARGEST_SIZE if backbone.repository else 32
    if not size.isdecimal() or int(size) % backbone.size_step or not 0 < int(size) <= largest:
        raise InputError(
            f"The input size of {name} must be a multiple of {backbone.size_step}, up to "
            f"{largest}, as in {backbone.full_name}; got {model!r}."
        )
    return replace(backbone, size=int(size))


@functools.lru_cache(maxsize=1)
def _load(repository: str, device: torch.device) -> Encoder:
    load = _load_timm if repository.startswith("timm/") else _load_transformer
    try:
        return load(repository, device)
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise download_error(
            error,
            f"Cannot load the pretrained weights {repository}. Connect to huggingface.co once, "
            f"or point HF_HOME at a folder that holds them. ({type(error).__name__})",
        ) from error


def _load_timm(repository: str, device: torch.device) -> Encoder:
    import timm

    network: Any = timm.create_model(f"hf-hub:{repository}", pretrained=True, num_classes=0)
    return network.eval().to(device, memory_format=torch.channels_last)


def _load_transformer(repository: str, device: torch.device) -> Encoder:
    import transformers

    # The classification head is dropped on purpose, so its loading report is noise.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(repository, use_safetensors=True)
    finally:
        transformers.logging.set_verbosity(verbosity)
    network = network.eval().to(device)
    if network.config.model_type == "dinov2":
        # Only the class token is read, so the last layer's MLP can skip all others.
        network.encoder.layer[-1].mlp.register_forward_pre_hook(lambda _, given: given[0][:, :1])
    options = {"interpolate_pos_encoding": True} if network.config.model_type == "vit" else {}
    # The class token alone: adding the mean patch token ranked worse on the development splits.
    return lambda batch: network(batch, **options).last_hidden_state[:, 0]
