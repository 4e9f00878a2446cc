"""Frozen pretrained networks that turn an image into a feature vector."""

from __future__ import annotations

import copy
import functools
import os
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ood_lib.device import can_use_bfloat16, laid_out, precision_name, prefers_int8
from ood_lib.errors import InputError, check_count, unknown_name
from ood_lib.features import encoders, tuned
from ood_lib.models.fine_tuned import is_fine_tuned, own_side
from ood_lib.models.networks import is_network
from ood_lib.models.pretrained import Weights, cause_of, find_preprocessor, find_weights
from ood_lib.storage import digest

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # mean and deviation
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CENTRED = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
UNCHANGED = ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
USUAL_SIZE, LARGEST_SIZE = 224, 1024
_HOOKS = threading.Lock()  # reading a network hooks into it, and a Dask worker has several threads
UNTUNED = "untuned"  # as a precision: PyTorch's, whichever that is on the device


@dataclass(frozen=True)
class Backbone:
    """With neither a repository nor a module, the features are the pixels themselves."""

    name: str
    repository: str | None  # on the Hugging Face hub, or an absolute folder
    size: int
    size_step: int
    normalisation: Normalisation = IMAGENET
    module: nn.Module | None = field(default=None, repr=False)
    # A fitted detector pins these two. None takes what is at hand.
    revision: str | None = None
    precision: str | None = None
    texture: bool = False  # see with_texture

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.size}"

    def __str__(self) -> str:
        return self.full_name

    def cache_name(self, device: torch.device) -> str:
        """Stands for all that determines the features. Loads no pretrained network."""
        name = re.sub(r"[^\w.-]", "_", Path(self.name).name, flags=re.ASCII)[:80]
        if (weights := self._weights_digest()) is None:
            return f"{name}@{self.size}-float32"
        # A module's code can change while its weights stay, but then its output changes too.
        noise = np.random.default_rng(0).integers(256, size=(2, self.size, self.size, 3), dtype="B")
        probe = None if self.module is None else self.encode(noise, device)
        content = digest(weights, self.normalisation, probe, self.texture)[:16]
        return f"{name}@{self.size}-{content}-{self._precision_on(device)}"

    def pinned(self, device: torch.device) -> Backbone:
        """Keeps to today's revision and precision, on whichever device it runs later."""
        revision = self._weights().revision if self.repository else None
        return replace(self, revision=revision, precision=self._precision_on(device))

    def with_texture(self) -> Backbone:
        """DINOv2 then also gives statistics of its patches, which show finer differences than its
        class token does. Other backbones stay as they are."""
        config = self._weights().settings() if self.repository else {}
        return replace(self, texture=config.get("model_type") == "dinov2")

    def record(self, device: torch.device) -> dict[str, Any]:
        """For a saved file. ``backbone_from_record`` reads it."""
        pinned = self.pinned(device)
        return {
            "name": self.name,
            "size": self.size,
            "normalisation": self.normalisation,
            "own_module": self.module is not None,
            "weights": self._weights_digest(),
            "revision": pinned.revision,
            "precision": self.precision or pinned.precision,
            "texture": self.texture,
        }

    def encode(self, images: np.ndarray, device: torch.device) -> np.ndarray:
        """Features of uint8 images of shape (N, size, size, 3)."""
        if self._precision_on(device) == "int8":
            return self._tuned(images, texture=self.texture)
        batch = self._normalised(images, device)
        if self.is_pixels:
            return batch.flatten(1).cpu().numpy()
        reader = encoders.features_and_texture if self.texture else encoders.features
        return self._read(reader, batch)

    def encode_patches(
        self, images: np.ndarray, device: torch.device, block: int | None = None
    ) -> np.ndarray:
        """(N, rows, columns, features) after a block or stage: by default three quarters deep."""
        if self._precision_on(device) == "int8":
            return self._tuned(images, patches=True, block=block)
        batch = self._normalised(images, device)
        if self.is_pixels:
            side = min(self.size, max(2, self.size // 8))
            patches = batch.unfold(2, side, side).unfold(3, side, side)
            return patches.permute(0, 2, 3, 1, 4, 5).flatten(3).cpu().numpy()
        return self._read(functools.partial(encoders.patches, block=block), batch)

    @property
    def is_pixels(self) -> bool:
        return self.repository is None and self.module is None

    def _weights(self) -> Weights:
        return find_weights(str(self.repository), self.revision)

    def _weights_digest(self) -> str | None:
        if self.module is not None:
            tensors = (t for t in self.module.state_dict().values() if isinstance(t, torch.Tensor))
            return digest(*(tensor.cpu().numpy() for tensor in tensors))
        return self._weights().digest() if self.repository else None

    def _precision_on(self, device: torch.device) -> str:
        if self.repository is None:  # a user's module may rely on float32
            return "float32"
        if self.precision == "bfloat16" and not can_use_bfloat16(device):
            warnings.warn(
                f"The detector was fitted on bfloat16 features, which {device} cannot compute. "
                "Scores from float32 ones differ a little. Use the device cpu, or fit again.",
                stacklevel=2,
            )
            return "float32"
        if self.precision not in (None, UNTUNED):
            return str(self.precision)
        is_free = self.precision is None and prefers_int8(device)
        return "int8" if is_free and tuned.can_tune(self._weights()) else precision_name(device)

    def _tuned(self, images: np.ndarray, **reading: Any) -> np.ndarray:
        return tuned.encode(images, self._weights(), self.normalisation, **reading)

    def _normalised(self, images: np.ndarray, device: torch.device) -> torch.Tensor:
        mean, std = (torch.tensor(part, device=device) for part in self.normalisation)
        batch = ((torch.tensor(images, device=device) / 255 - mean) / std).permute(0, 3, 1, 2)
        return laid_out(batch, plain=self.module is not None)

    def _read(self, reader: Callable[..., torch.Tensor], batch: torch.Tensor) -> np.ndarray:
        device = batch.device
        if self.module is not None:
            network = self.module.to(device)
        else:
            network = encoders.load(self._weights(), self._weights_digest(), self.size, device)
        is_half = self._precision_on(device) == "bfloat16"
        kind = device.type if is_half or device.type == "cuda" else "cpu"
        try:
            with _HOOKS, torch.inference_mode(), torch.autocast(kind, torch.bfloat16, is_half):
                # Small batches stay in a CPU's cache, and measure faster than large ones.
                parts = batch.split(8 if device.type == "cpu" else len(batch))
                features = np.concatenate([reader(network, p).float().cpu().numpy() for p in parts])
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, AttributeError, AssertionError) as error:
            raise InputError(
                f"The backbone {self.name} failed on a batch of shape {tuple(batch.shape)} "
                f"({cause_of(error)}). If it needs another size, give that as NAME@SIZE or "
                "frozen(module, size)."
            ) from error
        if len(features) != len(batch) or not np.isfinite(features).all():
            raise InputError(f"The backbone {self.name} must give finite features for each image.")
        return features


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
    """False for a bare module, which a detector takes for a classifier."""
    if not isinstance(model, str):
        return isinstance(model, Backbone | os.PathLike)
    name = _name_and_size(model)[0]
    return name in BACKBONES or (not is_network(name) and _source_of(name) is not None)


def find_backbone(model: Any, size: int | None = None) -> Backbone:
    """A frozen feature extractor, to be a ``model``.

    Parameters
    ----------
    model : str, path or nn.Module
        A short name, a timm or Hugging Face id or a folder, each perhaps with ``@SIZE``. A module
        is copied, and gets float32 batches (N, 3, size, size) in 0-1; one from timm or
        transformers gets them normalised as it was trained.
    size : int, optional
        The side of the images that it gets. By default, the model's own.

    Returns
    -------
    Backbone

    Examples
    --------
    >>> print(frozen(nn.Conv2d(3, 8, 5), size=32))
    Conv2d@32
    """
    backbone, given = model, None
    if isinstance(model, nn.Module):
        backbone = _of_module(model)
    elif not isinstance(model, Backbone):
        name, given = _name_and_size(str(model))
        backbone = _of_name(name)
    if (given := given if size is None else str(size)) is None:
        return backbone
    largest = 32 if backbone.is_pixels else LARGEST_SIZE
    if not given.isdecimal() or int(given) % backbone.size_step or not 0 < int(given) <= largest:
        raise InputError(
            f"The input size of {backbone.name} must be a multiple of {backbone.size_step}, up to "
            f"{largest}, as in {backbone}; got {given!r}."
        )
    return replace(backbone, size=int(given))


frozen = find_backbone


def input_side(model: object) -> int | None:
    """The side of the images that a pretrained model takes; None for one that takes any."""
    if is_fine_tuned(model):
        return own_side(str(model))
    return find_backbone(model).size if is_backbone(model) else None


def backbone_from_record(record: Mapping[str, Any] | str, model: Any = None) -> Backbone:
    """The backbone of a saved file. ``model`` is the user's module, or the weights' new place.

    Files of version 1 hold a name only, so their weights cannot be checked. They were never tuned.
    """
    if isinstance(record, str):
        return replace(find_backbone(record), precision=UNTUNED)
    if model is None and record["own_module"]:
        raise InputError(
            "This detector's backbone was your own nn.Module, and the file holds neither its code "
            "nor its weights. Pass it again: load(path, model=module)."
        )
    if model is None:
        revision = record["revision"]
        backbone = replace(_of_name(record["name"], revision), revision=revision)
    else:
        backbone = find_backbone(model)
    mean, std = record["normalisation"]
    backbone = replace(
        backbone,
        size=record["size"],
        normalisation=(tuple(mean), tuple(std)),
        precision=record["precision"],
        texture=record.get("texture", False),  # since version 3
    )
    if backbone._weights_digest() != record["weights"]:
        raise InputError(
            f"The weights of {backbone.name} differ from those that this detector was fitted with, "
            "so its scores would mean nothing. Pass the original ones as model=, or fit again."
        )
    return backbone


def _name_and_size(model: str) -> tuple[str, str | None]:
    name, at, size = model.rpartition("@")
    is_whole = not at or (name not in BACKBONES and os.path.isdir(os.path.expanduser(model)))
    return (model, None) if is_whole else (name, size)


def _source_of(name: str) -> str | None:
    """The absolute folder or the hub id."""
    path = os.path.expanduser(name)
    if os.path.isdir(path) or os.path.isabs(path) or name.startswith("."):
        return os.path.abspath(path)
    if "/" in name:
        return re.sub("^hf[-_]hub:", "", name)
    import timm

    with_tag = timm.is_model(name) and timm.models.get_pretrained_cfg(name.partition(".")[0])
    if not with_tag:
        return None
    return f"timm/{name}" if "." in name else with_tag.hf_hub_id


def _of_name(name: str, revision: str | None = None) -> Backbone:
    if name in BACKBONES:
        return BACKBONES[name]
    if is_network(name) or (source := _source_of(name)) is None:
        raise unknown_name("backbone", name, BACKBONES)
    if ours := next((each for each in BACKBONES.values() if each.repository == source), None):
        return ours
    weights = find_weights(source, revision, preprocessor=True)
    config = weights.settings()
    if weights.is_timm:
        size, normalisation = _timm_input(config.get("pretrained_cfg", config))
        return Backbone(source, source, size, 1, normalisation)
    return Backbone(source, source, *_transformer_input(config, weights.preprocessor(), source))


def _of_module(given: Any) -> Backbone:
    module = copy.deepcopy(given).float().eval()
    size, step = getattr(module, "image_size", USUAL_SIZE), 1
    normalisation: Normalisation = UNCHANGED
    if isinstance(getattr(module, "pretrained_cfg", None), dict):
        size, normalisation = _timm_input(module.pretrained_cfg)
        module.reset_classifier(0)
    elif encoders.model_type_of(module):
        origin = module.name_or_path and _source_of(module.name_or_path)
        described = find_preprocessor(origin) if origin else {}
        config, module = module.config.to_dict(), encoders.vision_part(module)
        size, step, normalisation = _transformer_input(config, described, type(given).__name__)
    check_count("A module's image_size", size)
    return Backbone(type(given).__name__, None, size, step, normalisation, module)


def _timm_input(config: Mapping[str, Any]) -> tuple[int, Normalisation]:
    mean, std = config.get("mean", IMAGENET[0]), config.get("std", IMAGENET[1])
    return config.get("input_size", [USUAL_SIZE])[-1], (tuple(mean), tuple(std))


def _transformer_input(
    config: Mapping[str, Any], preprocessor: Mapping[str, Any], name: str
) -> tuple[int, int, Normalisation]:
    """The size, its step and the normalisation."""
    config = config.get("vision_config") or config
    size, step = config.get("image_size"), config.get("patch_size")
    size, step = size if isinstance(size, int) else USUAL_SIZE, step if isinstance(step, int) else 1
    if str(config.get("model_type")).startswith("dinov2") and step == 14:  # whose config says 518
        size = min(size, BACKBONES["dinov2-small"].size)
    if not preprocessor.get("do_normalize", True):
        return size, step, UNCHANGED
    mean, std = preprocessor.get("image_mean"), preprocessor.get("image_std")
    if mean is None or std is None:
        warnings.warn(
            f"No preprocessor_config.json says how {name} wants its images, so they are normalised "
            "as for ImageNet. If that is wrong, save its image processor beside it.",
            stacklevel=2,
        )
        return size, step, IMAGENET
    return size, step, (tuple(np.ravel(mean).tolist()), tuple(np.ravel(std).tolist()))
