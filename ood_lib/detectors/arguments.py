"""A detector's arguments: which it has, and which of them its maker chose."""

from __future__ import annotations

import copy
import inspect
from dataclasses import MISSING
from typing import Any, Self

from sklearn.base import BaseEstimator


class Arguments(BaseEstimator):
    """A comparison fills in what was left open, so a default must differ from a choice of it."""

    model: Any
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
        model, light = getattr(self, "model", None), copy.copy(self)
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
        return own | ({"model": getattr(self, "model", None)} if "model" in self._chosen else {})

    def _settings_used(self) -> dict[str, Any]:
        """After ``fit``: with the values that took the place of None."""
        return {name: getattr(self, name, None) for name in self._defaults()}
