"""Get logits from a user's network, also where it ends in a softmax or a sigmoid."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ood_lib.errors import InputError
from ood_lib.models.inference import logits
from ood_lib.models.parts import Shape

SQUASHING = ("softmax", "log_softmax", "sigmoid")
IF_FEATURES = "If it extracts features, pass ood_lib.frozen(module)."


class _LastSquashing(TorchFunctionMode):
    """Sees the call, whether a layer makes it or ``forward`` itself."""

    given = result = torch.empty(0)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", None) in SQUASHING:
            self.given, self.result = args[0] if args else kwargs["input"], result
        return result


def _forward_to_logits(forward: Callable[..., torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    with _LastSquashing() as last:
        outputs = forward(inputs)
    # Some networks squash only in evaluation mode.
    return last.given.reshape_as(outputs) if last.given.numel() == outputs.numel() else outputs


def expose_logits(network: nn.Module, shape: Shape, classes: int) -> None:
    """Check a user's network, and make it return logits. With 0 ``classes``, any number will do."""
    if hasattr(getattr(network, "config", None), "model_type"):  # from transformers
        network.register_forward_hook(_logits_field)
    probe = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    try:
        with _LastSquashing() as last:
            outputs = logits(network, probe)
    except (RuntimeError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"The model must have weights and turn a float32 batch of shape {('N', *shape)} "
            f"into one tensor of logits, but it failed: {error!r}. {IF_FEATURES}"
        ) from error
    wanted = classes or max(2, outputs.shape[-1])
    if outputs.shape != (len(probe), wanted):
        raise InputError(
            f"The model gives outputs of shape {tuple(outputs.shape[1:])}, but needs one logit for "
            f"each of {wanted} classes. Give its last layer {wanted} outputs. {IF_FEATURES}"
        )
    _undo_squashing(network, outputs, last.result)


def _logits_field(network: nn.Module, inputs: Any, outputs: Any) -> Any:
    return getattr(outputs, "logits", outputs)


def _undo_squashing(network: nn.Module, outputs: torch.Tensor, squashed: torch.Tensor) -> None:
    """A softmax discards the logits' common level, which is all that energy measures, and a second
    one on top of it flattens every probability. The weights keep their names."""
    forms = (outputs, outputs.exp())
    if squashed.numel() == outputs.numel() and any(
        torch.allclose(squashed.reshape_as(form).cpu(), form, atol=1e-4) for form in forms
    ):
        network.forward = partial(_forward_to_logits, network.forward)
    elif any(form.min() >= 0 and (form.sum(1) - 1).abs().max() < 1e-4 for form in forms):
        warnings.warn(
            "The model returns probabilities or their logarithms, as after a softmax, and its "
            "logits cannot be reached. Scores such as energy are then wrong. Return the logits.",
            stacklevel=2,
        )
