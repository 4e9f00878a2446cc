"""The loop under the notebooks and its summaries, on figures whose answer is known."""

import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest

from ood_lib import KNN, MSP, InputError
from ood_lib.data.corruptions import CORRUPTIONS
from ood_lib.metrics import auroc
from ood_lib.models import inference
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import (
    each_seed,
    experiments_of,
    fit_on,
    measure,
    rescored,
    with_variations,
)
from ood_lib.study.published import beside
from ood_lib.study.summaries import ORIGIN, over_seeds, with_condition, with_corruptions_pooled
from ood_lib.training import loop, members
from ood_lib.viz import table_plots

DIGITS = {"id_data": "digits:0-4", "ood_data": "digits:5-9"}


def rows(formula, **factors):
    factors = {"id_data": ["cifar10"], "model": ["m"], "detector": ["msp"], "seed": [0]} | factors
    table = pd.DataFrame(product(*factors.values()), columns=list(factors))
    return table.assign(auroc=table.apply(formula, axis=1), setting=table["ood_data"])


def test_a_setting_changes_parameters_for_itself_alone():
    settings = [
        {"id_data": "a", "ood_data": ["b", "a+all@2"], "recipe": {"mixup": 1}, "epochs": 3},
        {"id_data": "a", "ood_data": "c", "detectors": ["knn"], "name": "last"},
    ]
    first, *corrupted, last = experiments_of(
        Experiment(detectors="msp", epochs=9, recipe={"nesterov": True}), settings
    )
    assert len({case.ood_data for case in corrupted}) == 15
    assert (first.epochs, first.recipe) == (3, {"nesterov": True, "mixup": 1})
    assert (last.epochs, [*last.detectors], last.labels) == (9, ["knn"], {"setting": "last"})


def told_apart(formula, ood_data="b", names=(None, None), **factors):
    """Rows of two settings that differ in train_size alone."""
    settings = [
        {"id_data": "a", "ood_data": ood_data, "train_size": size, "name": name}
        for size, name in zip((100, 500), names, strict=True)
    ]
    tables = [
        rows(
            lambda row, case=case: formula(row) + case.train_size / 1000,
            **{"id_data": ["a"], "ood_data": [case.ood_data], "seed": [0, 1]} | factors,
        ).assign(aupr=0.5, **case.labels)
        for case in experiments_of(Experiment(detectors="msp"), settings)
    ]
    return pd.concat(tables, ignore_index=True)


@pytest.mark.parametrize("names", [(None, None), ("same", "same"), ("few", "many")])
def test_no_summary_averages_two_settings_that_differ_in_one_parameter(names):
    plain = told_apart(lambda _: 0.2, names=names)
    assert over_seeds(plain, ORIGIN)["auroc"].tolist() == [0.3, 0.7]
    assert over_seeds(with_condition(plain, "id_data"), ["id_data"])["auroc"].tolist() == [0.3, 0.7]
    pooled = over_seeds(
        with_corruptions_pooled(told_apart(lambda _: 0.2, "a+all@2", names)), ORIGIN
    )
    assert pooled["ood_data"].tolist() == ["a+mean@2", "a+worst@2"] * 2
    assert pooled["auroc"].tolist() == [0.3, 0.3, 0.7, 0.7]


def test_settings_are_told_apart_by_what_differs_except_their_seeds():
    def labels(*changes):
        settings = [DIGITS | change for change in changes]
        return [case.labels for case in experiments_of(Experiment(detectors="knn"), settings)]

    first, second = labels({"seeds": [0]}, {"seeds": [1], "detectors": ["msp"]})
    assert first == second == {"setting": "digits:0-4 against digits:5-9"}
    found = labels({"epochs": 1}, {"epochs": 1, "recipe": {"mixup": 1}}, {"ood_data": "photos"})
    conditions = ["recipe=None", "recipe={'mixup': 1}", "recipe=None"]
    assert [each["condition"] for each in found] == conditions


def test_one_name_does_not_join_settings_on_other_data():
    settings = [{"name": "n", "id_data": "a", "ood_data": ["b", "c"]}]
    cases = experiments_of(Experiment(detectors="knn"), settings)
    assert [case.labels for case in cases] == [{"setting": "n, b"}, {"setting": "n, c"}]


def test_two_known_sets_share_no_mean_in_a_figure():
    values = {"a": 0.6, "c": 0.8}
    results = rows(lambda row: values[row["id_data"]], id_data=values, ood_data="b", resize=["box"])
    results = results.assign(high_frequency_energy=1, severity=2)
    panels = table_plots.dots(results, rows="resize", by="severity").axes
    assert {axes.get_title(): axes.lines[0].get_xdata()[0] for axes in panels} == {
        "severity 2\na": 0.6,
        "severity 2\nc": 0.8,
    }


def test_each_stage_gets_its_own_epochs():
    own = {"dpn": {"init": "pretrained", "model": "cnn", "concentration": "1e2"}}
    experiment = Experiment("a", "b", "resnet20", epochs=7, fine_tune_epochs=2, per_detector=own)
    dpn, mcd, reto, vae = (experiment.detector(name, 0) for name in ("dpn", "mcd", "reto", "vae"))
    assert (dpn.model, dpn.pretrain_epochs, dpn.epochs, dpn.concentration) == ("cnn", 7, 2, 100)
    assert (mcd.model, mcd.pretrain_epochs, mcd.epochs) == ("resnet20", 7, 2)
    assert (reto.epochs, vae.model) == (7, "cnn")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (DIGITS | {"epoch": 3}, "Did you mean 'epochs'"),
        ({"id_data": "digits"}, "lacks id_data or ood_data"),
        ("digits", "name: value"),
        (DIGITS | {"ood_data": "cifar-10"}, "Did you mean 'cifar10'"),
        (DIGITS | {"detectors": ["reto"], "members": 6}, "5 or fewer"),
        (DIGITS | {"per_detector": {"msp": {"test_size": 9}}}, "the same data"),
        (DIGITS | {"per_detector": {"msp": {"data_seed": 1}}}, "the same data"),
        (DIGITS | {"detectors": []}, "detectors is empty"),
        (DIGITS | {"detectors": [KNN(k=1), KNN(k=2)]}, "Two detectors are named knn"),
        (DIGITS | {"data_seed": -1}, "seed"),
        (DIGITS | {"per_detector": {"mps": {}}}, "Did you mean 'msp'"),
        (DIGITS | {"detectors": ["dpn"], "outliers": "absent.npz"}, "absent.npz"),
        (DIGITS | {"detectors": ["dpn"], "outliers": "digits:7"}, "only an oracle"),
        (DIGITS | {"ood_data": "digits:4-9"}, "overlap"),
        (DIGITS | {"test_size": 100_000}, "at most"),
    ],
)
def test_a_wrong_last_setting_is_refused_before_the_first_trains(
    empty_cache, monkeypatch, entry, message
):
    monkeypatch.setattr(loop, "_train_epoch", lambda *_: pytest.fail("training began"))
    shared = Experiment(detectors="msp")
    with pytest.raises(InputError, match=message):
        [measure(*each) for each in each_seed(experiments_of(shared, [DIGITS, entry]))]


def test_detector_objects_keep_their_settings_and_are_left_unfitted(digits):
    given = {"near": KNN(k=1), "far": KNN(k=50)}
    found = measure(Experiment(**DIGITS, detectors=given), 3, digits, keep_fitted=True)
    for row, (name, detector) in zip(found.rows, given.items(), strict=True):
        assert not hasattr(detector, "format_")
        expected = detector.fit(digits.train_images).ood_score(digits.test_images)
        np.testing.assert_allclose(found.fitted[name].ood_score(digits.test_images), expected)
        assert (row["detector"], row["seed"]) == (name, 3)
        assert row["auroc"] == auroc(digits.is_ood, expected)


def test_a_trained_classifier_is_shared_as_it_is(digits):
    classifier = fit_on(MSP(epochs=2), digits)
    shared = Experiment(**DIGITS, detectors=["msp", "energy"], trained=classifier.networks_[0])
    found = measure(shared, 7, digits)
    expected = classifier.ood_score(digits.test_images)
    np.testing.assert_allclose(found.scores["msp"], expected, atol=1e-4)
    assert found.rows[0]["id_accuracy"] == found.rows[1]["id_accuracy"]


def test_a_rescored_row_keeps_its_origin_and_none_of_its_figures(digits):
    (row,) = measure(Experiment(**DIGITS, detectors="msp", epochs=1), 0, digits).rows
    new = rescored(row, np.array([False, False, False, True]), np.array([1, 1, 1, 0]), mine=1)
    assert [new[name] for name in ("auroc", "test_size", "ood_ratio", "mine")] == [0, 4, 0.25, 1]
    assert new["model"] == "mlp"
    assert "id_accuracy" not in new


def test_an_edit_to_our_code_trains_anew_only_where_it_can_change_a_training(
    digits, empty_cache, monkeypatch, tmp_path
):
    cache, package = empty_cache(), shutil.copytree(members.PACKAGE, tmp_path / "package")
    monkeypatch.setattr(members, "PACKAGE", package)
    monkeypatch.setattr(members, "_source", members._source.__wrapped__)

    def trains():
        before = set(cache.glob("models/*"))
        fit_on(MSP(epochs=1), digits)
        return set(cache.glob("models/*")) != before

    assert trains()
    for folder in ("training", "models", "detectors", "viz"):
        (package / folder / "__init__.py").write_text("# edited")
        assert trains() == (folder in ("training", "models")), folder


def test_detectors_that_share_a_classifier_run_it_once_on_each_image(digits, monkeypatch):
    counts, computed = [], inference._computed
    monkeypatch.setattr(
        inference, "_computed", lambda n, x: counts.append(len(x)) or computed(n, x)
    )
    measure(Experiment(**DIGITS, detectors=["msp", "react", "mahalanobis"], epochs=1), 0, digits)
    passes = [count for count in counts if count > 2]  # two images of noise tell networks apart
    assert passes == [len(digits.test_images), len(digits.train_images)]


def test_corruptions_pool_to_their_mean_and_worst_beside_table_1():
    values = {f"cifar10+{kind}@5": 0.9 for kind in CORRUPTIONS} | {"cifar10+snow@5": 0.6}
    values |= {"cifar10+fog@2": 0.6, "svhn": 0.99, "cifar10+fog@3": 0.5, "cifar10+snow@3": 0.7}
    results = rows(lambda row: values[row["ood_data"]], ood_data=values, detector=["ensemble"])
    table = beside(over_seeds(with_corruptions_pooled(results), ORIGIN)).set_index("setting")
    assert table[["auroc", "published_auroc"]].fillna(0).T.to_dict("list") == {
        "cifar10+fog@2": [0.6, 0.53],
        "svhn": [0.99, 0.92],
        "cifar10+mean@5": [0.88, 0.84],
        "cifar10+mean-of-2@3": [0.6, 0],
        "cifar10+worst@5": [0.6, 0.6],
        "cifar10+worst-of-2@3": [0.5, 0],
    }


def test_published_figures_come_from_the_table_that_is_asked_for():
    row = rows(lambda _: 0.5, id_data=["cifar10:0,1-4"], ood_data=["cifar10:5-9"])
    row["detector"] = "reto-pretrained"
    assert [beside(row, [n])["published_auroc"][0] for n in (1, 6, 7)] == [0.91, 0.87, 0.91]
    assert "published_auroc" not in beside(row, [8])


def test_variations_change_each_experiment_and_fill_in_its_checkpoint():
    plain = [Experiment(name, "b", recipe={"nesterov": True}) for name in ("a", "c")]
    variations = {"base": None, "other": {"recipe": {"mixup": 1}, "checkpoint": "{id_data}.pth"}}
    varied = with_variations(plain, variations)
    assert [each.labels["variation"] for each in varied] == ["base", "base", "other", "other"]
    assert [each.checkpoint for each in varied[1:]] == [None, {"path": "a.pth"}, {"path": "c.pth"}]
    assert varied[-1].recipe == {"nesterov": True, "mixup": 1}
    with pytest.raises(InputError, match="Add 'base"):
        with_variations(plain, {"other": {}})


def test_a_base_that_changes_no_entry_of_the_recipe_keeps_the_shared_ones():
    shared = Experiment("a", "b", recipe={"nesterov": True})
    (base,) = with_variations([shared], {"base": {"recipe": {}}})
    assert base.recipe == {"nesterov": True}


def test_a_renamed_detector_gets_the_recipe_entries_of_both_its_names():
    own = {
        "msp": {"recipe": {"mixup": 1, "weight_decay": 0.1}},
        "mine": {"recipe": {"weight_decay": 0.2}},
    }
    experiment = Experiment(
        "a", "b", recipe={"nesterov": True}, detectors={"mine": "msp"}, per_detector=own
    )
    recipe = experiment.detector("mine", 0).recipe
    assert recipe == {"nesterov": True, "mixup": 1, "weight_decay": 0.2}
