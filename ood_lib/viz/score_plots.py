"""The notebooks' figures."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from ood_lib.metrics import auroc, roc
from ood_lib.viz.style import (
    COLOURS,
    KNOWN,
    NEUTRAL,
    PALETTE,
    UNKNOWN,
    colour_of,
    legend_below,
    panels,
)
from ood_lib.viz.table_plots import PICTURES_IN_A_ROW, picture_rows

ACCURACY_LINES = {
    "train_accuracy": ("training set, true label", NEUTRAL),
    "validation_accuracy": ("validation set, true label", PALETTE[2]),
    "test_ood": ("test OOD, made-up label", UNKNOWN),
    "test_id": ("test ID, made-up label", KNOWN),
}


def gallery(images: np.ndarray, scores: np.ndarray, is_ood: np.ndarray) -> Figure:
    order = np.argsort(-scores, kind="stable")
    rows = {
        "Most suspicious": order,
        "Least suspicious": order[::-1],
        "Worst false alarms: the known images with the highest scores": order[~is_ood[order]],
        "Worst misses: the unknown images with the lowest scores": order[is_ood[order]][::-1],
    }
    kinds = np.where(is_ood, "unknown", "known")
    pictures = {title: images[chosen[:PICTURES_IN_A_ROW]] for title, chosen in rows.items()}
    return picture_rows(pictures, {title: kinds[chosen] for title, chosen in rows.items()})


def histogram(axes: Any, scores: np.ndarray, is_ood: np.ndarray) -> None:
    # A few huge distances would squeeze all other images into one bar.
    shown = np.minimum(scores, np.quantile(scores, 0.99))
    bins = np.histogram_bin_edges(shown, 30)
    for (name, colour), rows in zip(COLOURS.items(), (~is_ood, is_ood), strict=True):
        axes.hist(shown[rows], bins, histtype="stepfilled", color=colour, alpha=0.6, label=name)
    axes.set(xlabel="OOD score", ylabel="images")


def score_histograms(scores: Mapping[str, np.ndarray], is_ood: np.ndarray) -> Figure:
    figure, all_axes = panels(len(scores), 4 if len(scores) > 6 else 3, (3.3, 2.5))
    for axes, (detector, values) in zip(all_axes, scores.items(), strict=False):
        histogram(axes, values, is_ood)
        axes.set_title(f"{detector}\nAUROC {auroc(is_ood, values):.3f}", fontsize=10)
    all_axes[0].legend(frameon=False)
    return figure


def roc_curves(scores: Mapping[str, np.ndarray], is_ood: np.ndarray) -> Figure:
    figure, (axes,) = panels(1, 1, (8, 4.4))
    for detector, values in sorted(scores.items(), key=lambda item: -auroc(is_ood, item[1])):
        label = f"{detector} ({auroc(is_ood, values):.3f})"
        axes.plot(*roc(is_ood, values), color=colour_of(detector), label=label)
    axes.plot([0, 1], [0, 1], ":", color=NEUTRAL, label="chance (0.500)")
    axes.set(xlabel="share of known images flagged", ylabel="share of unknown images flagged")
    figure.legend(title="detector (AUROC)", frameon=False, loc="outside right center")
    return figure


def learning_curves(curves: pd.DataFrame) -> Figure:
    """Bands are one standard deviation over members and seeds."""
    figure, (accuracy, loss, detection) = panels(3, 3, (3.9, 4))
    band = partial(sns.lineplot, x="epoch", errorbar="sd", legend=False)
    for column, (label, colour) in ACCURACY_LINES.items():
        band(curves, y=column, ax=accuracy, color=colour, label=label)
    band(curves, y="validation_loss", ax=loss, color=PALETTE[2])
    band(curves[curves["member"] == 0], y="auroc", ax=detection, color=colour_of("reto"))
    stops = curves.loc[curves["chosen"], "epoch"]
    for axes, name in ((accuracy, "accuracy"), (loss, "validation loss"), (detection, "AUROC")):
        axes.axvspan(stops.min(), stops.max(), color="black", alpha=0.07, linewidth=0)
        axes.axvline(stops.median(), color="black", ls="--", label="stopping point (median, range)")
        axes.set(ylabel=name)
    legend_below(figure, accuracy, columns=3)
    return figure


def promised_and_observed(rates: pd.DataFrame) -> Figure:
    """Bars are one standard error of the mean over the draws."""
    figure, all_axes = panels(3, 3, (3.9, 4))
    shown = [
        ("fpr", "false_positives", "false positive rate", "share of known images flagged"),
        ("fdr", "false_discoveries", "false discovery rate", "share of flags that are false"),
        ("fdr", "found", "false discovery rate", "share of unknown images found"),
    ]
    colours = [PALETTE[1], PALETTE[3], "black", PALETTE[0], PALETTE[2], *PALETTE[4:]]
    style = {"errorbar": "se", "err_style": "bars", "marker": "o", "legend": False}
    for axes, (promise, column, promised, observed) in zip(all_axes, shown, strict=True):
        methods = rates[rates["promise"] == promise].groupby("method", sort=False)
        for (method, rows), colour in zip(methods, colours, strict=False):
            sns.lineplot(rows, x="rate", y=column, ax=axes, label=method, color=colour, **style)
        if column != "found":
            axes.axline((0, 0), slope=1, color=NEUTRAL, ls=":", label="the promise")
        axes.set(xlabel=f"promised {promised}", ylabel=observed)
    legend_below(figure, all_axes[0], columns=4)
    return figure
