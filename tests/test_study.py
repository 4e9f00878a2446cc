import json
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ood_lib import MSP, InputError, load_setting
from ood_lib.data.catalogue import KNOWN_SETS
from ood_lib.data.names import parse_name
from ood_lib.detectors.registry import DETECTORS
from ood_lib.runner.params import read_params
from ood_lib.runner.plan import bundled_notebooks, declared_parameters, plan
from ood_lib.study.experiment import PARAMETERS, Experiment, as_list
from ood_lib.study.measuring import experiments_of, with_variations
from ood_lib.study.published import published_auroc
from ood_lib.viz import table_plots

PROFILES = ("smoke", "laptop", "paper")
PARAMS = Path(__file__).parents[1] / "params"
# Notebooks that are given the same values share their trainings, through the cache.
SHORT = {"seeds": [0], "epochs": 20, "members": 3}
UNTUNED = {"detectors": ["msp", "mahalanobis"]}


@pytest.fixture
def run_lesson(run_cells):
    """``gap`` is the largest difference between what a notebook does by hand and the library."""

    def run(name, **smaller):
        variables = run_cells(name, **smaller)
        assert variables["gap"] < 0.002
        folder = variables["run"].folder
        return pd.read_csv(folder / "summary.csv", index_col=0), folder, variables

    return run


def test_the_benchmark_runs_every_detector(run_lesson):
    summary = run_lesson("benchmark", **SHORT)[0].set_index("detector")
    assert set(summary.index) == {*DETECTORS, "reto-pretrained"} - {"kernel-reto"}
    assert summary["auroc"].min() > 0.85
    assert summary.loc["reto", "auroc"] > summary.loc["ensemble", "auroc"]


def test_detect_leads_when_unknown_images_are_rare(run_lesson):
    summary = run_lesson("test-set-composition", **SHORT, ood_ratios=[0.05, 0.2])[0]
    rare = summary.query("ood_ratio == 0.05").iloc[0]
    assert rare["detect"] > max(rare["reto"], rare["ensemble"])


def test_another_class_is_harder_than_another_domain(run_lesson):
    hardness = run_lesson("task-hardness", **SHORT, classifier={"epochs": 20})[0]["hardness"]
    assert hardness["digits:0-4 against digits:5-9"] > 1.5 * hardness["digits:0-4 against photos"]


def test_stronger_corruptions_are_easier_to_find(run_lesson):
    summary, _, variables = run_lesson("corruptions", **SHORT, fine_tune_epochs=3)
    oracle = variables["results"].dropna(subset="outliers").set_index("ood_data")["outliers"]
    assert oracle["digits+contrast@2"] == "digits+contrast@5"
    assert oracle["digits+contrast@5"] == "digits+contrast@2"
    auroc = summary.set_index("detector", append=True)["auroc"]
    assert (auroc["digits+mean-of-3@5"] > auroc["digits+mean-of-3@2"]).all()
    assert (auroc["digits+mean-of-3@2"] > auroc["digits+worst-of-3@2"]).all()


def test_the_ablations_favour_the_disagreement_and_hold_for_other_images(run_lesson):
    summary, _, _ = run_lesson("ablations", **SHORT, long_epochs=20, batch_sizes=[512])
    auroc = summary.set_index("variant", append=True)["auroc"].sort_index()
    stopped, images = auroc["RETO, stopped early"], auroc["held-out images"]
    assert stopped["disagreement"] >= stopped["max-probability"]
    assert images["held out"] == pytest.approx(images["in the batch"], abs=0.03)


def test_the_medical_notebook_says_that_it_is_a_stand_in(run_lesson):
    summary, folder, _ = run_lesson("medical", seeds=[0], epochs=2)
    assert (
        "stand in for medical images" in json.loads((folder / "run.json").read_text())["data_note"]
    )
    assert summary.index.nunique() == 4


def test_aliased_resizing_leaves_more_high_frequencies(run_lesson):
    summary = run_lesson("resize-effects", seeds=[0], **UNTUNED)[0]
    energy = summary.set_index("resize")["high_frequency_energy"]
    assert energy["bilinear"] < energy["lanczos"] < energy["bilinear-aliased"] < energy["nearest"]


def test_each_variation_trains_another_network(run_lesson):
    summary, _, variables = run_lesson("training-variations", **UNTUNED, data_seed=7)
    summary = summary.set_index("variation")
    assert summary["seeds"].to_dict() == {"base": 2, "mixup": 1, "erase": 1, "no-weight-decay": 1}
    assert summary["accuracy"].min() > 0.85
    assert summary["mahalanobis"].nunique() == 4

    whole = load_setting("digits:0-4", "digits:5-9", train_size=300, seed=7, resize="bilinear")
    classifier = MSP("quicknet", epochs=3, batch_size=32, seed=1)
    right = classifier.fit(whole.train_images, whole.train_labels).predict(whole.test_images)
    base = variables["networks"].query("variation == 'base' and seed == 1")
    expected = (right == whole.test_labels)[~whole.is_ood].mean()
    assert base["accuracy"].tolist() == pytest.approx([expected] * 2)

    runs = pd.DataFrame(
        {"variation": ["base", "erase"] * 3, "auroc": [0.7, 0.8, 0.73, 0.72, 0.71, 0.77]}
    )
    low, high = stats.ttest_ind(runs["auroc"][1::2], runs["auroc"][::2]).confidence_interval()
    effect, noise = variables["effects"](runs).loc["erase"]
    assert [effect - noise, effect + noise] == pytest.approx([low, high])
    assert np.isnan(variables["effects"](runs[:2]).loc["erase", "noise"])


def test_the_overlap_notebook_correlates_both_sides(run_lesson):
    summary, folder, _ = run_lesson("class-overlap", **UNTUNED)
    results = pd.read_csv(folder / "results.csv")
    assert summary["detector"].tolist() == UNTUNED["detectors"]
    for row in summary.itertuples():
        runs = results[results["detector"] == row.detector]
        joint, disjoint = (
            runs[runs["ood_data"] == f"digits:{classes}+motion_blur@3"]
            .groupby("variation")["auroc"]
            .mean()
            for classes in ("0-4", "5-9")
        )
        expected = [joint.mean(), disjoint.mean(), np.corrcoef(joint, disjoint)[0, 1]]
        assert [row.joint, row.disjoint, row.r] == pytest.approx(expected, abs=0.005)


def test_an_error_bar_does_not_stretch_the_auroc_axis_past_1():
    results = pd.DataFrame({"auroc": [0.5, 1], "detector": "msp", "resize": "box", "setting": "a"})
    assert 1 <= table_plots.dots(results, "resize", "setting").axes[0].get_xlim()[1] < 1.05


@pytest.mark.parametrize("notebook", bundled_notebooks(), ids=lambda path: path.stem)
def test_each_notebook_has_valid_profiles(notebook):
    cells = nbformat.read(notebook, as_version=4).cells
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    files = list((PARAMS / notebook.stem).iterdir())
    assert {file.stem for file in files} >= set(PROFILES)
    for file in files:
        for job in plan([notebook.stem], "smoke", file, {}, None):
            assert job.parameters["profile"].split("-")[0] == file.stem.split("-")[0]
            for experiment in experiments_in(notebook, job.parameters):
                for name in experiment.detectors:
                    experiment.detector(name, experiment.seeds[0])  # which checks its settings


@pytest.mark.parametrize("profile", ["laptop", "paper"])
@pytest.mark.parametrize("notebook", bundled_notebooks(), ids=lambda path: path.stem)
def test_a_smoke_recipe_does_not_leak_into_a_real_profile(notebook, profile):
    given = read_params(PARAMS / notebook.stem / f"{profile}.yaml")
    recipe = ["train_size", "batch_size", "learning_rate", "fine_tune_rate", "max_steps", "recipe"]
    defaults = declared_parameters(notebook)
    assert [name for name in recipe if defaults.get(name) is not None and name not in given] == []


def experiments_in(notebook, given):
    """What a params file asks for, with the notebook's own values for the rest."""
    parameters = declared_parameters(notebook) | given
    if not parameters.get("detectors"):
        return []
    parameters["detectors"] = [name for name in parameters["detectors"] if name != "detect"]
    settings = parameters.get("settings", {})
    if "pairs" in parameters:
        settings = [{"ood_data": [*pair.values()]} for pair in parameters["pairs"]]
    if "corruptions" in parameters:
        sources = np.atleast_1d(parameters["id_data"])
        settings = [{"id_data": source, "ood_data": f"{source}+all@5"} for source in sources]
    shared = {name: parameters[name] for name in PARAMETERS if name in parameters}
    experiments = experiments_of(Experiment(**shared, **parameters.get("training", {})), settings)
    for experiment in experiments if given["profile"].startswith("paper") else ():
        for name in map(parse_name, (experiment.id_data, experiment.ood_data)):
            assert name.source in KNOWN_SETS or name.source.endswith(".csv")
    return with_variations(experiments, parameters.get("variations", {"base": {}}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_params_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes(
        "seeds:\r\n\t- 1\t# one\r\nid_data:\xa0café € \r\n".encode(encoding)
    )
    assert read_params(tmp_path / "p.yaml") == {"seeds": [1], "id_data": "café €"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "Did you mean 'epochs'"),
        ("epochs: 3\nepochs: 4", "more than once"),
        ("epochs: [3", "not valid YAML"),
        ("epochs = 3", "name: value"),
        ("params_version: 2", "Upgrade"),
    ],
)
def test_bad_params(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        plan(["tour"], "smoke", tmp_path / "p.yaml", {}, None)


def test_values_as_people_type_them():
    assert as_list("[0, 1]") == as_list("0,1") == as_list((0, 1)) == [0, 1]
    assert as_list("0.5, 1e-3, digits:5-9") == [0.5, 0.001, "digits:5-9"]
    assert Experiment("a", "b", seeds=3, learning_rate="1e-3") == Experiment(
        "a", "b", seeds=[3], learning_rate=0.001
    )


def test_published_figures_belong_to_their_setting_and_model():
    assert published_auroc("cifar10:0,1,2-4", "cifar10:5-9", "resnet20")["reto-pretrained"] == 0.91
    assert published_auroc("cifar10:0-4", "cifar10:5-9", "mlp") == {"knn": 0.59}
    assert published_auroc("cifar10:0-3", "cifar10:5-9", "resnet20") == {}
    assert published_auroc("cifar10:cat,dog", "svhn", "resnet20") == {}
