import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ood_lib import metrics
from ood_lib.study.scorecard import _difference, scorecard

ERASING = "Erasing helps it: CIFAR-10 against CIFAR-100"


def runs(values):
    return pd.DataFrame({"seed": range(len(values)), "auroc": values})


def test_intervals_over_seeds_are_scipys():
    first, second = [0.8, 0.83, 0.79, 0.85], [0.78, 0.8, 0.79, 0.81]
    for other, test in ((second, stats.ttest_rel), (second[:2], stats.ttest_ind)):
        found = _difference("auroc", runs(first), runs(other))
        assert found[1:3] == pytest.approx(tuple(test(first, other).confidence_interval()))


def test_the_interval_of_one_seed_has_the_spread_of_redrawn_images():
    random, is_ood = np.random.default_rng(0), np.arange(200) < 100
    draws = [metrics.auroc(is_ood, random.normal(size=200) + is_ood) for _ in range(300)]
    found = _difference("auroc", runs([np.mean(draws)]).assign(test_size=200, ood_ratio=0.5))
    assert found.high - found.value == pytest.approx(1.96 * np.std(draws), rel=0.15)


@pytest.mark.parametrize(
    ("effects", "verdict"),
    [
        ([0.02, 0.03, 0.025], "reproduced"),
        ([-0.02, -0.03, -0.025], "not reproduced: the opposite"),
        ([0.05, -0.03, 0.02], "not reproduced: within noise"),
    ],
)
def test_verdicts_follow_the_results(tmp_path, effects, verdict):
    base = runs([0.7, 0.8, 0.9]).assign(variation="base")
    table = pd.concat([base, base.assign(variation="erase", auroc=base["auroc"] + effects)])
    (folder := tmp_path / "laptop-seeds/14_training_variations").mkdir(parents=True)
    table = table.assign(detector="msp", model="m", ood_data="cifar100", train_size=9)
    table.to_csv(folder / "results.csv")
    card = scorecard(tmp_path).set_index("claim")
    assert card.loc[ERASING, "verdict"] == verdict
    assert card.loc[ERASING, "published"] == "0.024"
    assert set(card.loc[card["source"].str.startswith("Tifrea"), "verdict"]) == {"not run"}


def test_the_docs_show_the_present_scorecard():
    script = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/scorecard.py"))
    page = script["PAGE"].read_text("utf-8")
    assert "| reproduced |" in page
    assert script["with_scorecard"](page) == page, "Run python benchmarks/scorecard.py"
