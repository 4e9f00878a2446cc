"""Frozen pretrained networks that turn an image into a feature vector."""

from __future__ import annotations

import functools
import re
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ood_lib.features import encoders, tuned
from ood_lib.models.own import feature_axis
from ood_lib.models.parts import probe
from ood_lib.models.preparation import IMAGENET, Preparation
from ood_lib.models.pretrained import Weights, cause_of, find_weights
from ood_lib.support.device import can_use_bfloat16, laid_out, precision_name, prefers_int8
from ood_lib.support.errors import InputError
from ood_lib.support.storage import digest

CENTRED = Preparation(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
CPU = torch.device("cpu")
MOST_IN_A_SIGNATURE = 256
_HOOKS = threading.Lock()  # reading a network hooks into it, and a Dask worker has several threads
UNTUNED = "untuned"  # as a precision: PyTorch's, whichever that is on the device


@dataclass(frozen=True)
class Backbone:
    """With neither a repository nor a module, the features are the pixels themselves."""

    name: str
    repository: str | None  # on the Hugging Face hub, or an absolute folder
    preparation: Preparation  # whose size is always set
    size_step: int = 1
    module: nn.Module | None = field(default=None, repr=False)
    layer: str | None = None  # whose output the features are, if not the network's
    # A fitted detector pins these three. None takes what is at hand.
    revision: str | None = None
    precision: str | None = None
    channels_last: bool | None = None  # of the output, if that has positions
    is_checked: bool = True  # False keeps to the axes that format versions 1 to 3 assumed
    texture: bool = False  # see with_texture

    @property
    def shape(self) -> tuple[int, int]:
        assert self.preparation.size is not None
        return self.preparation.size

    @property
    def size(self) -> int:
        return max(self.shape)

    @property
    def full_name(self) -> str:
        height, width = self.shape
        return f"{self.name}@{height}" + (f"x{width}" if width != height else "")

    def at(self, size: Any) -> Backbone:
        return replace(self, preparation=self.preparation.stated(size))

    def describe(self) -> str:
        layer = f"the layer {self.layer!r}" if self.layer else "the network"
        return f"{self.name} gets {self.preparation}, and its features are the output of {layer}"

    def __str__(self) -> str:
        return self.full_name

    def cache_name(self, device: torch.device) -> str:
        """Stands for all that determines the features. Loads no pretrained network."""
        name = re.sub(r"[^\w.-]", "_", Path(self.name).name, flags=re.ASCII)[:80]
        if self.is_pixels and self.preparation == replace(CENTRED, size=(self.size,) * 2):
            return f"{name}@{self.size}-float32"
        # A module's code can change while its weights stay, but then its output changes too.
        content = digest(self.identity(), self.signature(), self.texture)[:16]
        return f"{name}@{self.size}-{content}-{self._precision_on(device)}"

    def identity(self) -> str:
        """Of the weights and how they are used. It is equal on all machines."""
        return digest(self._weights_digest(), asdict(self.preparation), self.layer)

    def signature(self) -> list[float] | None:
        """Some features of made-up images, by which a user's module is known again."""
        if self.module is None:
            return None
        images = (probe((*self.shape, 3)) * 255).byte().numpy()
        features = self.encode(images, CPU).ravel()
        return features[:: len(features) // MOST_IN_A_SIGNATURE + 1].tolist()

    def pinned(self, device: torch.device) -> Backbone:
        """Keeps to today's revision and precision, on whichever device it runs later."""
        revision = self._weights().revision if self.repository else None
        pinned = replace(self, revision=revision, precision=self._precision_on(device))
        return replace(pinned, channels_last=self._is_channels_last)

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
            "preparation": asdict(self.preparation),
            "layer": self.layer,
            "channels_last": pinned.channels_last,
            "is_checked": self.is_checked,
            "signature": self.signature(),
            "own_module": self.module is not None,
            "weights": self._weights_digest(),
            "revision": pinned.revision,
            "precision": self.precision or pinned.precision,
            "texture": self.texture,
        }

    def encode(self, images: np.ndarray, device: torch.device) -> np.ndarray:
        """Features of uint8 images of shape (N, height, width, 3)."""
        if self._precision_on(device) == "int8":
            return self._tuned(images, texture=self.texture)
        batch = self._normalised(images, device)
        if self.is_pixels:
            return batch.flatten(1).cpu().numpy()
        if self.texture:
            return self._read(encoders.features_and_texture, batch)
        reading: Any = {"layer": self.layer, "channels_last": self._is_channels_last}
        return self._read(functools.partial(encoders.features, **reading), batch)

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
        reading: Any = {"block": block, "channels_last": self._is_channels_last}
        return self._read(functools.partial(encoders.patches, **reading), batch)

    @property
    def is_pixels(self) -> bool:
        return self.repository is None and self.module is None

    @property
    def is_tunable(self) -> bool:
        """Can it be written as a graph for ONNX Runtime?"""
        is_plain = self.layer is None and self.shape[0] == self.shape[1]
        is_plain = is_plain and self.preparation.channels != 1 and not self.preparation.is_bgr
        return is_plain and self.repository is not None and tuned.can_tune(self._weights())

    def graph(self) -> Any:
        """An ONNX model from one image to its features: in 8 bits if it is, or else in float32."""
        normalisation = self.preparation.mean, self.preparation.std
        is_rounded = self._precision_on(CPU) == "int8"
        return tuned.graph_of(self._weights(), self.size, normalisation, self.texture, is_rounded)

    @functools.cached_property
    def _is_channels_last(self) -> bool | None:
        """The features' axis keeps its length when the image grows. None: the usual axis."""
        is_plain = self.module is None and self.layer is None
        if self.channels_last is not None or is_plain or not self.is_checked:
            return self.channels_last

        def shape_at(factor: int) -> tuple[int, ...]:
            images = torch.zeros(
                1, self.preparation.channels or 3, *np.multiply(self.shape, factor)
            )
            output = functools.partial(encoders.output, layer=self.layer)
            return self._read(output, images).shape

        if len(shape := shape_at(1)) not in (3, 4):
            return None
        with suppress(InputError):  # the network may take one size only
            is_first, *_, is_last = np.equal(shape, shape_at(2))[1:]
            if is_first != is_last:
                return bool(is_last)
        if len(shape) == 4 and shape[1] == shape[2] == shape[3] > 1:
            raise InputError(
                f"{self.name} gives maps of shape {shape[1:]}, and it is unclear which axis holds "
                "the features. State it, as in frozen(module, channels_last=False)."
            )
        return len(shape) == 3 or feature_axis(shape, self.shape) == 3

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
        return "int8" if is_free and self.is_tunable else precision_name(device)

    def _tuned(self, images: np.ndarray, **reading: Any) -> np.ndarray:
        normalisation = self.preparation.mean, self.preparation.std
        return tuned.encode(images, self._weights(), normalisation, **reading)

    def _normalised(self, images: np.ndarray, device: torch.device) -> torch.Tensor:
        batch = self.preparation((torch.tensor(images, device=device) / 255).permute(0, 3, 1, 2))
        return laid_out(batch, plain=self.module is not None)

    def _read(self, reader: Callable[..., torch.Tensor], batch: torch.Tensor) -> np.ndarray:
        device = batch.device
        if self.module is not None:
            network = self.module.to(device)
        else:
            network = encoders.load(self._weights(), self._weights_digest(), self.shape, device)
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
                f"({cause_of(error)}). State what it takes, as NAME@SIZE or as in "
                "frozen(module, size=224, channels=1)."
            ) from error
        if len(features) != len(batch) or not np.isfinite(features).all():
            raise InputError(f"The backbone {self.name} must give finite features for each image.")
        return features


BACKBONES = {
    backbone.name: backbone
    for backbone in (
        Backbone("dinov2-small", "facebook/dinov2-small", IMAGENET.stated(168), 14),
        Backbone("resnet18", "timm/resnet18.a1_in1k", IMAGENET.stated(224), 32),
        Backbone("resnet50", "timm/resnet50.a1_in1k", IMAGENET.stated(224), 32),
        Backbone("vit-b16", "google/vit-base-patch16-224", CENTRED.stated(224), 16),
        Backbone("pixels", None, CENTRED.stated(8)),  # no download: for tiny images and first looks
    )
}
DEFAULT_BACKBONE = "dinov2-small"
