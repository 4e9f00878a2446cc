from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

from ood_lib import InputError
from ood_lib.data.catalogue import KNOWN_SETS
from ood_lib.data.names import parse_name
from ood_lib.detectors.registry import DETECTORS
from ood_lib.runner.params import read_params
from ood_lib.runner.plan import bundled_notebooks, plan
from ood_lib.study.corruption_study import corruption_cases
from ood_lib.study.experiment import Experiment, as_list
from ood_lib.study.overlap import overlap_cases
from ood_lib.study.published import published_auroc
from ood_lib.study.resize_study import resize_cases
from ood_lib.study.series import cases_of, check
from ood_lib.study.variations import variation_cases

PROFILES = ("smoke", "laptop", "paper")
PARAMS = Path(__file__).parents[1] / "params"
# Notebooks that are given the same values share their trainings, through the cache.
SHORT = {"seeds": [0], "epochs": 20, "members": 3}
UNTUNED = {"detectors": ["msp", "mahalanobis"]}


def test_the_benchmark_runs_every_detector(run_smoke):
    summary = run_smoke("benchmark", **SHORT)[0].set_index("detector")
    assert set(summary.index) == {*DETECTORS, "reto-pretrained"} - {"kernel-reto"}
    assert summary["auroc"].min() > 0.85
    assert summary.loc["reto", "auroc"] > summary.loc["ensemble", "auroc"]


def test_detect_leads_when_unknown_images_are_rare(run_smoke):
    summary = run_smoke("test-set-composition", **SHORT, ood_ratios=[0.05, 0.2])[0]
    rare = summary.query("ood_ratio == 0.05").iloc[0]
    assert rare["detect"] > max(rare["reto"], rare["ensemble"])


def test_another_class_is_harder_than_another_domain(run_smoke):
    hardness = run_smoke("task-hardness", **SHORT, classifier={"epochs": 20})[0]["hardness"]
    assert hardness["digits:0-4 against digits:5-9"] > 1.5 * hardness["digits:0-4 against photos"]


def test_stronger_corruptions_are_easier_to_find(run_smoke):
    summary = run_smoke("corruptions", **SHORT, fine_tune_epochs=3)[0]
    auroc = summary.set_index("detector", append=True)["auroc"]
    assert (auroc["digits+mean-of-3@5"] > auroc["digits+mean-of-3@2"]).all()
    assert (auroc["digits+mean-of-3@2"] > auroc["digits+worst-of-3@2"]).all()


def test_the_ablations_favour_the_disagreement_and_hold_for_other_images(run_smoke):
    summary = run_smoke("ablations", **SHORT, long_epochs=20, batch_sizes=[512])[0]
    auroc = summary.set_index("variant", append=True)["auroc"].sort_index()
    stopped, images = auroc["RETO, stopped early"], auroc["held-out images"]
    assert stopped["disagreement"] >= stopped["max-probability"]
    assert images["held out"] == pytest.approx(images["in the batch"], abs=0.03)


def test_the_medical_notebook_says_that_it_is_a_stand_in(run_smoke):
    summary, _, printed = run_smoke("medical", seeds=[0], epochs=2)
    assert "stand in for medical images" in printed
    assert summary.index.nunique() == 4


def test_aliased_resizing_leaves_more_high_frequencies(run_smoke):
    summary = run_smoke("resize-effects", seeds=[0], **UNTUNED)[0]
    energy = summary.set_index("resize")["high_frequency_energy"]
    assert energy["bilinear"] < energy["lanczos"] < energy["bilinear-aliased"] < energy["nearest"]


def test_each_variation_trains_another_network(run_smoke):
    summary = run_smoke("training-variations", **UNTUNED)[0].set_index("variation")
    assert summary["seeds"].to_dict() == {"base": 2, "mixup": 1, "erase": 1, "no-weight-decay": 1}
    assert summary["accuracy"].min() > 0.85
    assert summary["mahalanobis"].nunique() == 4


def test_the_overlap_notebook_correlates_both_sides(run_smoke):
    summary, folder, _ = run_smoke("class-overlap", **UNTUNED)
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


@pytest.mark.parametrize("notebook", bundled_notebooks(), ids=lambda path: path.stem)
def test_each_notebook_is_clean_and_has_valid_profiles(notebook):
    cells = nbformat.read(notebook, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    files = list((PARAMS / notebook.stem).iterdir())
    assert {file.stem for file in files} >= set(PROFILES)
    for file in files:
        for job in plan([notebook.stem], "smoke", file, {}, None):
            assert job.parameters["profile"].split("-")[0] == file.stem.split("-")[0]
            check(cases_in(notebook, job.parameters), data=False)


@pytest.mark.parametrize("profile", ["laptop", "paper"])
@pytest.mark.parametrize("notebook", bundled_notebooks(), ids=lambda path: path.stem)
def test_a_smoke_recipe_does_not_leak_into_a_real_profile(notebook, profile):
    given = read_params(PARAMS / notebook.stem / f"{profile}.yaml")
    recipe = ["train_size", "batch_size", "learning_rate", "fine_tune_rate", "max_steps", "recipe"]
    defaults = defaults_of(notebook)
    assert [name for name in recipe if defaults.get(name) is not None and name not in given] == []


def defaults_of(notebook):
    parameters = {}
    for cell in nbformat.read(notebook, as_version=4).cells:
        if "parameters" in cell.metadata.get("tags", []):
            exec(cell.source, parameters)
    return parameters


def cases_in(notebook, given):
    """All that a params file asks for, with the notebook's own values for the rest."""
    parameters = defaults_of(notebook) | given
    if "detectors" not in parameters:
        return []
    parameters["detectors"] = [name for name in parameters["detectors"] if name != "detect"]
    builders = {
        "corruptions": corruption_cases,
        "methods": resize_cases,
        "pairs": overlap_cases,
        "variations": variation_cases,
        "settings": cases_of,
    }
    build = next((f for key, f in builders.items() if key in parameters), lambda p: cases_of(p, {}))
    cases = build(parameters)
    for case in cases if given["profile"].startswith("paper") else ():
        for name in map(parse_name, (case.experiment.id_data, case.experiment.ood_data)):
            assert name.source in KNOWN_SETS or name.source.endswith(".csv")
    return cases


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_params_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes(
        "seeds:\r\n\t- 1\r\nid_data:\xa0café € \r\n\x1a".encode(encoding)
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
    assert Experiment("a", "b", seeds=3, learning_rate="1e-3") == Experiment(
        "a", "b", seeds=[3], learning_rate=0.001
    )


def test_published_figures_belong_to_their_setting_and_model():
    assert published_auroc("cifar10:0,1,2-4", "cifar10:5-9", "resnet20")["reto-pretrained"] == 0.91
    assert published_auroc("cifar10:0-4", "cifar10:5-9", "mlp") == {"knn": 0.59}
    assert published_auroc("cifar10:0-3", "cifar10:5-9", "resnet20") == {}
    assert published_auroc("cifar10:cat,dog", "svhn", "resnet20") == {}
