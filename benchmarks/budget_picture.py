"""How RETO's AUROC follows the length of its training."""

from __future__ import annotations

import pandas as pd
from matplotlib.figure import Figure

from ood_lib.viz.style import KNOWN, NEUTRAL, UNKNOWN, panels


def budget_plot(budget: pd.DataFrame, published: float) -> Figure:
    """``budget`` has a row for each number of epochs, and each row is a training of its own."""
    figure, (by_epochs, by_accuracy, cause) = panels(3, 3, (3.7, 3.3))
    for axes, x in ((by_epochs, budget.index), (by_accuracy, budget["known_accuracy"])):
        axes.plot(x, budget["auroc"], "o-", color="black")
        axes.axhline(published, color=NEUTRAL, ls=":", label="published, for 100 epochs")
        axes.set(ylabel="AUROC (0.5 is guessing)", ylim=(0.5, 1))
    by_epochs.legend(frameon=False, loc="lower right")
    by_accuracy.set(xlabel="accuracy on known images", xlim=(0.5, 1))
    for epochs, row in budget.iterrows():
        point = row["known_accuracy"], row["auroc"]
        offset = (6, 1 if epochs == budget.index[-1] else -11)  # the longest runs lie close
        by_accuracy.annotate(f"{epochs} epochs", point, offset, textcoords="offset points")
    for side, style, colour in (("unknown", "s-", UNKNOWN), ("known", "o-", KNOWN)):
        cause.plot(budget[f"{side}_take_label"], style, color=colour, label=f"{side} images")
    cause.set(ylabel="share with the made-up label", ylim=(0, 1))
    cause.legend(frameon=False, loc="lower left")
    for axes in (by_epochs, cause):
        axes.set(xlabel="epochs", xscale="log")
        axes.set_xticks(ticks := sorted({*budget.index, 100}), map(str, ticks))
        axes.minorticks_off()
        axes.set_xlim(ticks[0] / 1.2, ticks[-1] * 1.2)
    return figure
