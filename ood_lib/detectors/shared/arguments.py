"""A detector's arguments: which it has, which its maker chose, and what they stand for."""

from __future__ import annotations

import copy
import inspect
from dataclasses import MISSING
from typing import Any, ClassVar, Self

import torch
from sklearn.base import BaseEstimator

from ood_lib.support.device import choose_device
from ood_lib.support.errors import InputError
from ood_lib.training.model import Model, resolve


class Arguments(BaseEstimator):
    """A comparison fills in what was left open, so a default must differ from a choice of it."""

    name: ClassVar[str]  # the class's own name, unless it gives one
    needs_model: ClassVar[bool] = False

    model: Any = None
    device: str | None = None
    _chosen: frozenset[str]

    def __new__(cls, *values: Any, **settings: Any) -> Self:
        made = super().__new__(cls)
        _, *in_order = inspect.signature(cls.__init__).parameters
        made._chosen = frozenset([*in_order[: len(values)], *settings])
        return made

    def set_params(self, **settings: Any) -> Self:
        self._chosen |= settings.keys()
        return super().set_params(**settings)

    def __sklearn_clone__(self) -> Self:
        # A fit never changes a user's module, and not every module survives a plain deepcopy.
        model, light = self.model, copy.copy(self)
        if is_shared := not isinstance(model, str | None):
            light.model = None
        twin = BaseEstimator.__sklearn_clone__(light)
        twin._chosen = self._chosen
        if is_shared:
            twin.model = model
        return twin

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(cls._constructor_defaults())

    @classmethod
    def _constructor_defaults(cls) -> dict[str, Any]:
        """As scikit-learn's, but a constructor's ``**settings`` stand for those of its parent."""
        defaults: dict[str, Any] = {}
        for parent in cls.__mro__:
            if "__init__" in vars(parent) and issubclass(parent, Arguments):
                _, *given = inspect.signature(parent.__init__).parameters.values()
                named = (p for p in given if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
                defaults = {p.name: p.default for p in named} | defaults
                if not any(p.kind is p.VAR_KEYWORD for p in given):
                    break
        return defaults

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """Also of the inherited settings that a subclass's constructor does not offer."""
        fields = getattr(cls, "__dataclass_fields__", {}).values()
        inherited = {each.name: each.default for each in fields if each.default is not MISSING}
        return inherited | cls._constructor_defaults()

    def _own_settings(self) -> dict[str, Any]:
        """Those that were given, and those that have since left their default."""
        own = {}
        for name, default in self._defaults().items():
            value = getattr(self, name, default)
            is_default = isinstance(value, str | int | float | None) and value == default
            if not is_default or (name in self._chosen and value is not None):
                own[name] = value
        # None leaves any other setting open, but as a model it means that there is none.
        return own | ({"model": self.model} if "model" in self._chosen else {})

    def _settings_used(self) -> dict[str, Any]:
        """After ``fit``: with the values that took the place of None."""
        return {name: getattr(self, name, None) for name in self._defaults()}

    @property
    def _model(self) -> Model:
        """What ``model`` stands for. It is resolved once, until another is set or a fit starts."""
        given, resolved = getattr(self, "_resolved", (None, None))
        return resolved if resolved and given is self.model else self._resolve_model()

    def _resolve_model(self) -> Model:
        if self.needs_model and self.model is None:
            raise InputError(f"{self.name} needs a model. Name one, such as mlp.")
        self._use_model(self.model, resolved := resolve(self.model))
        return resolved

    def _use_model(self, model: Any, resolved: Model) -> None:
        """Set ``model`` together with what it stands for."""
        self.model, self._resolved = model, (model, resolved)

    def _device(self) -> torch.device:
        return choose_device(self.device)
