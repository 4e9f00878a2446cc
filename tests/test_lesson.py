"""The teaching notebooks, and the record of a run."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from IPython.core.events import EventManager, available_events
from IPython.core.interactiveshell import InteractiveShell
from sklearn.datasets import load_sample_images

from ood_lib import InputError, make_detector
from ood_lib.metrics import auroc
from ood_lib.runner.params import read_params
from ood_lib.runner.plan import bundled, bundled_notebooks, find_notebook, plan
from ood_lib.study import toy
from ood_lib.study.record import Run
from ood_lib.viz.style import KNOWN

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
    assert (record["format_version"], record["device"]) == (1, "cpu")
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
    command += ["-y", "{seeds: [0], epochs: 2, train_size: 100, profile: mine}"]  # two not shown
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    subprocess.run(command, check=True, cwd=tmp_path, env=environment)
    results = pd.read_csv(tmp_path / "runs/mine/16_reto_from_scratch/results.csv")
    assert results["train_size"].tolist() == [100, 100]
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


@pytest.fixture
def session(tmp_path, monkeypatch, capsys):
    """Runs cells as JupyterLab's kernel announces them. Each returns its warnings."""
    shell = SimpleNamespace(events=EventManager(None, available_events))
    monkeypatch.setattr("ood_lib.study.record.get_ipython", lambda: shell)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # put back afterwards
    monkeypatch.chdir(tmp_path)
    variables = {"__session__": "mine.ipynb", "Run": Run, "np": np, "pd": pd}

    def cell(source):
        exec(source, variables)
        shell.events.trigger(
            "post_run_cell", SimpleNamespace(info=SimpleNamespace(raw_cell=source))
        )
        return capsys.readouterr().err

    cell.variables = variables
    return cell


PARAMETERS = "out_dir = 'out'\nseeds = [0]\nrate = 1\n"
START = "run = Run('mine', globals(), epochs=7)"
SAVE = "found = 3; run.save(pd.DataFrame({'a': [found]}), pd.DataFrame({'a': [1]}))"


def recorded():
    return json.loads(Path("out/run.json").read_text())["parameters"]


def test_a_changed_parameter_is_never_passed_over_in_silence(session):
    assert [session(cell) for cell in (PARAMETERS, START, SAVE, PARAMETERS, SAVE)] == [""] * 5
    assert session(edited := PARAMETERS.replace("[0]", "[1]") + "mine = 2") == ""
    assert "mine, seeds changed" in session("pass")
    with pytest.warns(UserWarning, match="seeds changed, so these results were not saved"):
        assert "Run All" in session(SAVE)
    assert recorded()["seeds"] == [0]
    assert [session(cell) for cell in (edited, START, SAVE, "found = 0", "pass")] == [""] * 5
    given = {"seeds": [1], "rate": 1, "mine": 2, "epochs": 7}
    assert recorded() == {"params_version": 1, "profile": "smoke", "device": None, **given}
    assert "seeds changed" in session("seeds.append(2)")


def test_an_experiments_cell_can_be_run_alone_after_a_change(session):
    experiment = f"for seed in run.experiment().seeds: pass\n{SAVE}"
    for cell in (PARAMETERS, START, experiment, PARAMETERS + "epochs = 2", experiment):
        assert session(cell) == ""
    assert recorded()["epochs"] == 2
    session(START)
    caption = session.variables["run"].beside_kept(pd.DataFrame()).data
    assert "epochs: 2" in caption
    assert "seed:" not in caption
    assert "found" not in caption


def test_bad_input_shows_in_a_notebook_as_one_line(capsys):
    shell = InteractiveShell()
    shell.run_cell("from ood_lib import load_setting; load_setting('digitz', 'digits')")
    (line,) = capsys.readouterr().out.strip().splitlines()
    assert line.startswith("InputError: ")


def test_a_cell_gives_each_warning_once(session, monkeypatch):
    def show(*warning):  # as Python does, where pytest would record it
        sys.stderr.write(warnings.formatwarning(*warning[:4]))

    session("params_version = 1\nprofile = 'smoke'\nout_dir = 'out'\nrun = Run('mine', globals())")
    warnings.simplefilter("always")
    monkeypatch.setattr(warnings, "showwarning", show)
    loop = "import warnings\nfor text in 'abab': warnings.warn(text)"
    assert [session(loop), session(loop)] == ["warning: a\nwarning: b\n"] * 2


def test_a_profile_that_is_only_named_does_not_label_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cell = tour_parameters() | {"profile": "laptop"}
    plane = {"params_version": 1, "profile": "laptop", "out_dir": None, "seeds": [0, 1]}
    for name, values in [
        ("01_tour", cell),
        ("01_tour", cell | {"members": 2}),
        ("06_why_it_works", plane | {"epochs": 500}),
    ]:
        with pytest.warns(UserWarning, match=f"params/{name}/laptop.yaml"):
            run = Run(name, values)
        assert run.profile == run.folder.parent.name == "custom"
    laptop = read_params(bundled("params") / "01_tour/laptop.yaml")
    assert Run("01_tour", cell | laptop | {"seeds": [0]}).profile == "laptop"


def test_a_run_takes_the_notebooks_variables_and_records_the_plain_ones(tmp_path):
    cell = {"profile": "p", "out_dir": tmp_path, "rates": np.array([1, 2]), "K": 3}
    others = {"model": make_detector, "images": np.zeros((2, 2))}
    ignored = {"In": ["x = 1"], "_i": "x = 1", "numpy": np, "plan": plan, "KNOWN": KNOWN}
    run = Run("mine", cell | others | ignored)
    assert run.parameters.keys() == {*cell, "model", "params_version", "device"}
    results = pd.DataFrame({"a": [1, 2, 3], "data_note": ["b; c", "c", None]})
    run.save(results, pd.DataFrame({"a": [1]}), "a")
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["parameters"].keys() == run.parameters.keys() - {"model", "out_dir"}
    assert record["data_note"] == "a; b; c"
    assert pd.read_csv(tmp_path / "results.csv").columns.tolist() == ["a"]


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
        assert Run("01_tour", cell | {"seed": 1} | state).parameters["seeds"] == [0]


def tour_parameters():
    cells = nbformat.read(find_notebook("tour"), as_version=4).cells
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    exec(cell.source, {}, parameters := {})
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
