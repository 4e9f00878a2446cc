"""From a name, a folder, a module or a saved record to a frozen backbone."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from ood_lib.features import encoders
from ood_lib.features.backbones import BACKBONES, UNTUNED, Backbone
from ood_lib.models.own import copy_of
from ood_lib.models.parts import behaves_alike
from ood_lib.models.preparation import IMAGENET, Preparation, of_processor, of_timm
from ood_lib.models.pretrained import Weights, files_of_loaded, find_weights
from ood_lib.support.errors import InputError, unknown_name

USUAL_SIZE, LARGEST_SIZE = 224, 1024


def frozen(
    model: Any,
    size: int | tuple[int, int] | None = None,
    *,
    features: str | None = None,
    channels: int | None = None,
    mean: Any = None,
    std: Any = None,
    channels_last: bool | None = None,
) -> Backbone:
    """A frozen feature extractor, to be a ``model``.

    Parameters
    ----------
    model : str, path or nn.Module
        A short name, a timm or Hugging Face id or a folder, each perhaps with ``@SIZE``. A module
        is copied, and gets float32 batches (N, 3, size, size) in 0-1. A model from timm or
        transformers gets the input that its publisher specifies.
    size : int or (height, width), optional
        Of the images that it gets. By default, the model's own.
    features : str, optional
        The layer whose output the features are, by its name in ``named_modules()``.
    channels : {1, 3}, optional
        1 for a network that takes grey images.
    mean, std : float or three floats, optional
        The normalisation of images in 0-1.
    channels_last : bool, optional
        Whether the features are the last axis of an output that has positions. By default, it is
        the axis that keeps its length when the image grows.

    Returns
    -------
    Backbone

    Examples
    --------
    >>> print(frozen(nn.Conv2d(3, 8, 5), size=32))
    Conv2d@32
    """
    backbone, is_stated = model, mean is not None and std is not None
    if isinstance(model, nn.Module):
        backbone = _of_module(model, is_stated)
    elif not isinstance(model, Backbone):
        name, ending = _name_and_size(str(model))
        backbone = _of_name(name, is_stated)
        if size is None and ending is not None:
            size = int(ending) if ending.isdecimal() else 0
    if size is not None:
        _check_size(backbone, size)
    return replace(
        backbone,
        preparation=backbone.preparation.stated(size, channels, mean=mean, std=std),
        layer=features or backbone.layer,
        channels_last=backbone.channels_last if channels_last is None else channels_last,
    )


def _check_size(backbone: Backbone, size: Any) -> None:
    largest, step = 32 if backbone.is_pixels else LARGEST_SIZE, backbone.size_step
    sides = size if isinstance(size, list | tuple) else [size]
    if not all(side in range(step, largest + 1, step) for side in sides):
        raise InputError(
            f"The input size of {backbone.name} must be a multiple of {step}, up to {largest}, as "
            f"in {backbone}."
        )


def names_a_backbone(model: str) -> bool:
    name = _name_and_size(model)[0]
    return name in BACKBONES or _source_of(name) is not None


def backbone_from_record(record: Mapping[str, Any] | str, model: Any = None) -> Backbone:
    """The backbone of a saved file. ``model`` is the user's module, or the weights' new place.

    Files of version 1 hold a name only, so their weights cannot be checked. They were never tuned.
    Before version 4, a module is known by its weights alone, and a map's features came first.
    """
    if isinstance(record, str):
        return replace(frozen(record), precision=UNTUNED)
    if model is None and record["own_module"]:
        raise InputError(
            "This detector's backbone was your own nn.Module, and the file holds neither its code "
            "nor its weights. Pass it again: load(path, model=module)."
        )
    if model is None:
        revision = record["revision"]
        backbone = replace(_of_name(record["name"], True, revision), revision=revision)
    else:
        backbone = frozen(model, mean=0, std=1)  # the record says how it is prepared
    if "preparation" in record:
        preparation = Preparation.of(record["preparation"])
    else:
        mean, std = record["normalisation"]
        preparation = Preparation().stated(record["size"], mean=mean, std=std)
    backbone = replace(
        backbone,
        preparation=preparation,
        layer=record.get("layer"),
        channels_last=record.get("channels_last"),
        is_checked=record.get("is_checked", False),
        precision=record["precision"],
        texture=record.get("texture", False),  # since version 3
    )
    if record.get("signature") and backbone.module is not None:
        if not behaves_alike(backbone.signature(), record["signature"]):
            raise InputError(
                f"This {backbone.name} gives other features than the module that the detector was "
                "fitted with: its weights, layers or normalisation differ. Pass the original one."
            )
    elif backbone._weights_digest() != record["weights"]:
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


def _of_name(name: str, is_stated: bool, revision: str | None = None) -> Backbone:
    if name in BACKBONES:
        return BACKBONES[name]
    if (source := _source_of(name)) is None:
        raise unknown_name("backbone", name, BACKBONES)
    if ours := next((each for each in BACKBONES.values() if each.repository == source), None):
        return ours
    weights = find_weights(source, revision, preprocessor=True)
    config = weights.settings()
    if weights.is_timm:
        return Backbone(source, source, of_timm(config.get("pretrained_cfg", config)))
    return Backbone(source, source, *_transformer_input(config, weights, source, is_stated))


def _of_module(given: Any, is_stated: bool) -> Backbone:
    name = type(given).__name__
    module: Any = copy_of(given).eval()
    if isinstance(getattr(module, "pretrained_cfg", None), dict):
        module.reset_classifier(0)
        return Backbone(name, None, of_timm(module.pretrained_cfg), module=module)
    if encoders.model_type_of(module):
        published = _transformer_input(
            module.config.to_dict(), files_of_loaded(given), name, is_stated
        )
        return Backbone(name, None, *published, encoders.vision_part(module))
    size = getattr(module, "image_size", USUAL_SIZE)
    return Backbone(name, None, Preparation().stated(size), module=module)


def _transformer_input(
    config: Mapping[str, Any], files: Weights | None, name: str, is_stated: bool
) -> tuple[Preparation, int]:
    """The preparation, and the step of its size. ``is_stated``: the user gives mean and std."""
    config = config.get("vision_config") or config
    published = files and of_processor(files)
    if published is None and not is_stated:
        warnings.warn(
            f"No preprocessor_config.json says how {name} wants its images, so they are normalised "
            "as for ImageNet. Save its image processor beside it, or give frozen mean and std.",
            stacklevel=2,
        )
    preparation = published or IMAGENET
    size, step = (
        preparation.size or config.get("image_size") or USUAL_SIZE,
        config.get("patch_size"),
    )
    # Our own choice for DINOv2, which takes any size: docs/results.md rests on it.
    if str(config.get("model_type")).startswith("dinov2") and step == 14:
        size = min(BACKBONES["dinov2-small"].size, config.get("image_size", USUAL_SIZE))
    channels = 1 if config.get("num_channels") == 1 else None
    return preparation.stated(size, channels), step if isinstance(step, int) else 1
