"""compare_detectors: its statistics, and its tables."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from ood_lib import InputError, compare_detectors, metrics
from ood_lib.runner.notebook_page import markdown_html
from ood_lib.study import intervals as module
from ood_lib.study.intervals import intervals

IS_OOD = np.arange(300) >= 180
DIGITS = {"id_data": "digits:0-4", "ood_data": "digits:5-9"}


@pytest.mark.parametrize("metric", module.METRICS)
def test_a_resamples_metric_is_that_of_the_images_drawn(metric):
    random = np.random.default_rng(0)
    known, unknown = random.integers(9, size=30), random.integers(3, 12, size=40)  # with ties
    counts = [module._counts(len(side), random)[:20] for side in (known, unknown)]
    expected = [
        getattr(metrics, metric)(np.arange(70) >= 30, [*known.repeat(k), *unknown.repeat(u)])
        for k, u in zip(*counts, strict=True)
    ]
    np.testing.assert_allclose(module.METRICS[metric](known, unknown, counts), expected)


def delong(scores):
    """AUROCs and their covariance, by DeLong, DeLong and Clarke-Pearson (1988)."""
    wins = scores[:, IS_OOD, None] > scores[:, None, ~IS_OOD]
    parts = (wins.mean(axis=axis) for axis in (1, 2))
    return wins.mean(axis=(1, 2)), sum(np.cov(part) / part.shape[1] for part in parts)


def test_without_training_noise_it_agrees_with_delongs_test():
    random = np.random.default_rng(1)
    scores = random.normal(size=300) + 0.4 * random.normal(size=(2, 300)) + [[1.1], [1]] * IS_OOD
    aurocs, covariance = delong(scores)
    table = intervals({"a": [scores[0]] * 3, "b": [scores[1]] * 3}, IS_OOD, "auroc")
    table = table.set_index("detector").loc[["a", "b"]]
    reach = 1.96 * np.sqrt(covariance.diagonal())
    expected = np.transpose([aurocs, aurocs - reach, aurocs + reach])
    np.testing.assert_allclose(table[["auroc", "low", "high"]], expected, atol=0.008)
    z = np.ptp(aurocs) / np.sqrt([1, -1] @ covariance @ [1, -1])
    assert stats.norm.isf(table["p_value"].max() / 2) == pytest.approx(z, rel=0.07)


def test_with_a_huge_batch_it_agrees_with_the_paired_t_test(monkeypatch):
    monkeypatch.setattr(module, "RESAMPLES", 50)
    random, is_ood = np.random.default_rng(2), np.arange(20_000) % 2 == 1
    shifts = {"a": [1.0, 1.6, 0.7, 1.3], "b": [0.8, 0.7, 0.6, 0.9]}
    noise = random.normal(size=len(is_ood))
    scores = {name: [noise + s * is_ood for s in each] for name, each in shifts.items()}
    aurocs = ([metrics.auroc(is_ood, run) for run in runs] for runs in scores.values())
    found = intervals(scores, is_ood, "auroc")["p_value"][1]
    assert found == pytest.approx(stats.ttest_rel(*aurocs).pvalue, rel=0.02)


def simulate(random, shifts, seeds, luck):
    """Detectors share part of their errors, and a seed moves a detector's separation."""
    shared = random.normal(size=300)
    own = (0.6 * shared + 0.8 * random.normal(size=300) for _ in shifts)
    scores = {
        str(name): noise + (shift + luck * random.normal(size=(seeds, 1))) * IS_OOD
        for name, (shift, noise) in enumerate(zip(shifts, own, strict=True))
    }
    return intervals(scores, IS_OOD, "auroc").set_index("detector")


@pytest.mark.parametrize(("detectors", "seeds", "luck"), [(2, 1, 0), (5, 1, 0), (3, 3, 0.3)])
def test_equal_detectors_are_seldom_told_apart(monkeypatch, detectors, seeds, luck):
    monkeypatch.setattr(module, "RESAMPLES", 100)
    random, trials = np.random.default_rng(3), 200
    tables = [simulate(random, [1] * detectors, seeds, luck) for _ in range(trials)]
    rejected = sum(table["p_value"].min() < 0.05 for table in tables)
    truth = stats.norm.cdf(1 / np.sqrt(2 + luck**2))
    missed = sum(not table["low"]["0"] <= truth <= table["high"]["0"] for table in tables)
    assert max(rejected, missed) <= stats.binom.ppf(0.995, trials, 0.05)
    assert simulate(random, [2.5, 0.3], seeds, luck / 3)["p_value"]["1"] < 0.05


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs/sweeps.md").read_text("utf-8")
    (code,) = [c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "compare_det" in c]
    exec(code, variables := {})
    board = variables["board"]
    table = board.table.set_index(["setting", "detector"])
    means = board.results.groupby(["setting", "detector"])["auroc"].mean()
    np.testing.assert_allclose(table["auroc"], means[table.index])
    assert (table["low"] <= table["auroc"]).all()
    assert (table["auroc"] <= table["high"]).all()
    assert table["p_value"].isna().tolist() == [True, False, False] * 2
    assert {path.suffix for path in Path("tables").iterdir()} == {".md", ".tex", ".csv", ".pdf"}
    assert Path("tables/comparison.pdf").read_bytes().startswith(b"%PDF")


def test_a_name_stays_text_in_each_format(tmp_path):
    name = r"=[a](b) | <i>*c*</i> $\d^$ & 5%_#{~} `e`"
    board = compare_detectors(["knn"], [DIGITS | {"name": name}], [0], "fpr_at_95_tpr")
    board = replace(board, note=name)
    board.save(tmp_path)
    page = BeautifulSoup(markdown_html(board.to_markdown()), "html.parser")
    assert (page.td.text, len(page.select("td"))) == (name, 8)
    assert name in page.p.text
    assert "images only" in page.p.text
    assert list(csv.reader(board.to_csv().splitlines()))[1][0] == f"'{name}"
    assert (
        r"={[}a{]}(b) \textbar{} \textless{}i\textgreater{}{*}c{*}\textless{}/i\textgreater{} "
        r"\$\textbackslash{}d\textasciicircum{}\$ \& 5\%\_\#\{\textasciitilde{}\} `e` & knn &"
    ) in board.to_latex()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"metric": "aurox"}, "Did you mean 'auroc'"),
        ({"seeds": [0, 0]}, "occurs twice"),
        ({"data_seed": None}, "same batch"),
        ({"settings": [DIGITS, DIGITS]}, "are the same"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        compare_detectors(**{"detectors": ["knn"], "settings": [DIGITS]} | options)
