"""The one door for ``model``: whatever a user gives becomes a ``Model``, which all else reads."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ood_lib.features.backbones import BACKBONES, Backbone
from ood_lib.features.finding import frozen, names_a_backbone
from ood_lib.models.fine_tuned import SUFFIX, FineTuned, pretraining_of
from ood_lib.models.networks import HEADS, NETWORKS
from ood_lib.models.own import OwnNetwork, copy_of
from ood_lib.models.parts import Network, Readable, Shape
from ood_lib.models.preparation import Preparation, of_processor
from ood_lib.models.pretrained import files_of_loaded
from ood_lib.support.device import layout_on, seeded
from ood_lib.support.errors import InputError, check_flag, unknown_name
from ood_lib.support.plugins import imported, is_reference
from ood_lib.training.recipes import ADAM, FINE_TUNING, RECIPES, Recipe


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A network to train, a frozen backbone, a user's classifier, or none of these."""

    name: str = "none"
    build: Callable[[Shape, int], Any] | None = None  # a network, from the shape and the classes
    backbone: Backbone | None = None
    recipe: Recipe = ADAM
    size: tuple[int, int] | None = None  # at which files are best read, if it has one
    normalises: bool = False  # so that it needs pixels in 0-1
    may_know_images: bool = False  # a user's weights, which may have been trained on any image
    # Of a user's network:
    is_own: bool = False
    module: nn.Module | None = None  # unless a function builds it
    is_trained: bool = False
    preparation: Preparation = field(default_factory=Preparation)
    is_scaling_stated: bool = False
    features: str | None = None
    classes: tuple[Any, ...] | None = None  # in the order of its outputs

    def __repr__(self) -> str:
        return self.name

    def network(
        self,
        sample: torch.Tensor,
        classes: Sequence[Any],
        seed: int,
        device: torch.device,
        reset: bool = False,
        head: str = "mlp",
    ) -> Readable:
        """A new one, for inputs like ``sample``. For a frozen backbone it is the ``head`` alone."""
        with seeded(seed):
            network: Any = (self.build or HEADS[head])(tuple(sample.shape[1:]), len(classes))
            if not isinstance(network, nn.Module):
                raise InputError(f"{self} returned {type(network).__name__}. Return an nn.Module.")
            if self.is_own:
                network = copy_of(network)
                if reset and self.module is not None:
                    draw_anew(network)
                network = self._readable(network, sample, classes)
        if isinstance(network, Network):
            network.to(memory_format=layout_on(device))  # type: ignore[call-overload]
        return network.to(device)

    def _readable(self, module: Any, sample: torch.Tensor, classes: Sequence[Any]) -> Readable:
        is_plain = self.preparation == Preparation() and not (self.features or self.classes)
        if isinstance(module, Readable) and is_plain:  # from a fitted detector's networks_
            OwnNetwork(module, sample, len(classes), self.preparation)  # which checks that it fits
            return module
        order = self._order(module, classes)
        return OwnNetwork(module, sample, len(classes), self.preparation, self.features, order)

    def _order(self, module: Any, classes: Sequence[Any]) -> list[int] | None:
        """The output of each class: as stated, or as named by a transformers model."""
        wanted = [str(each) for each in classes]
        named = getattr(getattr(module, "config", None), "id2label", None) or {}
        outputs = [str(each) for each in self.classes or (named[k] for k in sorted(named))]
        if wanted and sorted(outputs) == sorted(wanted):
            return [outputs.index(name) for name in wanted]
        if self.classes:
            raise InputError(
                f"The model's classes are {', '.join(outputs[:9])}, but the images have "
                f"{', '.join(wanted[:9])}. Give both the same names."
            )
        return None

    def statements(self) -> dict[str, Any]:
        """For a saved file, so that ``load`` needs only the bare module again."""
        stated = {"features": self.features, "classes": self.classes, "is_trained": self.is_trained}
        return stated | {"preparation": asdict(self.preparation)}

    def restated(self, statements: Mapping[str, Any]) -> Model:
        preparation = Preparation.of(statements["preparation"])
        changes: Any = dict(statements) | {"preparation": preparation, "size": preparation.size}
        return replace(self, **changes)


def classifier(
    module: nn.Module,
    *,
    features: str | None = None,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    mean: Any = None,
    std: Any = None,
    classes: Sequence[Any] | None = None,
    trained: bool = True,
) -> Model:
    """Your own classifier with what you know of it, to pass as ``trained`` or as ``model``.

    What you leave out is inferred, and checked on your images.

    Parameters
    ----------
    module : nn.Module
        Returns a logit for each class. It is copied before any use.
    features : str, optional
        The layer whose output the features are, by its name in ``named_modules()``. By default,
        they are the input of the linear layer that makes the logits.
    size : int or (height, width), optional
        Of the images that it takes. By default, they keep theirs.
    channels : {1, 3}, optional
        By default, the images' own number if the module accepts it, and otherwise the other.
    mean, std : float or three floats, optional
        The normalisation of images in 0-1. By default there is none, except that a transformers
        model gets the input of the image processor that was saved with it.
    classes : list, optional
        In the order of its outputs. By default, sorted, or as a transformers model names them.
    trained : bool, default True
        False has it trained on your images first, from the weights that it has.

    Returns
    -------
    Model

    Examples
    --------
    >>> from ood_lib import MSP
    >>> module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 96, 2))
    >>> mine = classifier(module, size=(8, 96), mean=0.5, std=0.25, classes=["ok", "dented"])
    >>> MSP(mine).fit(np.zeros((5, 16, 192), np.uint8)).classes_.tolist()
    ['dented', 'ok']
    """
    if not isinstance(module, nn.Module):
        raise InputError("A classifier is an nn.Module. For a file of weights, use checkpoint.")
    check_flag("trained", trained)
    files = files_of_loaded(module)
    published = files and of_processor(files)
    preparation = (published or Preparation()).stated(size, channels, mean=mean, std=std)
    has_own_step = any(type(layer).__name__ == "Normalize" for layer in module.modules())
    if has_own_step and preparation.normalises:
        raise InputError("The module has a Normalize of its own. Leave out mean and std.")
    return Model(
        type(module).__name__,
        partial(_itself, module),
        size=preparation.size,
        normalises=preparation.normalises or has_own_step,
        may_know_images=True,
        is_own=True,
        module=module,
        is_trained=trained,
        preparation=preparation,
        is_scaling_stated=has_own_step
        or published is not None
        or mean is not None
        or std is not None,
        features=features,
        classes=None if classes is None else tuple(np.asarray(classes).tolist()),
    )


def resolve(model: Any) -> Model:
    """Each form that ``model`` may take is a spelling of a ``Model``."""
    if model is None or isinstance(model, Model):
        return model or Model()
    if isinstance(model, nn.Module):
        return classifier(model, trained=False)
    if isinstance(model, str) and model in NETWORKS:
        return Model(model, NETWORKS[model], recipe=RECIPES.get(model, ADAM))
    if isinstance(model, str) and model.endswith(SUFFIX):
        size = tuple(pretraining_of(model).input_size[1:])
        build = partial(FineTuned, model=model)
        return Model(model, build, recipe=FINE_TUNING, size=size, normalises=True)
    if is_reference(model):
        return Model(model, _builder(model), may_know_images=True, is_own=True)
    is_named = isinstance(model, str) and names_a_backbone(model)
    if is_named or isinstance(model, Backbone | os.PathLike):
        backbone = frozen(model)
        is_local = backbone.module is not None or os.path.isabs(backbone.repository or "")
        return Model(str(model), backbone=backbone, size=backbone.shape, may_know_images=is_local)
    raise InputError(
        f"{unknown_name('model', model, [*NETWORKS, *BACKBONES])} Or give a timm or Hugging Face "
        "id, a folder, module:function or an nn.Module."
    )


def _itself(module: nn.Module, shape: Shape, classes: int) -> nn.Module:
    return module


def _builder(reference: str) -> Callable[[Shape, int], Any]:
    builder = imported(reference)
    try:
        inspect.signature(builder).bind((), 0)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{reference} must be a function of (shape, classes) that returns an nn.Module."
        ) from error
    return builder


def draw_anew(network: nn.Module) -> None:
    """Give every trainable weight a new start. Frozen ones, and their layers' statistics, stay."""
    weights = [w for w in network.parameters() if w.is_floating_point() and not is_lazy(w)]
    before = [weight.detach().clone() for weight in weights]
    with torch.no_grad():
        # Children first, as constructors go: attention sets the bias of its own linear layer.
        network.apply(_reset)
        for weight, old in zip(weights, before, strict=True):
            if not weight.requires_grad:
                weight.copy_(old)
            elif torch.equal(weight, old):  # a bare Parameter: its values tell how it was drawn
                weight.normal_(float(old.mean()), float(old.std(correction=0)))


def _reset(module: nn.Module) -> None:
    own = list(module.parameters(recurse=False))
    draw = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if callable(draw) and (not own or any(weight.requires_grad for weight in own)):
        draw()
