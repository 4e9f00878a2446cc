"""How an image in 0-1 becomes a model's input, and what the model's publisher says of that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from ood_lib.models.pretrained import Weights, loading
from ood_lib.support.errors import InputError, check_choice, check_count

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preparation:
    """None leaves the size or the channels as they come."""

    size: tuple[int, int] | None = None  # height and width
    channels: int | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    is_bgr: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Preparation:
        """From its fields as JSON holds them."""
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**values)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        if self.size and images.shape[2:] != self.size:
            images = resized(images, self.size)
        if (self.channels, images.shape[1]) == (3, 1):
            images = images.repeat(1, 3, 1, 1)
        elif (self.channels, images.shape[1]) == (1, 3):
            images = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        images = images.flip(1) if self.is_bgr else images
        if not self.normalises:
            return images
        mean, std = (images.new_tensor(part).view(-1, 1, 1) for part in (self.mean, self.std))
        return (images - mean) / std

    @property
    def normalises(self) -> bool:
        return any(self.mean) or any(each != 1 for each in self.std)

    def stated(self, size: Any = None, channels: Any = None, **normalisation: Any) -> Preparation:
        """With those of a user's ``size``, ``channels``, ``mean`` and ``std`` that are not None."""
        given: dict[str, Any] = {}
        if size is not None:
            given["size"] = height_and_width(size)
        if channels is not None:
            check_choice("number of channels", str(channels), ("1", "3"))
            given["channels"] = int(channels)
        for name, value in normalisation.items():
            if value is not None:
                given[name] = _for_each_channel(name, value)
        return replace(self, **given)

    def __str__(self) -> str:
        colours = {1: "grey ", 3: "BGR " if self.is_bgr else "RGB "}.get(self.channels or 0, "")
        size = f" of {self.size[0]} x {self.size[1]} pixels" if self.size else ""
        mean, std = (np.round(part, 4).tolist() for part in (self.mean, self.std))
        values = f"less {mean} and over {std}" if self.normalises else "not normalised"
        return f"{colours}images{size} in 0-1, {values}"


IMAGENET = Preparation(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def resized(images: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """On MPS, PyTorch has long lacked antialiasing or its gradient, so the CPU stands in."""
    source = images.cpu() if images.device.type == "mps" else images
    return functional.interpolate(source, size, mode="bilinear", antialias=True).to(images.device)


def height_and_width(size: Any) -> tuple[int, int]:
    is_pair = isinstance(size, list | tuple) and len(size) == 2
    height, width = size if is_pair else (size, size)
    for side in (height, width):
        check_count("A size, or each of (height, width),", side)
    return int(height), int(width)


def _for_each_channel(name: str, value: Any) -> tuple[float, ...]:
    numbers = np.ravel(value)
    is_valid = numbers.dtype.kind in "iuf" and len(numbers) in (1, 3)
    if not is_valid or (name == "std" and numbers.min() <= 0):
        raise InputError(f"{name} must be a number, or one for each of 3 channels, not {value!r}.")
    return tuple(numbers.astype(float).tolist())


def of_timm(config: Mapping[str, Any]) -> Preparation:
    channels, *size = config.get("input_size", (3, 224, 224))
    return IMAGENET.stated(size, channels, mean=config.get("mean"), std=config.get("std"))


def of_processor(weights: Weights) -> Preparation | None:
    """Read off what the image processor of transformers does to plain colours. None without one.

    Its crop is not copied: a crop would hide whatever is unknown at an image's border.
    """
    if not (settings := weights.preprocessor()):
        return None
    from transformers import AutoImageProcessor, ViTImageProcessor

    colours = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (40, 130, 220)]
    images = [Image.new("RGB", (64, 64), colour) for colour in colours]
    with loading(weights.folder):
        if settings.keys() & {"image_processor_type", "feature_extractor_type"}:
            processor = AutoImageProcessor.from_pretrained(weights.folder, trust_remote_code=False)
        else:  # the plainest, for a file that was written by hand
            processor = ViTImageProcessor.from_dict(settings)
        outputs = processor(images, return_tensors="pt")["pixel_values"].double()
    height, width = outputs.shape[-2:]
    black, *primaries, mixed = outputs[..., height // 2, width // 2]
    gains = torch.stack(primaries) - black  # (given channel, prepared channel)
    is_bgr = bool(gains[2, 0].abs() > gains[0, 0].abs())
    std = 1 / gains.sum(0)
    mean, std = (tuple(part.round(decimals=7).tolist()) for part in (-black * std, std))
    found = Preparation(None, len(black), mean, std, is_bgr)
    ours = found(torch.tensor(colours[-1]).view(1, 3, 1, 1) / 255).flatten()
    if not torch.allclose(ours.double(), mixed, rtol=1e-3, atol=1e-2):
        raise InputError(
            f"The image processor in {weights.folder} does more than resize and scale. Put those "
            "steps inside a module of your own, and pass that."
        )
    # A file that names no size would give the processor's default, and not the model's.
    return found.stated((height, width) if settings.keys() & {"size", "crop_size"} else None)
