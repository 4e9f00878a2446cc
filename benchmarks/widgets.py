"""CPU time from a slider's move to the new PNG, at the sizes of the laptop profile.

python benchmarks/widgets.py

A redraw's cost does not depend on the values, so the batch is the embedded digits repeated, and
the result tables are random numbers in the notebooks' shapes.
"""

import time
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from common import save, show

from ood_lib import widgets
from ood_lib.study.experiment import Experiment
from ood_lib.study.outcomes import fit_on

BATCH, MOVES = 10_000, 12
RANDOM = np.random.default_rng(0)


def random_results(**factors) -> pd.DataFrame:
    factors |= {"id_data": ["known"], "ood_data": list("abcd"), "seed": range(3)}
    table = pd.DataFrame(product(*factors.values()), columns=list(factors))
    return table.assign(auroc=RANDOM.uniform(0.5, 1, len(table)))


def all_widgets() -> dict:
    experiment = Experiment("digits:0-4", "digits:5-9", epochs=40)
    small = experiment.setting()
    reto = fit_on(experiment.detector("reto", 0, track=True), small)
    rows = RANDOM.integers(len(small.is_ood), size=BATCH)
    batch = {name: getattr(small, name)[rows] for name in ("test_images", "test_labels", "is_ood")}
    setting = replace(small, **batch)
    scores = reto.ood_score(setting.test_images)
    playground = widgets.playground("ring of five")
    playground.train()
    three, methods = ["msp", "mahalanobis", "reto-pretrained"], [f"method {k}" for k in range(9)]
    resized = random_results(detector=three, resize=methods)
    pictures = {name: RANDOM.integers(256, size=(8, 32, 32, 3), dtype=np.uint8) for name in methods}
    return {
        "playground": playground,
        "epoch_slider": widgets.epoch_slider(reto, small.is_ood),
        "threshold_explorer": widgets.threshold_explorer(
            scores, setting.is_ood, setting.test_images
        ),
        "image_inspector": widgets.image_inspector(reto, setting, scores),
        "table_explorer": widgets.table_explorer(resized, "resize", pictures=pictures),
    }


def milliseconds(control) -> list[float]:
    """Over the slider's whole range, which is then set back."""
    start = control.value
    values = getattr(control, "options", None) or np.linspace(control.min, control.max, MOVES)
    values = [value[1] if isinstance(value, tuple) else value for value in values]
    times = []
    for value in [*values, start]:
        before, started = control.value, time.process_time()
        control.value = value
        if control.value != before:
            times.append(1000 * (time.process_time() - started))
    return times


def main() -> None:
    rows = []
    for name, widget in all_widgets().items():
        for slider, control in widget.controls.items():
            if "Slider" in type(control).__name__:
                times = milliseconds(control) + milliseconds(control)
                assert not widget.problem.value, widget.problem.value
                measured = {"median_ms": round(np.median(times)), "worst_ms": round(max(times))}
                rows.append({"widget": name, "slider": slider, "moves": len(times), **measured})
    show(save("widgets", rows))


if __name__ == "__main__":
    main()
