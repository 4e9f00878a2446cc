"""Get steady logits from a user's network, in whatever form it returns them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ood_lib.support.errors import InputError

SQUASHING = ("softmax", "log_softmax", "sigmoid")
IF_FEATURES = "If it extracts features, pass ood_lib.frozen(module)."


class _Watch(TorchFunctionMode):
    """Sees each call, whether a layer makes it or ``forward`` itself."""

    def __init__(self, evaluates: bool) -> None:
        self.evaluates = evaluates
        self.was_training = False  # some call ignored the evaluation mode
        self.linear_inputs: list[torch.Tensor] = []
        self.logits = self.squashed = torch.empty(0)  # before and after the last squashing

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]  # as in softmax.int, if exported
        kwargs = dict(kwargs or {})
        # A batch norm without running statistics has no evaluation mode.
        can_evaluate = name != "batch_norm" or args[1] is not None
        if self.evaluates and kwargs.get("training") and can_evaluate:
            self.was_training, kwargs["training"] = True, False
        result = function(*args, **kwargs)
        if name in SQUASHING:
            self.logits, self.squashed = args[0] if args else kwargs["input"], result
        elif name == "linear" and args:
            self.linear_inputs.append(args[0])
        return result


@dataclass(frozen=True)
class OutputForm:
    key: int | str | None  # of the logits, in a tuple or a dict
    is_squashed: bool
    ignores_evaluation: bool

    def logits(self, network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        if not (self.is_squashed or self.ignores_evaluation):  # watching costs time
            return self._part(network(inputs))
        with _Watch(evaluates=not network.training) as watch:
            outputs = self._part(network(inputs))
        # Some networks squash only in evaluation mode.
        if self.is_squashed and watch.logits.numel() == outputs.numel():
            return watch.logits.reshape_as(outputs)
        return outputs

    def _part(self, returned: Any) -> torch.Tensor:
        is_whole = self.key is None or isinstance(returned, torch.Tensor)
        return returned if is_whole else returned[self.key]


def output_form(network: nn.Module, batch: torch.Tensor, classes: int) -> OutputForm:
    """Checked on ``batch``. With 0 ``classes``, any number of them will do."""
    with _Watch(evaluates=True):
        earlier = network(batch)
    with _Watch(evaluates=True) as watch:
        returned = network(batch)
    key = _key_of_logits(returned, classes, watch)
    outputs, earlier = (each if key is None else each[key] for each in (returned, earlier))
    wanted = classes or max(2, outputs.shape[-1])
    if outputs.shape != (len(batch), wanted):
        raise InputError(
            f"The model gives outputs of shape {tuple(outputs.shape[1:])}, but needs one logit for "
            f"each of {wanted} classes. Give its last layer {wanted} outputs. {IF_FEATURES}"
        )
    if not torch.allclose(outputs, earlier, rtol=1e-4, atol=1e-5, equal_nan=True):
        raise InputError(
            "The model gives other outputs at each call, even in evaluation mode, so its scores "
            "would be random. Apply its noise or dropout only if self.training is true."
        )
    return OutputForm(key, _is_squashed(outputs, watch.squashed), watch.was_training)


def _key_of_logits(returned: Any, classes: int, watch: _Watch) -> int | str | None:
    """By their name; or else as the one matrix that is neither features nor probabilities."""
    if isinstance(returned, torch.Tensor):
        return None
    if isinstance(returned, Mapping) and "logits" in returned:
        return "logits"
    if "logits" in getattr(returned, "_fields", ()):
        return returned._fields.index("logits")
    if not isinstance(returned, Mapping | tuple | list):
        raise InputError(f"The model returns a {type(returned).__name__}. Return the logits.")
    parts = returned.items() if isinstance(returned, Mapping) else enumerate(returned)
    found = {
        key: part
        for key, part in parts
        if isinstance(part, torch.Tensor)
        and part.ndim == 2
        and classes in (0, part.shape[1])
        and not any(torch.equal(part, given) for given in watch.linear_inputs)
    }
    keys = [key for key, part in found.items() if part is not watch.squashed] or list(found)
    if len(keys) != 1:
        raise InputError(
            "The model returns a tuple or a dict, and it is unclear which part holds the logits. "
            'Return them alone, or as {"logits": ...}.'
        )
    return keys[0]


def _is_squashed(outputs: torch.Tensor, squashed: torch.Tensor) -> bool:
    """A softmax discards the logits' common level, which is all that energy measures, and a second
    one on top of it flattens every probability."""
    forms = (outputs, outputs.exp())
    if squashed.numel() == outputs.numel() and any(
        torch.allclose(squashed.reshape_as(form), form, atol=1e-4) for form in forms
    ):
        return True
    if any(form.min() >= 0 and (form.sum(1) - 1).abs().max() < 1e-4 for form in forms):
        warnings.warn(
            "The model returns probabilities or their logarithms, as after a softmax, and its "
            "logits cannot be reached. Scores such as energy are then wrong. Return the logits.",
            stacklevel=2,
        )
    return False
