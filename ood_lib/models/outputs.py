"""Get logits from a user's network, also where it ends in a softmax or a sigmoid."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ood_lib.models.inference import logits

SQUASHING = ("softmax", "log_softmax", "sigmoid")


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


def expose_logits(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Make ``network`` return logits. Its weights keep their names.

    A softmax discards the logits' common level, which is all that energy measures, and a second
    one on top of it flattens every probability.
    """
    probe = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    with _LastSquashing() as last:
        outputs = logits(network, probe)
    forms = (outputs, outputs.exp())
    if last.result.numel() == outputs.numel() and any(
        torch.allclose(last.result.reshape_as(form).cpu(), form, atol=1e-4) for form in forms
    ):
        network.forward = partial(_forward_to_logits, network.forward)
    elif any(form.min() >= 0 and (form.sum(1) - 1).abs().max() < 1e-4 for form in forms):
        warnings.warn(
            "The model returns probabilities or their logarithms, as after a softmax, and its "
            "logits cannot be reached. Scores such as energy are then wrong. Return the logits.",
            stacklevel=2,
        )
