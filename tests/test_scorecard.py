import runpy
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ood_lib import metrics
from ood_lib.study.kept import kept_benchmark
from ood_lib.study.scorecard import _correlation, _difference, scorecard

TABLE_8 = "paper-table8/07_benchmark"
ERASING = "Erasing helps maximum softmax: CIFAR-10 against CIFAR-100"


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


def test_a_gap_between_two_changes_has_the_spread_of_all_four_aurocs():
    random, is_ood = np.random.default_rng(0), np.arange(400) < 200
    draws = np.array(
        [
            [metrics.auroc(is_ood, random.normal(size=400) + gap * is_ood) for gap in (1, 0, 1, 1)]
            for _ in range(300)
        ]
    )
    after, before, other_after, other_before = draws.mean(axis=0)
    batch = {"test_size": 400, "ood_ratio": 0.5}
    found = _difference(
        "auroc",
        runs([after]).assign(start=before, **batch),
        runs([other_after]).assign(start=other_before, **batch),
    )
    gaps = draws @ [1, -1, -1, 1]
    assert found.value == pytest.approx(gaps.mean())
    assert found.high - found.value == pytest.approx(1.96 * gaps.std(), rel=0.15)


def keep(table, folder):
    folder.mkdir(parents=True)
    table.to_csv(folder / "results.csv")


@pytest.mark.parametrize(
    ("values", "at_protocol", "departing"),
    [
        ([0.949, 0.95, 0.951], "reproduced", "inconclusive"),
        ([0.779, 0.78, 0.781], "contradicted", "reproduced"),
        ([0.93, 0.95, 0.97], "inconclusive", "inconclusive"),
        ([], "not run", "not run"),
    ],
)
def test_a_figure_is_contradicted_only_at_the_protocol(tmp_path, values, at_protocol, departing):
    rows = runs(values).assign(id_data="fashion-mnist:0,2,3,7,8")
    keep(pd.concat([rows.assign(detector=name) for name in ("reto", "mcd")]), tmp_path / TABLE_8)
    card = scorecard(tmp_path).set_index("claim")["verdict"]
    assert card["Fashion-MNIST split: RETO from scratch"] == at_protocol  # published: 0.95
    assert card["Fashion-MNIST split: MCD"] == departing  # published: 0.78
    assert set(scorecard(tmp_path, paper="Mariani")["verdict"]) == {"not run"}
    assert len(scorecard(tmp_path, verdict="contradicted")) == (at_protocol == "contradicted")


@pytest.mark.parametrize(
    ("effects", "verdict"),
    [
        ([0.002, 0.003, 0.0025], "reproduced"),
        ([-0.02, -0.03, -0.025], "inconclusive"),  # since the run is scaled down
        ([0.05, -0.03, 0.02], "inconclusive"),
    ],
)
def test_a_direction_is_judged_by_its_side(tmp_path, effects, verdict):
    base = runs([0.7, 0.8, 0.9]).assign(variation="base")
    table = pd.concat([base, base.assign(variation="erase", auroc=base["auroc"] + effects)])
    table = table.assign(id_data="cifar10", ood_data="cifar100", detector="msp")
    (tmp_path / "benchmarks").mkdir()
    table.assign(model="m", epochs=40).to_csv(tmp_path / "benchmarks/long_training.csv")
    row = scorecard(tmp_path).set_index("claim").loc[ERASING]
    assert row[["published", "judged by", "verdict"]].tolist() == [
        "0.024",
        "direction: above 0",
        verdict,
    ]


def test_a_comparison_that_lacks_one_side_is_not_run(tmp_path):
    rows = runs([0.94, 0.95, 0.96]).assign(id_data="fashion-mnist:0,2,3,7,8", detector="reto")
    keep(rows, tmp_path / TABLE_8)
    card = scorecard(tmp_path).set_index("claim")["verdict"]
    assert card["Fashion-MNIST split: RETO leads the best rival of the table"] == "not run"


@pytest.mark.parametrize(("members", "verdict"), [(3, "inconclusive"), (5, "contradicted")])
def test_a_headline_run_contradicts_only_with_all_its_members(tmp_path, members, verdict):
    sizes = pd.DataFrame({"members": range(2, members + 1), "detector": "reto", "seed": 0})
    sizes = sizes.assign(auroc=0.8 + sizes["members"] / 100, test_size=10_000, ood_ratio=0.5)
    (tmp_path / "benchmarks").mkdir()
    sizes.to_csv(tmp_path / "benchmarks/headline.csv")
    row = scorecard(tmp_path).set_index("claim").loc["CIFAR-10 split: RETO from scratch"]
    assert row["ours"].startswith(f"0.8{members}0")
    assert row["verdict"] == verdict


def test_a_mean_over_the_corruptions_waits_for_all_of_them(tmp_path):
    whole = kept_benchmark("corruptions")
    (tmp_path / "benchmarks").mkdir()
    whole.query("ood_data != 'cifar10+fog@2'").to_csv(tmp_path / "benchmarks/corruptions.csv")
    card = scorecard(tmp_path).set_index("claim")["verdict"]
    mild, strong = card.filter(like="corruptions, their mean at severity")
    assert mild == "not run"
    assert strong != "not run"


def test_no_single_point_carries_a_correlation():
    first, second = pd.Series([1, 2, 1, 2, 1, 2, 1, 2, 30]), pd.Series([1, 1, 2, 2, 1, 1, 2, 2, 30])
    found = _correlation(first, second)
    assert found.low < 0 < stats.pearsonr(first, second).confidence_interval().low < found.value


def test_the_docs_show_the_present_scorecard():
    script = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/scorecard.py"))
    page = script["PAGE"].read_text("utf-8")
    assert "| reproduced |" in page
    assert script["with_scorecard"](page) == page, "Run python benchmarks/scorecard.py"


def test_the_index_and_the_docs_draw_the_same_conclusions():
    root = Path(__file__).parents[1]
    page = (root / "docs/study.md").read_text("utf-8")
    conclusions = page.partition("## Conclusions")[2].partition("##")[0].strip()
    cells = nbformat.read(root / "notebooks/00_index.ipynb", 4).cells
    assert conclusions.count("et al.:") == 2
    assert any(conclusions in cell.source for cell in cells)
