"""A user's module behind the interface of our networks, with every inference about it checked."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ood_lib.models.outputs import IF_FEATURES, output_form
from ood_lib.models.parts import Readable, linear_copy, pooled, probe
from ood_lib.models.preparation import Preparation
from ood_lib.models.pretrained import cause_of
from ood_lib.support.device import laid_out
from ood_lib.support.errors import InputError, check_choice

STATE_IT = 'Name the layer that gives them, as in ood_lib.classifier(module, features="avgpool").'
# As ``features``: what detectors of format versions 1 to 3 were fitted on, rightly or not.
LAST_LINEAR = "<before the last linear layer>"
Calls = dict[str, tuple[torch.Tensor, torch.Tensor]]


def copy_of(module: nn.Module) -> nn.Module:
    """In float32 on the CPU. Pruning leaves computed tensors behind, which deepcopy refuses."""
    kept = (value for layer in module.modules() for value in vars(layer).values())
    computed = [value for value in kept if isinstance(value, torch.Tensor) and not value.is_leaf]
    try:
        with torch.no_grad():  # or a TorchScript module's weights would stay tied to the original's
            twin = copy.deepcopy(module, {id(t): t.clone() for t in computed})
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The module cannot be copied ({cause_of(error)}). Clear the attribute in which it "
            "keeps its outputs or other state."
        ) from error
    for weight, original in zip(twin.parameters(), module.parameters(), strict=True):
        weight.requires_grad = original.requires_grad
    return twin.cpu().float()


@contextmanager
def watching(module: nn.Module, names: Sequence[str]) -> Iterator[Calls]:
    """Collects the input and the output of each layer's last call, in the order of the calls."""
    calls: Calls = {}

    def hook_for(name: str) -> Any:
        def hook(_: nn.Module, given: Any, output: Any) -> None:
            calls.pop(name, None)
            output = output if isinstance(output, torch.Tensor) else output[0]
            # Copied, as a later layer may work in place.
            calls[name] = (given[0] if given else output), output.clone()

        return hook

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(module.get_submodule(name).register_forward_hook(hook_for(name)))
        yield calls


class OwnNetwork(Readable):
    """``order`` lists the module's outputs by the sorted classes. ``sample`` holds a few images."""

    def __init__(
        self,
        module: nn.Module,
        sample: torch.Tensor,
        classes: int,
        preparation: Preparation,
        features: str | None = None,
        order: list[int] | None = None,
    ) -> None:
        super().__init__()
        self.module, self.features, self.order = module, features, order
        self.shape = tuple(sample.shape[1:])
        self.eval()
        with torch.no_grad():
            self.preparation = self._accepted(preparation, sample)
            self.form = output_form(module, _prepared(self.preparation, sample), classes)
            self.head_name = self._find_head(sample)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        logits = self.form.logits(self.module, _prepared(self.preparation, inputs))
        return logits if self.order is None else logits[:, self.order]

    def layers_and_logits(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        if (name := self.features or self.head_name) is None:
            return [self(inputs)]
        with watching(self.module, [name]) as calls:
            logits = self(inputs)
        return [self._features_in(calls, name), logits]

    def stage_outputs(self, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
        self.check_features()
        yield self.layers_and_logits(inputs)[0]

    def check_features(self) -> None:
        if self.features or self.head_name is not None:
            return
        if isinstance(self.module, torch.jit.ScriptModule | torch.fx.GraphModule):
            raise InputError(
                "The features of a TorchScript module or an exported graph cannot be read. Pass "
                "the original module, or use a detector of the logits, such as energy."
            )
        raise InputError(
            f"No linear layer makes the model's logits, so its features are unclear. {STATE_IT}"
        )

    def head(self) -> nn.Module:
        self.check_features()
        if self.head_name is None:
            raise InputError(
                f"No linear layer turns the output of {self.features} into the logits. Name "
                "another as features, or use a detector that needs none, such as feature-knn."
            )
        return self.module.get_submodule(self.head_name)

    @torch.no_grad()
    def linear_head(self) -> nn.Linear:
        head = self.head()
        noise = probe(self.shape).to(next(self.parameters()).device)
        features, logits = self.eval().layers_and_logits(noise)
        layer = linear_copy(head, self.order)
        return linear_copy(head, self.order, _scale(layer, features, logits) or 1.0)

    def keep_outputs(self, rows: torch.Tensor) -> None:
        if self.order is not None:  # each set of classes stays in the module's own order
            classes, before = min(len(rows), len(self.order)), torch.tensor(self.order)
            after = torch.cat([before[:classes] + start for start in range(0, len(rows), classes)])
            rows, self.order = before[rows][after.argsort()], after.tolist()
        super().keep_outputs(rows)

    def state_dict(self, *args: Any, **options: Any) -> Any:
        """The weights keep the names that they have in the user's module."""
        return self.module.state_dict(*args, **options)

    def load_state_dict(self, *args: Any, **options: Any) -> Any:
        return self.module.load_state_dict(*args, **options)

    def __str__(self) -> str:
        takes = self.preparation if len(self.shape) == 3 else "feature vectors"
        if self.features:
            features = f"its features are the output of the layer {self.features!r}"
        elif self.head_name is not None:
            features = f"its features are the input of the layer {self.head_name!r}"
        else:
            features = "no layer was found to give its features"
        return f"{type(self.module).__name__} gets {takes}, and {features}"

    def _accepted(self, stated: Preparation, sample: torch.Tensor) -> Preparation:
        """Grey images suit a colour network, and colour ones a grey network, once converted."""
        tried = [stated]
        if sample.ndim == 4:
            own = sample.shape[1]
            counts = [stated.channels] if stated.channels else [own, {1: 3, 3: 1}.get(own, own)]
            size = stated.size or (sample.shape[2], sample.shape[3])
            tried = [replace(stated, size=size, channels=count) for count in counts]
        errors = []
        for preparation in tried:
            try:
                next(self.module.parameters())
                self.module(_prepared(preparation, sample))
                return preparation
            except Exception as error:  # anything can go wrong in a user's code
                errors.append(error)
        fix = f"State what it takes, as in classifier(module, size=224, channels=3). {IF_FEATURES}"
        if any("Half" in str(error) or "BFloat16" in str(error) for error in errors):
            fix = "Remove the cast to half precision from its forward."
        raise InputError(
            f"The model must have weights and turn a float32 batch of shape {('N', *self.shape)} "
            f"into logits, but it failed ({cause_of(errors[0])}). {fix}"
        ) from errors[0]

    def _find_head(self, sample: torch.Tensor) -> str | None:
        """The last layer to run that turns the features into the logits."""
        layers = dict(self.module.named_modules())
        heads = [name for name, layer in layers.items() if _is_linear(layer)]
        is_unchecked = self.features == LAST_LINEAR
        if is_unchecked:
            self.features, heads = None, [h for h in heads if isinstance(layers[h], nn.Linear)]
        if self.features and isinstance(self.module, torch.jit.ScriptModule):
            raise InputError(
                "The layers of a TorchScript module cannot be read. Pass the original."
            )
        if self.features:
            check_choice("layer", self.features, filter(None, layers))
        with watching(self.module, [*heads, *filter(None, [self.features])]) as calls:
            logits = self.form.logits(self.module, _prepared(self.preparation, sample))
        if self.features and self.features not in calls:
            raise InputError(f"The layer {self.features} does not run. {STATE_IT}")
        for name in reversed([name for name in calls if name in heads]):
            features = self._features_in(calls, self.features or name)
            if is_unchecked or _scale(linear_copy(layers[name]), features, logits):
                return name
        return None

    def _features_in(self, calls: Calls, name: str) -> torch.Tensor:
        """As (N, features): a map or a row of tokens is averaged over its positions."""
        given, output = calls[name]
        hidden = output if name == self.features else given
        is_linear = name != self.features and isinstance(self.module.get_submodule(name), nn.Linear)
        if hidden.ndim == 3 or (hidden.ndim == 4 and is_linear):
            return hidden.flatten(1, -2).mean(1)
        if hidden.ndim == 4 and name == self.features:
            hidden = hidden.movedim(feature_axis(hidden.shape, self.preparation.size), 1)
        return pooled(hidden)


def feature_axis(shape: Sequence[int], size: tuple[int, int] | None) -> int:
    """Of a map (N, a, b, c): the axis that is left by the two with the image's proportions."""
    ratio = size[0] / size[1] if size else 1
    first, last = (max(h / w / ratio, w / h * ratio) for h, w in (shape[2:], shape[1:3]))
    return 3 if shape[1] * shape[2] == 1 or (last < first and shape[2] * shape[3] > 1) else 1


def _prepared(preparation: Preparation, inputs: torch.Tensor) -> torch.Tensor:
    """In the default layout, on which a user's code may rely."""
    return laid_out(preparation(inputs), plain=True)


def _is_linear(layer: nn.Module) -> bool:
    is_pointwise = (
        isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    )
    return is_pointwise or isinstance(layer, nn.Linear)


def _scale(layer: nn.Linear, features: torch.Tensor, logits: torch.Tensor) -> float | None:
    """The factor, such as a temperature's, by which the layer's outputs are the logits; or None."""
    features, logits = features.cpu().double(), logits.cpu().double()
    if features.shape != (len(logits), layer.in_features) or layer.out_features != logits.shape[1]:
        return None
    outputs = layer(features)
    fitted = float((outputs * logits).sum() / outputs.square().sum().clamp(min=1e-300))
    tolerance = 1e-3 * float(logits.abs().max()) + 1e-9
    return next((s for s in (1.0, fitted) if (s * outputs - logits).abs().max() < tolerance), None)
