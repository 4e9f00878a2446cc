"""The teaching notebooks, and the record of a run."""

import json

import nbformat
import numpy as np
import pandas as pd
import pytest

from ood_lib import InputError, make_detector
from ood_lib.runner.plan import bundled_notebooks, find_notebook, plan
from ood_lib.study import toy
from ood_lib.study.record import Run

# Notebooks that are given the same values share their trainings, through the cache.
SHORT = {"seeds": [0], "epochs": 20, "members": 3}


def test_the_tour_shows_reto_ahead(run_smoke):
    summary, folder, printed = run_smoke("tour", **SHORT)
    assert summary.index[0].startswith("reto")
    assert "which is above the best of the other" in printed
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["device"]) == (1, "cpu")
    assert record["parameters"]["seeds"] == [0]
    assert "torch" in record["versions"]
    assert len(pd.read_csv(folder / "results.csv")) == len(record["parameters"]["detectors"])


def test_the_curves_show_unknown_images_taking_the_label_first(run_smoke):
    summary = run_smoke("learning-curves", members=2, epochs=100)[0]
    assert summary.loc["stopped early", "test_ood"] > 0.9
    assert summary.loc["stopped early", "test_id"] < 0.6 < summary.loc["last epoch", "test_id"]


def test_two_reto_members_beat_three_vanilla_ones(run_smoke):
    summary = run_smoke("3", **SHORT)[0]
    assert summary.loc[2, "reto"] > summary.loc[3, "ensemble"]


def test_the_own_images_notebook_flags_and_writes_its_report(run_smoke):
    summary, folder, _ = run_smoke("your-own-images")
    assert 40 < summary.loc["flagged", "files"] < 80  # 60 are unknown
    assert (folder / "report.html").exists()


def test_the_calibration_notebook_keeps_the_promise(run_smoke):
    summary = run_smoke("calibration", draws=8, epochs=5)[0]
    assert summary.loc["detect", "false_discoveries_at_fdr_0.1"] < 0.12
    assert summary.loc["detect", "found_at_fdr_0.1"] > 0.6


def test_the_index_runs_and_links_every_other_notebook(run_cells, monkeypatch):
    monkeypatch.setattr(toy, "EPOCHS", 10)
    run_cells("index")
    index, *others = bundled_notebooks()
    assert [path.name for path in others if f"({path.name})" not in index.read_text("utf-8")] == []


def test_the_plane_notebook_shows_each_figure(run_cells, monkeypatch):
    monkeypatch.setattr(toy, "EPOCHS", 10)
    monkeypatch.setattr(toy, "VANILLA_EPOCHS", 10)
    shown = run_cells("why-it-works", seeds=[0], epochs=20)["shown"]
    assert {number: len(panels) for number, panels in shown.figures.items()} == {2: 1, 3: 3, 4: 2}


def test_a_run_takes_the_notebooks_variables_and_records_the_plain_ones(tmp_path):
    cell = {"params_version": 1, "profile": "p", "out_dir": tmp_path, "rates": np.array([1, 2])}
    others = {"model": make_detector, "images": np.zeros((2, 2))}
    ignored = {"In": ["x = 1"], "_i": "x = 1", "numpy": np, "plan": plan}
    run = Run("mine", cell | others | ignored)
    assert list(run.parameters) == [*cell, *others]
    run.save(pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [1]}))
    recorded = json.loads((tmp_path / "run.json").read_text())["parameters"]
    assert recorded == {"params_version": 1, "profile": "p", "rates": [1, 2]}
    with pytest.raises(InputError, match="from the top"):
        Run("mine", ignored)


def test_what_plain_papermill_injects_is_checked_and_a_users_additions_are_kept(tmp_path):
    cell = tour_parameters() | {"out_dir": tmp_path}
    with pytest.raises(InputError, match="Did you mean 'seeds'"):
        Run("01_tour", cell | {"seed": 1})
    for name, grid in [("01_tour", {"x": [1]}), ("mine", [{"members": [2, 5]}])]:
        with pytest.raises(InputError, match="ood-lib run"):
            Run(name, cell | {"grid": grid})
    first = Run("01_tour", cell | {"outliers": "svhn"})
    assert first.parameters["outliers"] == "svhn"
    assert Run("mine", cell | {"grid": {"step": [1]}}).parameters["grid"] == {"step": [1]}
    # Nothing is injected in JupyterLab, or before a cell's second execution.
    for state in ({"__session__": "copy.ipynb"}, {"run": first}):
        assert Run("01_tour", cell | {"seed": 1} | state).parameters["seed"] == 1


def tour_parameters():
    cells = nbformat.read(find_notebook("tour"), as_version=4).cells
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    exec(cell.source, parameters := {})
    return parameters


def test_the_live_and_the_kept_summary_each_say_what_they_were_measured_on(tmp_path):
    summary = pd.DataFrame({"auroc": [0.123, np.nan]}, index=["<b>mine", "other"])
    cell = tour_parameters() | {"out_dir": tmp_path}
    live, kept = Run("01_tour", cell).beside_kept(summary).data.split("Kept from")
    assert all(text in live for text in ("smoke", "digits:0-4", "0.123", "&lt;b&gt;mine"))
    assert all(text in kept for text in ("laptop", "fashion-mnist", "reto-pretrained"))
    assert "NaN" not in live + kept
    cell["settings"] = [{"id_data": "digits:0-4", "ood_data": ["photos", "digits+snow@1"]}]
    alone = Run("mine", cell).beside_kept(summary).data
    assert "data: digits, photos." in alone
    assert "Kept" not in alone
