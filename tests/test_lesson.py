"""The teaching notebooks."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from sklearn.datasets import load_sample_images

from ood_lib import InputError
from ood_lib.metrics import auroc
from ood_lib.runner.plan import bundled, bundled_notebooks, find_notebook, plan
from ood_lib.study import toy

# Notebooks that are given the same values share their trainings, through the cache.
SHORT = {"seeds": [0], "epochs": 20, "members": 3}


def summary_of(variables):
    return pd.read_csv(variables["run"].folder / "summary.csv", index_col=0)


def test_the_tour_shows_reto_ahead(run_cells):
    tour = run_cells("tour", **SHORT)
    folder, is_ood = tour["run"].folder, tour["digits"].is_ood
    assert auroc(is_ood, tour["by_hand"]) == pytest.approx(
        auroc(is_ood, tour["by_library"]), abs=0.02
    )
    assert summary_of(tour).index[0].startswith("reto")
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["device"]) == (2, "cpu")
    assert record["parameters"]["seeds"] == [0]
    assert "torch" in record["versions"]
    assert len(pd.read_csv(folder / "results.csv")) == len(record["parameters"]["detectors"])


def test_the_tour_runs_on_a_folder_of_flowers(run_cells, save_image, tmp_path, monkeypatch):
    """Crops of two photographs stand in for the known and the unknown flowers."""
    temple, flower = load_sample_images().images
    for number, kind in enumerate(["daisy", "dandelion", "roses", "sunflowers", "tulips"]):
        photo = flower if number < 3 else temple
        for left in range(0, 100, 10):
            crop = photo[40 * number :, 150 + left :][:200, :240]
            save_image(crop, tmp_path / f"data/flowers/{kind}/{left}.jpg")
    monkeypatch.setenv("OOD_LIB_DATA", str(tmp_path / "data"))
    try:
        tour = run_cells("tour", flowers=True, epochs=10, fine_tune_epochs=5)
    except InputError as error:
        if "pretrained weights" not in str(error):
            raise
        pytest.skip(str(error))
    assert tour["setting"].test_images.shape[1] > 64
    assert tour["results"]["model"].value_counts().idxmax() == "dinov2-small"
    assert tour["summary"].loc["mahalanobis", "auroc"] > 0.9
    assert "flowers: True" in tour["run"].beside_kept(tour["summary"]).data


def test_a_notebook_runs_alone_in_an_empty_folder_under_plain_papermill(tmp_path):
    shutil.copy(find_notebook("reto-from-scratch"), tmp_path / "copy.ipynb")
    command = [sys.executable, "-m", "papermill", "copy.ipynb", "out.ipynb"]
    command += ["-y", "{seeds: [0], epochs: 2, train_size: 100, profile: mine, patience: 1}"]
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    subprocess.run(command, check=True, cwd=tmp_path, env=environment)
    results = pd.read_csv(tmp_path / "runs/mine/16_reto_from_scratch/results.csv")
    assert results["train_size"].tolist() == [100, 100]
    assert json.loads(results["detector_settings"][0])["patience"] == 1
    executed = (tmp_path / "out.ipynb").read_text("utf-8")
    assert "Kept from an earlier run" in executed
    assert "train_size: 100" in executed


def test_the_curves_show_unknown_images_taking_the_label_first(run_cells):
    curves = run_cells("learning-curves", members=2, epochs=100)
    first = curves["curves"].query("member == 0")
    np.testing.assert_array_equal(first["test_ood"], curves["unknown_share"])
    np.testing.assert_array_equal(first["test_id"], curves["known_share"])
    assert first.loc[first["chosen"], "epoch"].item() == curves["best"] + 1
    summary = summary_of(curves)
    assert summary.loc["stopped early", "test_ood"] > 0.9
    assert summary.loc["stopped early", "test_id"] < 0.6 < summary.loc["last epoch", "test_id"]


def test_two_reto_members_beat_three_vanilla_ones(run_cells):
    sizes = run_cells("3", **SHORT)
    for row in sizes["found"].rows:  # the library's own score, with all members
        assert summary_of(sizes).loc[3, row["detector"]] == pytest.approx(row["auroc"], abs=1e-3)
    assert summary_of(sizes).loc[2, "reto"] > summary_of(sizes).loc[3, "ensemble"]


def test_the_own_images_notebook_flags_and_writes_its_report(run_cells):
    own = run_cells("your-own-images")
    assert 40 < summary_of(own).loc["flagged", "files"] < 80  # 60 are unknown
    assert own["unknown_share"] == pytest.approx(0.2, abs=0.12)
    assert (own["today"] / "report.html").exists()


def test_another_camera_fools_the_usual_detectors_and_not_detect(run_smoke):
    summary = run_smoke("two-cameras", seeds=[0], epochs=3)[0].loc["new kind against new look"]
    by_detector = summary.set_index("detector")["auroc"]
    assert by_detector["detect"] > 0.9 > 0.5 > by_detector["mahalanobis"]


def test_the_calibration_notebook_keeps_the_promise(run_smoke):
    summary = run_smoke("calibration", draws=8, epochs=5)[0]
    assert summary.loc["detect", "false_discoveries_at_fdr_0.1"] < 0.12
    assert summary.loc["detect", "found_at_fdr_0.1"] > 0.6


def test_the_index_links_every_other_notebook_and_ends_on_the_playground(run_cells, monkeypatch):
    monkeypatch.setattr(toy, "EPOCHS", 10)
    run_cells("index")
    index, *others = bundled_notebooks()
    assert [path.name for path in others if f"({path.name})" not in index.read_text("utf-8")] == []
    # Run All scrolls to the last cell.
    assert "widgets.playground()" in nbformat.read(index, 4).cells[-1].source


def test_only_early_stopped_networks_dispute_just_the_unknown_points(run_cells, monkeypatch):
    monkeypatch.setattr(toy, "EPOCHS", 10)  # of the playground
    plane = run_cells("why-it-works", seeds=[3])
    assert plane["by_hand"] == pytest.approx(plane["by_library"], abs=0.1)
    unknown, known = (plane["summary"][f"{side}_disputed"] for side in ("unknown", "known"))
    for case in [(2, "reto", "linear"), (3, "reto", "network"), (4, "reto", "network")]:
        assert unknown[case] > 0.9
        assert known[case] < 0.3 or case[0] == 4
    assert unknown[3, "ensemble", "network"] < 0.1
    assert known[3, "reto-unregularised", "network"] > 0.7
    assert unknown[4, "reto", "linear"] < 0.1


def test_reto_from_scratch_ranks_like_the_librarys(run_cells):
    built = run_cells("reto-from-scratch", **SHORT)
    ours, theirs = summary_of(built)["auroc"][["reto-from-scratch", "reto"]]
    assert ours == pytest.approx(theirs, abs=0.02)
    assert built["correlation"] > 0.8


def test_the_template_runs_and_is_no_part_of_the_study(run_cells):
    template = run_cells(bundled("notebooks") / "template.ipynb", seeds=[0])
    assert template["by_hand"] == pytest.approx(template["by_library"], rel=1e-4)
    assert summary_of(template).index.tolist() == template["neighbours"]
    assert summary_of(template)["auroc"].is_monotonic_decreasing  # as its prose says
    assert "template" not in [job.notebook.stem for job in plan([], "smoke", None, {}, None)]


def test_bad_input_shows_in_a_notebook_as_one_line(capsys):
    shell = InteractiveShell()
    shell.run_cell("from ood_lib import load_setting; load_setting('digitz', 'digits')")
    (line,) = capsys.readouterr().out.strip().splitlines()
    assert line.startswith("InputError: ")
