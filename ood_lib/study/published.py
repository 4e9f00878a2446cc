"""Figures of the RETO paper (Tifrea et al., 2020), Tables 1 and 8, to show beside ours."""

from __future__ import annotations

import re
from pathlib import Path

import pandas as pd

PAPER_METHODS = {
    ("reto", "random_init"): "reto",
    ("reto", "fine_tuned"): "reto-pretrained",
    ("vanilla_ensemble", ""): "ensemble",
    ("knn", ""): "knn",
}


def _canonical(name: str) -> tuple[str, tuple[int, ...]]:
    """The same for our 'cifar10:0-4' and the paper's 'CIFAR10[0:4]'."""
    source, *rest = re.split(r"[:\[]", name, maxsplit=1)
    spans = re.findall(r"(\d+)(?:[-:](\d+))?", "".join(rest))
    classes = {label for low, high in spans for label in range(int(low), int(high or low) + 1)}
    return source.lower().replace("-", ""), tuple(sorted(classes)) or (-len(rest),)


def published_auroc(id_data: str, ood_data: str, model: str) -> dict[str, float]:
    """By method. Empty when the paper did not run this setting."""
    table = pd.read_csv(Path(__file__).with_name("published.csv"), keep_default_na=False)
    return {
        PAPER_METHODS[row.method, row.variant]: float(row.value)
        for row in table.itertuples()
        if row.metric == "auroc"
        and (row.method, row.variant) in PAPER_METHODS
        and row.model.lower() in (model, "none")
        and _canonical(row.id_data) == _canonical(id_data)
        and _canonical(row.ood_data) == _canonical(ood_data)
    }
