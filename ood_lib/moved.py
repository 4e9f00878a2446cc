"""Modules that were released under another name. Importing the old name gives the new module."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "ood_lib.data.augment": "ood_lib.training.augment",
    "ood_lib.data.resizing": "ood_lib.images.resizing",
    "ood_lib.study.run": "ood_lib.study.record",
    "ood_lib.viz.plots": "ood_lib.viz.score_plots",
    "ood_lib.viz.study_plots": "ood_lib.viz.table_plots",
}


class OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
