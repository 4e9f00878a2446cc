"""Load a pretrained network, and read its features: of a whole image, or of each patch."""

from __future__ import annotations

import inspect
import math
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ood_lib.device import layout_on
from ood_lib.errors import InputError
from ood_lib.features.tuned import block_to_read, texture_blocks
from ood_lib.models.pretrained import Weights, loading


class _DeepEnoughError(Exception):
    """Ends a forward pass at the block that was asked for."""


@dataclass(frozen=True)
class Encoder:
    network: Any
    has_trained_pooler: bool = True

    @classmethod
    def load(cls, weights: Weights, size: int, device: torch.device) -> Encoder:
        with loading(weights.folder):
            encoder = _load_timm(weights, size) if weights.is_timm else _load_transformer(weights)
        encoder.network.eval().to(device, torch.float32)
        if weights.is_timm:
            encoder.network.to(memory_format=layout_on(device))
        return encoder

    def features(self, batch: torch.Tensor) -> torch.Tensor:
        """(N, features)."""
        if self._model_type is None:
            return _pooled(self._run(batch))
        with ExitStack() as hooks:
            if self._model_type == "dinov2":
                # Only the class token is read, so the last layer's MLP can skip all others.
                mlp = self._blocks()[-1].mlp
                hooks.enter_context(mlp.register_forward_pre_hook(lambda _, given: given[0][:, :1]))
            output = self._run(batch)
        pooled = output.get("pooler_output")
        if pooled is not None and self.has_trained_pooler and self._model_type != "vit":
            return pooled.flatten(1)
        # The class token alone: adding the mean patch token ranked worse on the development splits.
        if hasattr(getattr(self.network, "embeddings", None), "cls_token"):
            return output.last_hidden_state[:, 0]
        return _pooled(output.last_hidden_state)

    def features_and_texture(self, batch: torch.Tensor) -> torch.Tensor:
        """DINOv2's class token, then the mean and deviation of its patches at three depths."""
        blocks, parts = self._blocks(), []

        def pool(_: nn.Module, given: Any, output: Any) -> None:
            patches = (output[0] if isinstance(output, tuple) else output)[:, 1:].float()
            normed = nn.functional.layer_norm(patches, patches.shape[2:], eps=1e-6)
            parts.extend([normed.mean(1), normed.std(1, correction=0)])

        with ExitStack() as hooks:
            for depth in texture_blocks(len(blocks)):
                hooks.enter_context(blocks[depth - 1].register_forward_hook(pool))
            class_token = self._run(batch).last_hidden_state[:, 0]
        return torch.cat([class_token.float(), *parts], dim=1)

    def patches(self, batch: torch.Tensor, block: int | None) -> torch.Tensor:
        """(N, rows, columns, features) after ``block``, counted from 1. Later ones do not run."""
        blocks, seen = self._blocks(), []
        depth = block_to_read(block, len(blocks))

        def stop(_: nn.Module, given: Any, output: Any) -> None:
            seen.append(output[0] if isinstance(output, tuple | list) else output)
            raise _DeepEnoughError

        with blocks[depth - 1].register_forward_hook(stop), suppress(_DeepEnoughError):
            self._run(batch)
        hidden = seen[0] if seen and isinstance(seen[0], torch.Tensor) else torch.empty(0)
        if hidden.ndim == 4 and hidden.shape[1:].numel() > max(hidden.shape[1:]):
            is_last = getattr(self.network, "output_fmt", None) == "NHWC"
            return hidden if is_last else hidden.permute(0, 2, 3, 1)
        if hidden.ndim == 3:
            side = math.isqrt(hidden.shape[1] - self._register_count)  # special tokens come first
            return hidden[:, -(side**2) :].unflatten(1, (side, side))
        raise InputError(
            "This backbone shows no map of patches. Use a timm or transformers model, or a module "
            "whose output has the shape (N, features, rows, columns)."
        )

    @property
    def _model_type(self) -> str | None:
        """None, unless it is a transformers model."""
        return getattr(getattr(self.network, "config", None), "model_type", None)

    @property
    def _register_count(self) -> int:
        config = getattr(self.network, "config", None)
        timms = getattr(self.network, "num_reg_tokens", 0)
        return getattr(config, "num_register_tokens", timms)

    def _run(self, batch: torch.Tensor) -> Any:
        if self._model_type is None:
            return self.network(batch)
        options: dict[str, Any] = {}
        if _takes(self.network, "interpolate_pos_encoding"):
            options["interpolate_pos_encoding"] = True
        if self._model_type == "vit_mae":  # which puts its patches in the order of this noise
            count = (batch.shape[-1] // self.network.config.patch_size) ** 2
            options["noise"] = torch.arange(count, device=batch.device).expand(len(batch), -1)
        return self.network(batch, **options)

    def _blocks(self) -> list[Any]:
        """A transformer's blocks, or a convolutional network's stages after its stem."""
        network = self.network
        if self._model_type is not None:
            lists = (m for m in network.modules() if isinstance(m, nn.ModuleList) and len(m))
            return list(next(lists, [network]))
        if isinstance(stages := getattr(network, "feature_info", None), list):  # timm
            return [network.get_submodule(s["module"]) for s in stages if s["reduction"] > 2]
        torchvisions = [m for name, m in network.named_children() if name.startswith("layer")]
        return torchvisions if len(torchvisions) == 4 else [network]


def _pooled(output: Any) -> torch.Tensor:
    if not isinstance(output, torch.Tensor) or output.ndim not in (2, 3, 4):
        raise InputError("A backbone must return one tensor, of shape (N, features). Wrap it.")
    return output if output.ndim == 2 else output.mean((2, 3) if output.ndim == 4 else 1)


def vision_part(network: Any) -> Any:
    """A transformers model without its head, and without the text tower of CLIP's kind."""
    base = getattr(network, "base_model", network)
    # DINOv3's base_model is its bare blocks.
    part = getattr(base, "vision_model", base if _takes(base, "pixel_values") else network)
    if hasattr(getattr(part, "config", None), "mask_ratio"):
        part.config.mask_ratio = 0.0  # a masked autoencoder would hide patches at random
    return part


def _takes(network: nn.Module, argument: str) -> bool:
    return argument in inspect.signature(network.forward).parameters


def _load_timm(weights: Weights, size: int) -> Encoder:
    import timm

    is_fixed = weights.settings().get("pretrained_cfg", {}).get("fixed_input_size")
    options = {"img_size": size} if is_fixed else {}
    name = f"local-dir:{weights.folder}"
    return Encoder(timm.create_model(name, pretrained=True, num_classes=0, **options))


def _load_transformer(weights: Weights) -> Encoder:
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
    network = vision_part(whole)
    if not _takes(network, "pixel_values"):
        raise InputError(f"A {whole.config.model_type} model takes no images. Name a vision model.")
    missing = {name for name in report["missing_keys"] if "mask_token" not in name}
    if random := sorted(name for name in missing if "pooler" not in name):
        raise InputError(
            f"{weights.folder} lacks {len(random)} of its model's weights, such as {random[0]}, "
            "which would be random. Save or fetch the model again."
        )
    return Encoder(network, has_trained_pooler=not missing)
