"""The tables behind the study's notebooks, on figures whose answer is known."""

import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ood_lib import MSP, InputError, plugins
from ood_lib.data.corruptions import CORRUPTIONS
from ood_lib.data.settings import load_setting
from ood_lib.study import (
    ablations,
    benchmark,
    hardness,
    outcomes,
    overlap,
    resize_study,
    variations,
)
from ood_lib.study.corruption_study import ORACLE, corruption_cases
from ood_lib.study.experiment import Experiment
from ood_lib.study.published import beside
from ood_lib.study.series import Case, cases_of, measure
from ood_lib.training import loop
from ood_lib.viz import table_plots

DIGITS = {"id_data": "digits:0-4", "ood_data": "digits:5-9"}


def rows(formula, **factors):
    factors = {"id_data": ["cifar10"], "model": ["m"], "detector": ["msp"], "seed": [0]} | factors
    table = pd.DataFrame(product(*factors.values()), columns=list(factors))
    auroc = table.apply(formula, axis=1)
    others = dict.fromkeys(["fpr_at_95_tpr", *variations.METRICS[1:]], 1 - auroc)
    return table.assign(auroc=auroc, id_accuracy=auroc / 2, setting=table["ood_data"], **others)


def test_a_setting_changes_parameters_for_itself_alone():
    settings = [
        {"id_data": "a", "ood_data": ["b", "a+all@2"], "recipe": {"mixup": 1}, "epochs": 3},
        {"id_data": "a", "ood_data": "c", "detectors": ["knn"], "name": "last"},
    ]
    first, *corrupted, last = cases_of(
        {"settings": settings, "detectors": "msp", "epochs": 9, "recipe": {"nesterov": True}}
    )
    assert len({case.experiment.ood_data for case in corrupted}) == 15
    assert (first.experiment.epochs, first.experiment.recipe) == (3, {"nesterov": True, "mixup": 1})
    assert (last.experiment.epochs, last.detectors, last.labels) == (
        9,
        ["knn"],
        {"setting": "last"},
    )


def told_apart(formula, ood_data="b", names=(None, None), **factors):
    """Rows of two settings that differ in train_size alone."""
    settings = [
        {"id_data": "a", "ood_data": ood_data, "train_size": size, "name": name}
        for size, name in zip((100, 500), names, strict=True)
    ]
    tables = [
        rows(
            lambda row, case=case: formula(row) + case.experiment.train_size / 1000,
            **{"id_data": ["a"], "ood_data": [case.experiment.ood_data], "seed": [0, 1]} | factors,
        ).assign(aupr=0.5, **case.labels)
        for case in cases_of({"settings": settings, "detectors": ["msp"]})
    ]
    return pd.concat(tables, ignore_index=True)


@pytest.mark.parametrize("names", [(None, None), ("same", "same"), ("few", "many")])
def test_no_summary_averages_two_settings_that_differ_in_one_parameter(names):
    plain = told_apart(lambda _: 0.2, names=names).assign(ablation="x", variant="")
    for summary in (benchmark.ranking, ablations.summary):
        assert summary(plain)["auroc"].tolist() == [0.3, 0.7]
    assert benchmark.ranking_with_mean(plain)["auroc"].tolist() == [0.3, 0.7, 0.5]

    corrupted = told_apart(lambda _: 0.2, "a+all@2", names)
    pooled = benchmark.ranking(benchmark.with_corruptions_pooled(corrupted))["auroc"]
    assert pooled.droplevel("detector").to_dict() == {
        f"a against a+{kind}@2, train_size={size}": auroc
        for kind in ("mean", "worst")
        for size, auroc in ((100, 0.3), (500, 0.7))
    }
    hard = corrupted.assign(hardness=corrupted["auroc"], two_sample_accuracy=1)
    assert hardness.hardness_table(hard, corrupted)["msp"].tolist() == [0.3, 0.7]

    varied = told_apart(lambda _: 0.2, names=names, variation=["base", "erase"])
    assert variations.by_variation(varied)["msp"].tolist() == [0.3, 0.3, 0.7, 0.7]
    assert variations.table_2(varied)["auroc"].tolist() == [0.3, 0.3, 0.7, 0.7]
    assert variations.effects(varied)["noise"].tolist() == [0, 0]
    assert variations.fragility(varied)["lowest"].tolist() == [0.3, 0.7]
    assert len(table_plots.scatter(variations.over_ood_sets(varied), "accuracy", "auroc").axes) == 2

    energy = {"bilinear": 0.1, "nearest": 0.2}
    resized = told_apart(lambda row: energy[row["resize"]], names=names, resize=energy)
    resized["high_frequency_energy"] = resized["resize"].map(energy)
    assert resize_study.by_method(resized)["msp"].tolist() == [0.2, 0.3, 0.6, 0.7]
    assert len(resize_study.inflation(resized)) == 2


def test_settings_are_told_apart_by_what_differs_except_their_seeds():
    def labels(*changes):
        settings = [DIGITS | change for change in changes]
        return [case.labels for case in cases_of({"settings": settings, "detectors": "knn"})]

    first, second = labels({"seeds": [0]}, {"seeds": [1], "detectors": ["msp"]})
    assert first == second == {"setting": "digits:0-4 against digits:5-9"}
    found = labels({"epochs": 1}, {"epochs": 1, "recipe": {"mixup": 1}}, {"ood_data": "photos"})
    conditions = ["recipe=None", "recipe={'mixup': 1}", "recipe=None"]
    assert [each["condition"] for each in found] == conditions


def test_one_name_does_not_join_settings_on_other_data():
    settings = [{"name": "n", "id_data": "a", "ood_data": ["b", "c"]}]
    cases = cases_of({"settings": settings, "detectors": "knn"})
    assert [case.labels for case in cases] == [{"setting": "n, b"}, {"setting": "n, c"}]


def test_two_known_sets_share_no_mean_in_a_table_or_a_figure():
    auroc = {"a": 0.6, "c": 0.8}
    results = rows(lambda row: auroc[row["id_data"]], id_data=auroc, ood_data="b", resize=["box"])
    results = results.assign(high_frequency_energy=1, severity=2)
    assert resize_study.by_method(results)["msp"].tolist() == [0.6, 0.8]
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
    with pytest.raises(InputError, match=message):
        measure(cases_of({"settings": [DIGITS, entry], "detectors": ["msp"]}))


def test_the_table_9_oracle_trains_on_the_other_severity():
    parameters = {"id_data": "digits", "corruptions": "fog", "severities": [2, 5], "epochs": 2}
    parameters |= {"detectors": [ORACLE], "per_detector": None, "fine_tune_epochs": 1}
    results = measure(corruption_cases(parameters)).results
    assert results[["ood_data", "outliers"]].values.tolist() == [
        ["digits+fog@2", "digits+fog@5"],
        ["digits+fog@5", "digits+fog@2"],
    ]


def test_scores_are_reused_only_for_the_same_images_and_settings(digits, empty_cache, monkeypatch):
    first = outcomes.outcome_of(MSP(epochs=2), digits)
    monkeypatch.setattr(MSP, "_score", lambda *_: 1 / 0)
    again = outcomes.outcome_of(MSP(epochs=2), digits)
    np.testing.assert_array_equal(again.scores, first.scores)
    np.testing.assert_array_equal(again.predicted, first.predicted)
    names = ("train_images", "train_labels", "test_images")
    others = [(MSP(epochs=2), replace(digits, **{n: getattr(digits, n)[::-1]})) for n in names]
    for detector, setting in (*others, (MSP(epochs=3), digits), (MSP(epochs=2, seed=1), digits)):
        with pytest.raises(ZeroDivisionError):
            outcomes.outcome_of(detector, setting)


def test_an_edit_to_our_code_renews_the_cache_entries_that_it_can_change(
    digits, empty_cache, monkeypatch, tmp_path
):
    cache, package = empty_cache(), shutil.copytree(plugins.PACKAGE, tmp_path / "package")

    def new_entries():
        plugins.our_source.cache_clear()
        outcomes._code_digest.cache_clear()
        before = set(cache.glob("*/*"))
        outcomes.outcome_of(MSP(epochs=1), digits)
        return {path.parent.name for path in set(cache.glob("*/*")) - before}

    renewed = {name: {"scores"} for name in (".", "images", "features", "detectors", "screening")}
    renewed |= {name: {"models", "scores"} for name in ("training", "models")}
    with monkeypatch.context() as patch:
        for module in (plugins, outcomes):
            patch.setattr(module, "PACKAGE", package)
        assert new_entries() == {"models", "scores"}
        for folder in [*renewed, "runner", "viz", "widgets"]:
            (package / folder / "__init__.py").write_text("# edited")
            assert new_entries() == renewed.get(folder, set()), folder
    assert new_entries() == set()


def test_damaged_scores_are_computed_again(empty_cache):
    cache, case = empty_cache(), Case(Experiment(**DIGITS), ["knn"])
    first = measure([case]).results["auroc"]
    (entry,) = cache.glob("scores/*")
    entry.write_bytes(entry.read_bytes()[:100])
    with pytest.warns(UserWarning, match="damaged"):
        assert measure([case]).results["auroc"].equals(first)


def test_corruptions_pool_to_their_mean_and_worst_beside_table_1():
    auroc = {f"cifar10+{kind}@5": 0.9 for kind in CORRUPTIONS} | {"cifar10+snow@5": 0.6}
    auroc |= {"cifar10+fog@2": 0.6, "svhn": 0.99, "cifar10+fog@3": 0.5, "cifar10+snow@3": 0.7}
    results = rows(lambda row: auroc[row["ood_data"]], ood_data=auroc, detector=["ensemble"])
    table = benchmark.ranking(benchmark.with_corruptions_pooled(results)).droplevel("detector")
    assert table[["auroc", "published_auroc"]].fillna(0).T.to_dict("list") == {
        "cifar10+fog@2": [0.6, 0.53],
        "svhn": [0.99, 0.92],
        "cifar10 against cifar10+mean@5": [0.88, 0.84],
        "cifar10 against cifar10+mean-of-2@3": [0.6, 0],
        "cifar10 against cifar10+worst@5": [0.6, 0.6],
        "cifar10 against cifar10+worst-of-2@3": [0.5, 0],
    }


def test_published_figures_come_from_the_table_that_is_asked_for():
    row = rows(lambda _: 0.5, id_data=["cifar10:0,1-4"], ood_data=["cifar10:5-9"])
    row["detector"] = "reto-pretrained"
    assert [beside(row, [n])["published_auroc"][0] for n in (1, 6, 7)] == [0.91, 0.87, 0.91]
    assert "published_auroc" not in beside(row, [8])
    erased = rows(lambda _: 0.5, ood_data=["svhn"], variation=["base", "erase", "blur"])
    assert variations.table_2(erased)["published_auroc"].tolist() == [0.947, 0.971]


def test_the_cost_of_stopping_is_in_points():
    auroc = {"ensemble": 0.9, "reto": 0.86}
    results = rows(lambda row: auroc[row["detector"]], detector=auroc, ood_data=["b"])
    assert benchmark.cost_of_stopping(results).loc["b", ("reto", "mean")] == 2


def test_an_effect_is_judged_against_the_bases_seeds():
    base = rows(
        lambda row: 0.7 + row["seed"] / 100, variation=["base"], seed=[0, 1, 2], ood_data="ab"
    )
    auroc = {"up": 0.77, "same": 0.75, "down": 0.65}
    others = rows(lambda row: auroc[row["variation"]], variation=auroc, ood_data="ab")
    results = pd.concat([base, others], ignore_index=True)
    effects = variations.effects(results)
    assert effects["effect"].tolist() == [0.06, 0.04, -0.06]
    assert effects["noise"].tolist() == [round(4.303 * 0.01 * np.sqrt(4 / 3), 3)] * 3
    assert effects["verdict"].tolist() == ["higher", "within noise", "lower"]
    assert variations.fragility(results).iloc[0][["lowest", "highest", "r"]].tolist() == [
        0.65,
        0.77,
        1,
    ]
    assert set(variations.without_the_weakest(results)["variation"]) == {"base", "up", "same"}
    assert variations.effect_table(results).loc["cifar10"].T.to_dict("list") == {
        "up": ["+0.030 ± 0.025 *", "+0.060 ± 0.050 *"],
        "same": ["+0.020 ± 0.025", "+0.040 ± 0.050"],
        "down": ["-0.030 ± 0.025 *", "-0.060 ± 0.050 *"],
    }


def test_the_noise_of_two_repeated_variations_is_that_of_students_test():
    auroc = {"base": [0.70, 0.73, 0.71], "erase": [0.80, 0.72, 0.77]}
    results = rows(
        lambda row: auroc[row["variation"]][row["seed"]],
        **{"variation": auroc, "seed": [0, 1, 2], "ood_data": ["b"]},
    )
    low, high = stats.ttest_ind(auroc["erase"], auroc["base"]).confidence_interval()
    found = variations.effects(results).iloc[0]
    assert [found["effect"], found["noise"]] == pytest.approx(
        [(high + low) / 2, (high - low) / 2], abs=5e-4
    )
    alone = results[results["seed"] == 0]
    assert variations.effects(alone)["verdict"].tolist() == ["one seed: noise unknown"]
    assert variations.effect_table(alone)["msp"].tolist() == ["+0.100"]


def test_variations_share_their_images_and_are_ranked_on_the_whole_test_split():
    parameters = {"settings": [DIGITS], "detectors": ["energy"], "epochs": 1, "test_size": 20}
    parameters |= {"variations": {"base": {"seeds": [3, 4]}}, "train_size": 100, "data_seed": 7}
    (case,) = variations.variation_cases(parameters)
    for seed in (3, 4):
        drawn = load_setting(**DIGITS, train_size=100, test_size=20, seed=7)
        np.testing.assert_array_equal(case.experiment.setting(seed).test_images, drawn.test_images)
    whole = load_setting(**DIGITS, train_size=100, seed=7)
    images, labels = whole.test_images[~whole.is_ood], whole.test_labels[~whole.is_ood]
    fitted = [MSP(epochs=1, seed=s).fit(whole.train_images, whole.train_labels) for s in (3, 4)]
    expected = [np.mean(classifier.predict(images) == labels) for classifier in fitted]
    results = variations.measure_variations([case]).results
    assert variations.over_ood_sets(results)["accuracy"].tolist() == expected
    assert expected[0] != expected[1]


def test_the_overlap_correlation_is_over_the_variations_of_one_network():
    joint, disjoint = [0.6, 0.7, 0.65, 0.9, 0.1], [0.7, 0.72, 0.8, 0.95, 0.99]
    names, sides = ["base", "a", "b", "c", "other"], {"joint": joint, "disjoint": disjoint}
    results = rows(
        lambda row: sides[row["overlap"]][names.index(row["variation"])],
        **{"variation": names, "overlap": sides, "pair": ["p"], "ood_data": ["b"]},
    )
    results.loc[results["variation"] == "other", "model"] = "another network"
    expected = np.corrcoef(joint[:4], disjoint[:4])[0, 1]
    assert overlap.correlation(results)["r"].tolist() == [round(expected, 3)]


def test_inflation_compares_the_noisiest_method_with_bilinear():
    auroc = {"box": 0.5, "bilinear": 0.6, "nearest": 0.9}
    results = rows(lambda row: auroc[row["resize"]], resize=auroc, ood_data=["b"])
    found = resize_study.inflation(results.assign(high_frequency_energy=results["auroc"])).iloc[0]
    assert found[["from", "to", "auroc_gain"]].tolist() == ["bilinear", "nearest", 0.3]
