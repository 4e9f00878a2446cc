"""A notebook's parameters under papermill and in a live kernel, and the record of a run."""

import json
import shutil
import subprocess

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest
from IPython.core.interactiveshell import InteractiveShell
from nbclient import NotebookClient
from papermill.parameterize import parameterize_notebook
from traitlets.config import Config

from ood_lib import InputError
from ood_lib.runner import injected
from ood_lib.runner.params import TRAINING, read_params, settable
from ood_lib.runner.plan import bundled, declared_parameters, find_notebook, plan
from ood_lib.runner.records import library_digest
from ood_lib.study.experiment import PARAMETERS, Experiment
from ood_lib.study.record import Run

NOTEBOOKS = sorted(bundled("notebooks").glob("*.ipynb"))
TABLE = pd.DataFrame({"a": [1]})


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_papermill_shows_every_parameter_with_a_type_and_a_meaning(notebook):
    shown, declared = papermill.inspect_notebook(notebook), declared_parameters(notebook)
    assert list(shown) == list(declared)
    for name, about in shown.items():
        assert about["help"], name
        kind = {"float": float | int}.get(about["inferred_type_name"])
        assert isinstance(declared[name], (kind or eval(about["inferred_type_name"])) | None), name
    for file in (bundled("params") / notebook.stem).iterdir():
        assert read_params(file).keys() - {"grid"} <= shown.keys()
    assert "globals()" not in notebook.read_text("utf-8")


def test_the_tour_can_set_all_that_an_experiment_takes():
    assert set(TRAINING) < set(PARAMETERS) < set(settable(declared_parameters(NOTEBOOKS[1])))


@pytest.fixture
def start(monkeypatch):
    """Runs a notebook as papermill prepares it, without its lessons, as far as its ``Run``."""

    def run(name, given, typed=None):
        notebook = nbformat.read(find_notebook(name), 4)
        notebook.metadata.papermill = {}
        for cell in notebook.cells:
            cell.metadata.setdefault("tags", [])
        cells = parameterize_notebook(notebook, given, kernel_name="python3", language="python")
        first, added, imports, *rest = (c.source for c in cells.cells if c.cell_type == "code")
        shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
        monkeypatch.setattr(injected, "get_ipython", lambda: shell)
        if typed is not None:
            monkeypatch.setenv(injected.ASKED, " ".join(typed))
        opening = [cell.partition("\n\n")[0] for cell in rest if "run = Run(" in cell]
        for cell in (first, added, imports, *opening):
            shell.run_cell(cell, store_history=True).raise_error()
        return shell.user_ns["run"]

    return run


@pytest.mark.parametrize(
    ("notebook", "given", "message"),
    [
        ("tour", {"stop_om": "last"}, "Did you mean 'stop_on'"),
        ("tour", {"label_noise": 0.3}, "Unknown parameter 'label_noise'"),
        ("tour", {"flowers": "false"}, "True or False"),
        ("tour", {"flowers": True, "id_data": "digits:0-2"}, "id_data would do nothing"),
        ("tour", {"grid": {"members": [2, 3]}}, "ood-lib run"),
        ("tour", {"training": {"patiense": 3}}, "Did you mean 'patience'"),
        ("tour", {"training": {"epochs": 3}}, "parameter of its own"),
        ("tour", {"training": "{patience: 3}"}, "name: value"),
        ("tour", {"detectors": ["msp"], "members": 3}, "None of its detectors"),
        ("tour", {"detectors": ["reto"], "fine_tune_epochs": 3}, "None of its detectors"),
        ("tour", {"outliers": "photos"}, "None of its detectors"),
        ("tour", {"detectors": ["msp"], "training": {"patience": 3}}, "None of its detectors"),
        ("tour", {"detectors": ["mahalanobis"], "model": "pixels", "epochs": 3}, "epochs would"),
        ("tour", {"detectors": "msp", "epochs": 3, "per_detector": {"msp": {"epochs": 4}}}, "None"),
        ("benchmark", {"id_data": "digits:0-2"}, "such as settings"),
        ("benchmark", {"params_version": 1, "profile": "mine", "ood_data": "photos"}, "settings"),
        ("resize-effects", {"resize": "box"}, "resize would do nothing"),
        ("index", {"device": "cpu"}, "device would do nothing"),
    ],
)
def test_a_parameter_that_would_do_nothing_is_refused(start, notebook, given, message):
    with pytest.raises(InputError, match=message):
        start(notebook, given)


def test_what_a_params_file_leaves_unused_is_not_recorded(start):
    given = read_params(bundled("params") / "07_benchmark/smoke.yaml") | {"detectors": ["msp"]}
    for typed in (None, ["detectors"]):
        recorded = start("benchmark", given, typed).parameters
        assert (recorded["epochs"], recorded["id_data"]) == (20, "digits:0-4")
        assert recorded.keys().isdisjoint({"fine_tune_epochs", "members"})
    with pytest.raises(InputError, match="fine_tune_epochs would do nothing"):
        start("benchmark", given, ["fine_tune_epochs"])


def test_a_rare_option_may_be_given_by_its_own_name(start):
    assert start("tour", {"patience": 4}).parameters["patience"] == 4
    (job,) = plan(["tour"], "smoke", None, {"patience": 4, "training": {"max_steps": 9}}, None)
    assert job.parameters["training"] == {"max_steps": 9, "patience": 4}
    recorded = start("tour", job.parameters, job.asked).parameters
    assert (recorded["patience"], recorded["max_steps"]) == (4, 9)


def test_a_line_that_is_taken_out_again_leaves_no_trace_in_a_live_kernel(tmp_path):
    notebook = nbformat.read(find_notebook("tour"), 4)
    first, imports, *rest = (cell for cell in notebook.cells if cell.cell_type == "code")
    (experiment,) = (cell for cell in rest if "run = Run(" in cell.source)
    small = first.source + '\ndetectors, members, epochs = ["reto"], 2, 2\n'
    added = 'stop_on = "last"\ntraining["max_steps"] = 9\nstop_om = "last"'
    sources = [small + added, imports.source, experiment.source, small, experiment.source]
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in sources]
    NotebookClient(notebook, kernel_name="python3").execute()

    folder = tmp_path / "runs/smoke/01_tour"
    (earlier,) = folder.glob("earlier/*")
    for run, expected in [(earlier, ["last", 9]), (folder, ["loss", None])]:
        recorded = json.loads((run / "run.json").read_text())["parameters"]
        really = json.loads(pd.read_csv(run / "results.csv")["detector_settings"].item())
        for settings in (recorded, really):
            assert [settings.get("stop_on"), settings.get("max_steps")] == expected
        assert "stop_om" not in recorded


def test_a_profile_that_is_only_named_does_not_label_the_run(start):
    for name, given in [("tour", {}), ("tour", {"members": 2}), ("benchmark", {})]:
        with pytest.warns(UserWarning, match="laptop.yaml"):
            run = start(name, given | {"profile": "laptop"})
        assert run.profile == run.folder.parent.name == "custom"
    laptop = read_params(bundled("params") / "01_tour/laptop.yaml")
    assert start("tour", laptop | {"seeds": [0]}).profile == "laptop"


def test_a_record_holds_what_the_experiments_agree_on_and_names_the_code(tmp_path):
    shared = Experiment("digits:0-4", "digits:5-9", "cnn", epochs=2, detectors="msp")
    rates = [1, 2]
    run = Run("mine", [shared, shared.changed({"epochs": 3})], "p", tmp_path, rates=rates)
    rates.append(3)
    run.save(pd.DataFrame({"a": [1, 2, 3], "data_note": ["b; c", "c", None]}), TABLE, "a")
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["parameters"]["model"], record["parameters"]["rates"]) == ("cnn", [1, 2])
    assert "epochs" not in record["parameters"]
    assert (record["data_note"], record["library_digest"]) == ("a; b; c", library_digest())
    assert pd.read_csv(tmp_path / "results.csv").columns.tolist() == ["a"]
    with pytest.raises(InputError, match="not globals"):
        Run("mine", globals())


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_record_names_the_commit_of_the_working_folder(tmp_path):
    def commit():
        Run("mine", out_dir=tmp_path).save(TABLE, TABLE)
        return json.loads((tmp_path / "run.json").read_text())["working_folder_commit"]

    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    (tmp_path / "mine.py").write_text("")
    for words in ("init -q", "add mine.py", "commit -q -m first"):
        subprocess.run([*git, *words.split()], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert commit() == head
    (tmp_path / "mine.py").write_text("edited")
    assert commit() == f"{head}-dirty"
    assert not (tmp_path / "earlier").exists()  # as the parameters were the same


def test_the_live_and_the_kept_summary_each_say_what_they_were_measured_on(start):
    summary = pd.DataFrame({"auroc": [0.123, np.nan]}, index=["<b>mine", "other"])
    settings = [{"id_data": "digits:0-4", "ood_data": ["photos", "digits+snow@1"]}]
    alone = Run("mine", settings=settings).beside_kept(summary).data
    assert "data: digits, photos." in alone
    assert "Kept" not in alone
    live, kept = start("tour", {"seeds": 0}).beside_kept(summary).data.split("Kept from")
    assert all(text in live for text in ("smoke", "digits:0-4", "0.123", "&lt;b&gt;mine"))
    assert all(text in kept for text in ("laptop", "fashion-mnist", "reto-pretrained"))
    assert "NaN" not in live + kept
