"""compare_detectors: its statistics, and its tables."""

import csv
import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from nbconvert.filters import markdown2html
from scipy import stats
from sklearn.base import clone
from torch import nn

from ood_lib import (
    KNN,
    MSP,
    RETO,
    InputError,
    Mahalanobis,
    compare_detectors,
    compare_results,
    load_setting,
    make_detector,
    metrics,
)
from ood_lib.models import inference
from ood_lib.runner.plan import bundled
from ood_lib.study import intervals as module
from ood_lib.study.intervals import intervals
from ood_lib.study.kept import read_run

IS_OOD = np.arange(300) >= 180
DIGITS = {"id_data": "digits:0-4", "ood_data": "digits:5-9"}
ODD_NAME = r"=[a](b) | <i>*c*</i> $\d^$ & 5%_#{~} `e`"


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


def example(number, **earlier):
    page = (Path(__file__).parents[1] / "docs/bench.md").read_text("utf-8")
    code = re.findall(r"```python\n(.*?)```", page, re.S)[number]
    exec(code, variables := {"compare_detectors": compare_detectors, "__name__": "page"} | earlier)
    return variables


def test_from_a_trained_classifier_to_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen, computed = [], inference._computed
    monkeypatch.setattr(inference, "_computed", lambda n, x: seen.extend(x) or computed(n, x))
    variables = example(0)
    means, network = variables["board"].means, variables["network"]
    times = Counter(image.numpy().tobytes() for image in seen)
    assert sum(count > 1 for count in times.values()) == 2  # the noise that tells networks apart

    near = load_setting("digits:0-4", "digits:8-9")
    outputs = network(torch.tensor(near.test_images).permute(0, 3, 1, 2) / 255).detach()
    expected = metrics.auroc(near.is_ood, -outputs.logsumexp(1))
    assert means.loc["energy", ("digits:8-9", "auroc")] == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(
        means["near (mean)"], (means["digits:5-7"] + means["digits:8-9"]) / 2
    )
    assert means["digits:0-4", "id_accuracy"].nunique() == 1  # the object shares the classifier
    best = means["near (mean)"].agg({"auroc": "max", "fpr_at_95_tpr": "min"})
    for value in best:
        assert rf"\textbf{{{value:.3f}}}" in Path("tables/comparison.tex").read_text()
    assert {path.suffix for path in Path("tables").iterdir()} == {".md", ".tex", ".csv", ".pdf"}
    assert Path("tables/comparison.pdf").read_bytes().startswith(b"%PDF")
    risk = example(2, **variables)["risk"]
    assert risk[100] < 0.2 < 0.5 < risk[-1]


def test_own_folders_are_settings(digits, tmp_path, save_image):
    for row, (image, label) in enumerate(
        zip(digits.train_images[:60], digits.train_labels, strict=False)
    ):
        save_image(
            image, tmp_path / f"known/{'test' if row % 3 == 0 else 'train'}/{label}/{row}.png"
        )
        save_image(255 - image, tmp_path / f"inverted/{row}.png")
    setting = {"id_data": tmp_path / "known", "ood_data": tmp_path / "inverted", "name": "mine"}
    board = compare_detectors({"one": KNN(1), "three": KNN(3)}, [setting], [0], "auroc")
    assert board.means["mine", "auroc"].to_dict() == {"one": 1, "three": 1}
    assert set(board.results["train_size"]) == {40}


def test_photos_are_read_at_the_size_of_the_model_or_the_user_is_asked(tmp_path, save_image):
    images = np.random.default_rng(0).integers(256, size=(30, 100, 100, 3), dtype=np.uint8)
    for row, image in enumerate(images):
        save_image(image, tmp_path / ("known/a", "known/b", "other")[row % 3] / f"{row}.png")
    settings = [{"id_data": f"{tmp_path}/known/", "ood_data": f"{tmp_path}/other/"}]
    board = compare_detectors([Mahalanobis("pixels@8")], settings, [0])
    assert "8 x 8 pixels" in board.note
    assert board.means.columns[0] == ("other", "auroc")

    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    with pytest.raises(InputError, match="image_size=224"):
        compare_detectors(["msp"], settings, trained=network)
    assert "80 x 80" in compare_detectors(["msp"], settings, trained=network, image_size=80).note


def test_two_seeds_are_too_few_for_an_interval():
    board = compare_detectors(["msp", "knn"], [DIGITS], [0, 1], epochs=2)
    assert board.table.set_index("detector")["low"].isna().to_dict() == {"knn": False, "msp": True}
    assert "too few seeds" in repr(board)


def test_the_example_with_seeds():
    board = example(1)["board"]
    table = board.table.set_index(["setting", "detector"])
    means = board.results.groupby(["setting", "detector"])["auroc"].mean()
    np.testing.assert_allclose(table["auroc"], means[table.index])
    assert (table["low"] <= table["auroc"]).all()
    assert (table["auroc"] <= table["high"]).all()
    assert table["p_value"].isna().tolist() == [True, False, False] * 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_compiles(tmp_path):
    near = {"id_data": "digits:0-4", "ood_data": ["digits:5-7", "digits:8-9"], "group": ODD_NAME}
    compare_detectors({ODD_NAME: "knn", "[b]": "knn"}, [near], [0]).save(tmp_path)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{comparison}\input{comparison-intervals}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "Overfull" not in result.stdout


def test_a_name_stays_text_in_each_format(tmp_path):
    name = ODD_NAME
    board = compare_detectors(["knn"], [DIGITS | {"name": name}], [0], "fpr_at_95_tpr")
    board = replace(board, note=name)
    board.save(tmp_path)
    page = BeautifulSoup(markdown2html(board.to_markdown()), "html.parser")
    assert page.select("th")[1].text == f"{name} FPR@95"
    assert [cell.text for cell in page.select("td")[2::8]] == [name]
    assert name in page.p.text
    assert "images only" in page.text
    assert list(csv.reader(board.to_csv().splitlines()))[1][0] == f"'{name}"
    assert (
        r"={[}a{]}(b) \textbar{} \textless{}i\textgreater{}{*}c{*}\textless{}/i\textgreater{} "
        r"\$\textbackslash{}d\textasciicircum{}\$ \& 5\%\_\#\{\textasciitilde{}\} `e` & knn &"
    ) in board.to_latex(intervals=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"metrics": ["aurox"]}, "Did you mean 'auroc'"),
        ({"detectors": [KNN]}, r"Pass KNN\(\)"),
        ({"seeds": [0, 0]}, "occurs twice"),
        ({"data_seed": None}, "same batch"),
        ({"settings": [DIGITS, DIGITS]}, "are the same"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        compare_detectors(**{"detectors": ["knn"], "settings": [DIGITS]} | options)


class Same(RETO):
    pass


class Closed(RETO):
    """Its constructor offers none of RETO's settings, and fixes one."""

    def __init__(self):
        super().__init__(batch_size=64)


def settings_of(board):
    texts = board.results.drop_duplicates("detector").set_index("detector")["detector_settings"]
    return texts.map(json.loads)


def test_an_object_takes_the_shared_settings_that_it_does_not_set_itself():
    detectors = {"reto": "reto", "same": clone(Same()), "closed": Closed()}
    detectors |= {"own": RETO(stop_on="loss", members=3), "tuned": RETO(init="pretrained")}
    shared = {"members": 2, "epochs": 3, "fine_tune_epochs": 1, "stop_on": "last", "batch_size": 99}
    board = compare_detectors(detectors, [DIGITS], [0], **shared)
    auroc = board.results.set_index("detector")["auroc"]
    assert auroc["same"] == auroc["reto"]
    names = ("members", "epochs", "stop_on", "batch_size", "pretrain_epochs")
    assert {label: [*map(had.get, names)] for label, had in settings_of(board).items()} == {
        "reto": [2, 3, "last", 99, None],
        "same": [2, 3, "last", 99, None],
        "closed": [2, 3, "last", 64, None],
        "own": [3, 3, "loss", 99, None],
        "tuned": [2, 1, "last", 99, 3],
    }


def test_a_row_holds_the_values_that_the_recipe_chose():
    had = settings_of(compare_detectors(["reto"], [DIGITS], [0], max_steps=1))["reto"]
    assert (had["members"], had["learning_rate"], had["batch_size"]) == (5, 0.001, 128)
    assert had["epochs"] > 10  # raised for so few images


def test_a_renamed_detector_keeps_its_settings_and_an_oracle_its_label():
    detectors = {"OE": "outlier-exposure", "object": make_detector("outlier-exposure")}
    detectors |= {"outlier-exposure": "outlier-exposure", "M": "mahalanobis-oracle"}
    own = {"outlier-exposure": {"outliers": "digits:8,9"}, "OE": {"weight": 0.5}}
    setting = DIGITS | {"ood_data": "digits:5-7"}
    board = compare_detectors(detectors, [setting], [0], epochs=2, per_detector=own, max_steps=9)
    assert board.results["auroc"][:3].nunique() == 1
    assert board.results["outliers"].tolist() == ["digits:8,9"] * 3 + ["digits:5-7"]
    assert "tested kind of OOD image: M." in board.to_latex()


def test_each_trained_network_counts_once(digits):
    known = digits.train_images, digits.train_labels
    networks = [MSP(epochs=3, seed=seed).fit(*known).networks_[0] for seed in range(3)]
    board = compare_detectors(["msp"], digits, trained=networks)
    alone = [make_detector("msp", trained=network).fit(*known) for network in networks]
    expected = [metrics.auroc(digits.is_ood, d.ood_score(digits.test_images)) for d in alone]
    np.testing.assert_allclose(board.results["auroc"], expected, atol=1e-4)
    assert "3 seeds" in board.to_latex()

    for options in ({"trained": networks[0], "seeds": [0, 1, 2]}, {"trained": [networks[0]] * 3}):
        with pytest.warns(UserWarning, match="One given network"):
            board = compare_detectors(["msp", "energy"], [digits], **options)
        assert "3 seeds" not in board.to_markdown()
    with pytest.warns(UserWarning, match="One given network"):
        board = compare_detectors({"given": alone[0], "ours": "msp"}, [digits], [0, 1, 2], epochs=3)
    assert board.table.set_index("detector")["seeds"].to_dict() == {"given": 1, "ours": 3}
    with pytest.raises(InputError, match="a network for each seed"):
        compare_detectors(["msp"], [digits], [0, 1], trained=networks)


def test_a_prepared_setting_is_measured_as_it_is(digits):
    few = replace(
        digits, train_images=digits.train_images[:50], train_labels=digits.train_labels[:50]
    )
    board = compare_detectors(["knn"], [digits, {"prepared": few, "name": "few"}], [0])
    scores = KNN().fit(few.train_images).ood_score(few.test_images)
    assert board.means.loc["knn", ("few", "auroc")] == metrics.auroc(few.is_ood, scores)
    with pytest.raises(InputError, match="give each a name"):
        compare_detectors(["knn"], [digits, few])
    with pytest.raises(InputError, match="Leave out train_size"):
        compare_detectors(["knn"], [few], train_size=20)


def rows_of(random, shifts, luck):
    """One batch for all seeds, and detectors with independent errors."""
    return pd.DataFrame(
        {"detector": str(name), "seed": seed, "test_size": 300, "ood_ratio": 0.4}
        | {"auroc": metrics.auroc(IS_OOD, noise + (shift + luck * random.normal()) * IS_OOD)}
        for name, (shift, noise) in enumerate(
            zip(shifts, random.normal(size=(9, 300)), strict=False)
        )
        for seed in range(3)
    )


@pytest.mark.parametrize("luck", [0, 0.3])
def test_from_rows_alone_equal_detectors_are_seldom_told_apart(luck):
    random, trials = np.random.default_rng(4), 100
    tables = [module.intervals_from_rows(rows_of(random, [1, 1], luck)) for _ in range(trials)]
    rejected = sum(table["p_value"].min() < 0.05 for table in tables)
    truth, firsts = (
        stats.norm.cdf(1 / np.sqrt(2 + luck**2)),
        pd.concat(tables).query("detector == '0'"),
    )
    missed = (~((firsts["low"] <= truth) & (truth <= firsts["high"]))).sum()
    assert max(rejected, missed) <= stats.binom.ppf(0.995, trials, 0.05)
    assert compare_results(rows_of(random, [2.5, 0.3], luck / 3)).table["p_value"][1] < 0.05


def test_conditions_do_not_pass_for_seeds_and_kept_results_make_a_table():
    rows = pd.concat(rows_of(np.random.default_rng(k), [1], 0).assign(k=k) for k in (1, 2))
    with pytest.raises(InputError, match="They differ in: k"):
        compare_results(rows)
    assert compare_results(rows, by="k").table["seeds"].tolist() == [3, 3]
    kept = read_run(folder := bundled("results") / "laptop/01_tour").summary.set_index("detector")
    means = compare_results(folder).means.iloc[:, 0]
    np.testing.assert_allclose(means[kept.index], kept["auroc"], atol=6e-4)
