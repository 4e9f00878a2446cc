"""Load a pretrained network, and read its features: of a whole image, or of each patch."""

from __future__ import annotations

import functools
import inspect
import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ood_lib.features.tuned import block_to_read, texture_blocks
from ood_lib.models.own import watching
from ood_lib.models.pretrained import Weights, loading
from ood_lib.support.device import layout_on
from ood_lib.support.errors import InputError, check_choice


class _DeepEnoughError(Exception):
    """Ends a forward pass at the block that was asked for."""


def output(network: Any, batch: Tensor, layer: str | None) -> Tensor:
    """The network's, or that of one of its layers. It may still have positions."""
    if layer is not None:
        check_choice("layer", layer, (name for name, _ in network.named_modules() if name))
        with watching(network, [layer]) as calls:
            _run(network, batch)
        if layer not in calls:
            raise InputError(f"The layer {layer} does not run. Name another as features.")
        return calls[layer][1]
    returned = _run(network, batch)
    if model_type := model_type_of(network):
        if returned.get("pooler_output") is not None and model_type != "vit":
            return returned.pooler_output.flatten(1)
        returned = returned.last_hidden_state
        # The class token alone: adding the mean patch token ranked worse on the development splits.
        if hasattr(getattr(network, "embeddings", None), "cls_token"):
            return returned[:, 0]
    if not isinstance(returned, Tensor) or returned.ndim not in (2, 3, 4):
        raise InputError(
            "A backbone must return one tensor, of shape (N, features). Wrap it, or name a layer, "
            'as in frozen(module, features="avgpool").'
        )
    return returned


def features(network: Any, batch: Tensor, layer: str | None, channels_last: bool | None) -> Tensor:
    """(N, features), as the mean over any positions."""
    hidden = output(network, batch, layer)
    if hidden.ndim == 2:
        return hidden
    is_last = hidden.ndim == 3 if channels_last is None else channels_last
    return hidden.flatten(1, -2).mean(1) if is_last else hidden.flatten(2).mean(2)


def features_and_texture(network: Any, batch: Tensor) -> Tensor:
    """DINOv2's class token, then the mean and deviation of its patches at three depths."""
    output = network(batch, output_hidden_states=True)
    parts = [output.last_hidden_state[:, 0].float()]
    for depth in texture_blocks(network.config.num_hidden_layers):
        tokens = output.hidden_states[depth][:, 1:].float()
        normed = nn.functional.layer_norm(tokens, tokens.shape[2:], eps=1e-6)
        parts += [normed.mean(1), normed.std(1, correction=0)]
    return torch.cat(parts, dim=1)


def patches(network: Any, batch: Tensor, block: int | None, channels_last: bool | None) -> Tensor:
    """(N, rows, columns, features) after ``block``, counted from 1. Later ones do not run."""
    blocks, seen = _blocks(network), []

    def stop(_: nn.Module, given: Any, output: Any) -> None:
        seen.append(output[0] if isinstance(output, tuple | list) else output)
        raise _DeepEnoughError

    last = blocks[block_to_read(block, len(blocks)) - 1]
    with last.register_forward_hook(stop), suppress(_DeepEnoughError):
        _run(network, batch)
    hidden = seen[0] if seen and isinstance(seen[0], Tensor) else torch.empty(0)
    if hidden.ndim == 4 and hidden.shape[1:].numel() > max(hidden.shape[1:]):
        is_last = getattr(network, "output_fmt", None) == "NHWC"
        is_last = is_last or bool(channels_last and last is network)
        return hidden if is_last else hidden.permute(0, 2, 3, 1)
    if hidden.ndim == 3:  # the class token and any registers come first
        registers = getattr(network, "num_reg_tokens", 0)  # timm's name
        registers = getattr(getattr(network, "config", None), "num_register_tokens", registers)
        side = math.isqrt(hidden.shape[1] - registers)
        return hidden[:, -(side**2) :].unflatten(1, (side, side))
    raise InputError(
        "This backbone shows no map of patches. Use a timm or transformers model, or a module "
        "whose output has the shape (N, features, rows, columns)."
    )


def model_type_of(network: Any) -> str | None:
    """None, unless it is a transformers model."""
    return getattr(getattr(network, "config", None), "model_type", None)


def _takes(network: nn.Module, argument: str) -> bool:
    return argument in inspect.signature(network.forward).parameters


def _run(network: Any, batch: Tensor) -> Any:
    options: dict[str, Any] = {}
    if model_type_of(network) and _takes(network, "interpolate_pos_encoding"):
        options["interpolate_pos_encoding"] = True
    if model_type_of(network) == "vit_mae":  # which puts its patches in the order of this noise
        count = (batch.shape[-1] // network.config.patch_size) ** 2
        options["noise"] = torch.arange(count, device=batch.device).expand(len(batch), -1)
    return network(batch, **options)


def _blocks(network: Any) -> list[Any]:
    """A transformer's blocks, or a convolutional network's stages after its stem."""
    if model_type_of(network):
        lists = (m for m in network.modules() if isinstance(m, nn.ModuleList) and len(m))
        return list(next(lists, [network]))
    if isinstance(stages := getattr(network, "feature_info", None), list):  # timm
        return [network.get_submodule(s["module"]) for s in stages if s["reduction"] > 2]
    torchvisions = [m for name, m in network.named_children() if name.startswith("layer")]
    return torchvisions if len(torchvisions) == 4 else [network]


def vision_part(network: Any) -> Any:
    """A transformers model without its head, and without the text tower of CLIP's kind."""
    base = getattr(network, "base_model", network)
    # DINOv3's base_model is its bare blocks.
    part = getattr(base, "vision_model", base if _takes(base, "pixel_values") else network)
    if hasattr(getattr(part, "config", None), "mask_ratio"):
        part.config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
    return part


@functools.lru_cache(maxsize=1)
def load(weights: Weights, _content: str, size: tuple[int, int], device: torch.device) -> nn.Module:
    """``_content`` is for the key alone: a folder's files may have been replaced."""
    with loading(weights.folder):
        if not weights.is_timm:
            return _load_transformer(weights).eval().to(device, torch.float32)
        import timm

        is_fixed = weights.settings().get("pretrained_cfg", {}).get("fixed_input_size")
        options = {"num_classes": 0, "img_size": size if is_fixed else None}
        network = timm.create_model(f"local-dir:{weights.folder}", pretrained=True, **options)
    return network.eval().to(device, torch.float32, memory_format=layout_on(device))


def _load_transformer(weights: Weights) -> Any:
    import transformers

    # The classification head is dropped on purpose, so its loading report is noise.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        whole, report = transformers.AutoModel.from_pretrained(
            weights.folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if not _takes(network := vision_part(whole), "pixel_values"):
        raise InputError(f"A {whole.config.model_type} model takes no images. Name a vision model.")
    missing = {name for name in report["missing_keys"] if "mask_token" not in name}
    if random := sorted(name for name in missing if "pooler" not in name):
        raise InputError(
            f"{weights.folder} lacks {len(random)} of its model's weights, such as {random[0]}, "
            "which would be random. Save or fetch the model again."
        )
    if missing:  # an untrained pooler
        network.pooler = None
    return network
