import csv
import errno
import gc
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import unquote

import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from ood_lib import RETO, InputError
from ood_lib.features import extraction
from ood_lib.features.cache import FeatureCache
from ood_lib.metrics import auroc
from ood_lib.runner import dispatch, records
from ood_lib.runner.execute import Execution, execute
from ood_lib.runner.grid import folder_name
from ood_lib.runner.params import read_params
from ood_lib.runner.plan import bundled, plan
from ood_lib.study.measuring import fit_on
from ood_lib.support import cluster
from ood_lib.support.storage import write_atomically
from ood_lib.support.text import parse_value

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

# Each execution leaves started/X-PID beside the notebook, and waits while hold-X is there.
TINY = """
import csv, os, pathlib, time
home, out = pathlib.Path({home!r}), pathlib.Path(out_dir)
(home / "started" / f"{{x}}-{{os.getpid()}}").touch()
while (home / f"hold-{{x}}").exists():
    time.sleep(0.05)
if x == "dies":
    os._exit(1)
square = -x * x / 2
for name in ("results.csv", "summary.csv"):
    with open(out / name, "w", newline="") as file:
        csv.writer(file).writerows([["square", "label", "code"], [square, label, "007"]])
(out / "deep").mkdir(exist_ok=True)
(out / "deep" / "seen.bin").write_bytes(repr(options).encode() + bytes(range(256)))
(out / "threads").write_text(os.environ.get("OMP_NUM_THREADS", ""))
"""
TINY_PARAMETERS = "params_version = 1\nout_dir = None\nx = 1\nlabel = 'plain'\noptions = {}"


def write_notebook(path, parameters, code, question="Is <b>x</b> & y so?"):
    tagged = new_code_cell(parameters, metadata={"tags": ["parameters"]})
    cells = [new_markdown_cell(f"# {question}"), tagged, new_code_cell(code)]
    nbformat.write(new_notebook(cells=cells), path)
    return path


class Tiny:
    def __init__(self, home):
        self.home, self.params, self.out = home, home / "sweep.yaml", home / "out"
        self.folder = self.out / "tiny"
        (home / "started").mkdir()
        code = TINY.format(home=str(home))
        self.notebook = write_notebook(home / "tiny.ipynb", TINY_PARAMETERS, code)

    def arguments(self, params):
        self.params.write_text(params)
        return "run", self.notebook, "--params", self.params, "--out", self.out

    def plan(self, params, **overrides):
        self.params.write_text(params)
        return plan([str(self.notebook)], "smoke", self.params, overrides, self.out)

    def started(self):
        return sorted(path.name.split("-")[0] for path in (self.home / "started").iterdir())

    def processes_of(self, x):
        """Waits for the run to start; then its kernel."""
        (mark,) = wait_for(lambda: list(self.home.glob(f"started/{x}-*")))
        return [psutil.Process(int(pid)) for pid in mark.name.split("-")[1:]]

    def statuses(self):
        record = records.read_record(self.folder / "sweep.json")
        return [run["status"] for run in record.get("runs", [])]

    def rows(self):
        return list(csv.reader((self.folder / "results.csv").read_text().splitlines()))

    def index(self):
        return BeautifulSoup((self.out / "index.html").read_text("utf-8"), "html.parser")


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Tiny(tmp_path)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def ended(processes):
    def is_over(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_for(lambda: all(map(is_over, processes)), seconds=20)


@contextmanager
def running(module, *arguments, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    # A test run in the background would hand down an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_grid_gives_its_points_in_order_and_once(tiny):
    jobs = tiny.plan("label: base\ngrid:\n- {x: [2, 1], label: [b, a]}\n- {x: [3]}\n- {label: [a]}")
    points = [(2, "b"), (2, "a"), (1, "b"), (1, "a"), (3, "base")]
    assert [(job.parameters["x"], job.parameters["label"]) for job in jobs] == points
    assert [tuple(job.point.values()) for job in jobs] == points
    assert jobs[0].folder.name.startswith("label=b_x=2-")


def test_p_pins_an_axis_and_keeps_its_folders(tiny):
    grid = "grid: {x: [1, 2], label: [a, b]}"
    assert [job.folder for job in tiny.plan(grid, x=2)] == [j.folder for j in tiny.plan(grid)[2:]]
    assert [job.parameters["x"] for job in tiny.plan(grid, x=[7, 8])] == [[7, 8]] * 2


def test_the_shipped_grid_has_four_points():
    jobs = plan(["tour"], "smoke", bundled("params") / "01_tour/smoke-grid.yaml", {}, None)
    assert len({job.folder for job in jobs}) == 4
    assert {job.home for job in jobs} == {Path("runs/smoke-grid/01_tour")}


def test_folder_names_are_safe_and_never_collide():
    values = ["../..", "a/b", "a:b", "A:b", "1", 1, 1.0, -1, True, None, "null", "", "猫", "犬"]
    values += ["x" * 999, "x" * 998, [1], [[1]], {"a": 1}, "".join(map(chr, range(128)))]
    names = [folder_name({"x": value}) for value in values]
    assert len({name.lower() for name in names}) == len(values)
    for name in names:
        assert len(name) < 90
        assert name.startswith("x=")
        assert name.isascii()
        assert not set(name) & set('/\\:*?"<>| \0\n')


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("grid: {lable: [a]}", "Did you mean 'label'"),
        ("grid: [{x: [1]}, {lable: [a]}]", "Did you mean 'label'"),
        ("grid: {x: 1}", "needs a list"),
        ("grid: {x: []}", "needs a list"),
        ("grid: [1, 2]", "must map parameter names"),
        ("grid: {}", "must map parameter names"),
        ("grid:\n  x: [1]\n  x: [2]", "x more than once"),
        ("grid: {out_dir: [a, b]}", "outside the grid"),
        (f"grid: {{x: &n {list(range(999))}, label: *n, options: *n}}", "more than 1,000 points"),
        ("x: &x [*x]", "cannot take"),
        ("x: !!binary aGk=", "cannot take"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_grid_is_refused_before_anything_runs(cli, tiny, params, message):
    status, printed, errors = cli(*tiny.arguments(params))
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not tiny.out.exists()


def test_runs_that_would_share_a_folder_are_refused(tiny):
    twin = shutil.copy(tiny.notebook, tiny.home / "started")
    tiny.params.write_text("x: 1")
    with pytest.raises(InputError, match="Two notebooks"):
        plan([str(tiny.notebook), twin], "smoke", tiny.params, {}, tiny.out)
    write_notebook(tiny.notebook, "x = 1", "")
    with pytest.raises(InputError, match="no out_dir"):
        tiny.plan("grid: {x: [1, 2]}")


def test_a_tilde_is_the_home_folder(tiny, monkeypatch):
    monkeypatch.setenv("HOME", str(tiny.home))
    tiny.params.write_text("out_dir: ~/mine")
    for out, folder in ((None, "mine"), (Path("~/runs"), "runs/tiny")):
        (job,) = plan(["~/tiny.ipynb"], "smoke", Path("~/sweep.yaml"), {}, out)
        assert job.folder == tiny.home / folder


def test_values_may_be_mappings(tmp_path):
    assert parse_value("{a: {b: [1, 2]}}") == parse_value('{"a":{"b":[1,2]}}')
    assert parse_value("[{a: 1}, {}]") == [{"a": 1}, {}]
    for text in ("note: this", "{name}", "digits:0-4", "2024-01-31"):
        assert parse_value(text) == text
    with pytest.raises(InputError, match="space after"):
        parse_value("{a:1}")
    (tmp_path / "p.yaml").write_text("a: &a {b: 2024-01-31}\nc:\n- {<<: *a, d: 1}")
    assert read_params(tmp_path / "p.yaml")["c"] == [{"b": "2024-01-31", "d": 1}]


def test_failures_lose_no_other_run_and_text_stays_text(cli, tiny, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    label = '=HYPERLINK("<script>x</script>")'
    params = f"grid: {{x: [3, dies, raises, 1], label: [{json.dumps(label)}]}}"
    status, printed, errors = cli(*tiny.arguments(params), "--jobs", 2)
    assert status == 1
    assert tiny.statuses() == ["finished", "failed", "failed", "finished"]
    assert tiny.rows() == [
        ["x", "grid_label", "square", "label", "code"],
        ["3", f"'{label}", "-4.5", f"'{label}", "007"],
        ["1", f"'{label}", "-0.5", f"'{label}", "007"],
    ]
    assert "2 of 4 runs finished" in printed
    assert "kernel died" in errors
    assert "TypeError" in errors
    assert "Traceback" not in errors
    assert {path.read_text() for path in tiny.folder.glob("*/threads")} == {"3"}

    index = tiny.index()
    assert index.h2.text == "Is <b>x</b> & y so?"
    assert index.script is None
    assert label in index.select_one(".finished").text
    failed = index.select(".failed")
    assert ["x = dies" in failed[0].text, "x = raises" in failed[1].text] == [True, True]
    links = [tiny.out / unquote(link["href"]) for link in index.select("a")]
    assert [link.is_file() for link in links] == [True] * 6
    assert "bad operand" in (tiny.out / unquote(failed[1].a["href"])).read_text("utf-8")


def test_only_an_unchanged_finished_run_is_skipped(cli, tiny, monkeypatch, tmp_path):
    library = shutil.copytree(records.PACKAGE, tmp_path / "library")
    monkeypatch.setattr(records, "PACKAGE", library)
    arguments = tiny.arguments("grid: {x: [1]}")
    assert cli(*arguments)[0] == cli(*arguments)[0] == 0
    assert tiny.started() == ["1"]
    assert len(tiny.rows()) == 2
    assert cli(*arguments, "--force")[0] == 0
    assert tiny.started() == ["1", "1"]

    def is_due(params="grid: {x: [1]}"):
        return not records.is_finished(*tiny.plan(params), records.library_digest())

    @contextmanager
    def changed(path, content):
        before = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content(before))
        yield
        path.write_bytes(before)

    assert is_due("label: other\ngrid: {x: [1]}")
    (folder,) = tiny.folder.glob("x=1-*")
    for path, content in [
        (tiny.notebook, lambda text: text.replace(b"x / 2", b"x / 4")),
        (folder / "results.csv", lambda text: text.replace(b"0.5", b"0.6")),
        (folder / "deep/seen.bin", None),
        (folder / "tiny.html", None),
        (folder / "execution.json", lambda text: text[:50]),
    ]:
        with changed(path, content):
            assert is_due(), path
    with changed(tiny.notebook, lambda text: json.dumps(json.loads(text)).encode()):
        assert not is_due()
    tiny.out = tiny.out.rename(tmp_path / "moved")
    assert not is_due()
    with changed(library / "metrics.py", lambda text: text + b"# edited"):
        assert is_due()


def test_a_run_depends_on_the_users_files_that_it_names_or_imports(tiny, monkeypatch):
    files = {
        "mine.py": "import os, json as j, helper\nfrom nets.small import build",
        "helper.py": "",
        "nets/small.py": "from . import parts",
        "nets/parts.py": "",
        "imported.py": "",
        "elsewhere/far.py": "",
        "unrelated.py": "",
        "flowers/rose/a.jpg": "",
    }
    for name, code in files.items():
        write_atomically(name, code)
    monkeypatch.setenv("PYTHONPATH", str(tiny.home / "elsewhere"))
    write_notebook(tiny.notebook, TINY_PARAMETERS, "%time 1\nimport numpy, ood_lib, imported")
    params = "label: flowers:rose\noptions: {'mine:Margin': 1}\ngrid: {x: ['knn,far:build', 2]}"
    first, second = tiny.plan(params)
    needed = {"mine.py", "helper.py", "nets/small.py", "nets/parts.py", "imported.py"}
    assert (set(first.own_code), set(second.own_code)) == ({*needed, "far.py"}, needed)
    keys = [records.key_of(second, "")]
    for name in files:
        write_atomically(name, files[name] + "\n# edited")
        keys.append(records.key_of(tiny.plan(params)[1], ""))
        assert (keys[-1] != keys[-2]) == (name in needed), name


def test_a_run_uses_the_code_that_its_key_stands_for(tiny):
    Path("mine.py").write_text("ANSWER = 6 * 7")
    write_notebook(tiny.notebook, "x = 1", "import mine\nraise ValueError(mine.ANSWER)")
    (job,) = tiny.plan("x: 1")
    Path("mine.py").write_text("ANSWER = 'edited while the sweep runs'")
    assert execute(job, {}, lambda: False).error == "ValueError: 42"


def test_bad_input_in_a_notebook_gives_one_line_and_no_page(cli, tiny):
    write_notebook(
        tiny.notebook, "x = 1", "from ood_lib import InputError as E\nraise E('Mend x.')"
    )
    status, printed, errors = cli(*tiny.arguments("x: 2"))
    assert (status, printed, errors.splitlines()[-1]) == (2, "", "error: tiny: Mend x.")
    assert not list(tiny.folder.glob("*.html"))


def test_an_early_exit_is_no_failure_and_leaves_no_old_output(cli, tiny):
    notebook = nbformat.read(write_notebook(tiny.notebook, "x = 1", "raise SystemExit(0)"), 4)
    notebook.cells.append(new_code_cell("1 / 0", outputs=[new_output("stream", text="stale")]))
    nbformat.write(notebook, tiny.notebook)
    assert cli(*tiny.arguments("x: 2"))[0] == 0
    assert "stale" not in (tiny.folder / "tiny.ipynb").read_text()


def test_plain_notebooks_run_together_always_execute_and_share_an_index(cli, tiny):
    widget = """
import io, ipywidgets, PIL.Image
display(ipywidgets.IntSlider(value=7))
display(PIL.Image.new("RGB", (8, 8)))
"""
    other = write_notebook(tiny.home / "a{b} #.ipynb", TINY_PARAMETERS, widget, "Second?")
    run, *rest = tiny.arguments("x: 2")
    assert cli(run, other, *rest, "--jobs", 2)[0] == cli(run, *rest)[0] == 0
    assert tiny.started() == ["2", "2"]
    assert [title.text for title in tiny.index().select("h2")] == ["Second?", "Is <b>x</b> & y so?"]

    path = tiny.out / unquote(tiny.index().li.a["href"])
    (saved,) = nbformat.read(path.with_suffix(".ipynb"), 4).metadata.widgets.values()
    assert 7 in [model["state"].get("value") for model in saved["state"].values()]
    page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    assert [tag["src"][:11] for tag in page.select("main [src]")] == ["data:image/"]
    assert "IntSlider" not in page.select_one(".jp-OutputArea").text


def test_pdf_saves_each_plot_and_keeps_the_page_as_it_is(cli, tiny):
    code = "import matplotlib.pyplot as plt\nplt.plot([1])\nplt.show()\n"
    code += "figure, _ = plt.subplots()\nplt.close(figure)\nfigure"
    write_notebook(tiny.notebook, "x = 1", code)
    write_atomically(tiny.folder / "figure-03.pdf", "of an earlier run")
    assert cli(*tiny.arguments("x: 2"), "--pdf")[0] == 0
    figures = [path.read_bytes() for path in tiny.folder.glob("figure-*.pdf")]
    assert [(pdf[:4], b"/Type3" in pdf) for pdf in figures] == [(b"%PDF", False)] * 2
    page = (tiny.folder / "tiny.html").read_text("utf-8")
    assert (page.count('src="data:image/png'), "InlineBackend" in page) == (2, False)


def test_a_full_disk_is_explained_and_a_strangers_index_is_kept(cli, tiny, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "/scratch")

    monkeypatch.setattr("tempfile.mkdtemp", full)
    tiny.out.mkdir()
    (tiny.out / "index.html").write_text("mine")
    with pytest.warns(UserWarning, match="not from ood-lib"):
        status, _, errors = cli(*tiny.arguments("x: 1"))
    assert status == 2
    assert "Free some space" in errors
    assert (tiny.out / "index.html").read_text() == "mine"


def test_files_from_a_worker_stay_in_the_runs_folder(tiny):
    (job,) = tiny.plan("x: 1")
    with pytest.raises(InputError, match="outside"):
        dispatch._store(job, Execution(files={"../../stray": b""}))
    assert not (tiny.home / "stray").exists()


@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_sweep_leaves_no_process_and_keeps_what_finished(tiny, stop):
    (tiny.home / "hold-2").touch()
    arguments = tiny.arguments("grid: {x: [1, 2, 3]}")
    with running("ood_lib", *arguments, stderr=subprocess.PIPE, text=True) as sweep:
        processes = tiny.processes_of(2)
        wait_for(lambda: "finished" in tiny.statuses())
        sweep.send_signal(getattr(signal, stop))
        assert ended(processes)
        assert "Traceback" not in sweep.communicate()[1]
    assert tiny.started() == ["1", "2"]
    assert tiny.statuses() == ["finished", "pending", "pending"]
    if stop == "SIGINT":
        assert (sweep.returncode, len(tiny.rows())) == (130, 2)
        assert len(tiny.index().select(".pending")) == 2


def earlier_tables(folder):
    return sorted(path.read_text() for path in folder.glob("earlier/*/results.csv"))


def test_other_parameters_keep_the_earlier_result_and_a_repeat_replaces_it(cli, tiny):
    assert cli(*tiny.arguments("x: 2"))[0] == 0
    first = (tiny.folder / "results.csv").read_text()
    status, _, errors = cli(*tiny.arguments("x: 4"))
    assert (status, tiny.rows()[1][0], earlier_tables(tiny.folder)) == (0, "-8.0", [first])
    (copy,) = tiny.folder.glob("earlier/*")
    assert str(copy) in errors
    assert records.is_intact(copy)
    assert cli(*tiny.arguments("x: 4"))[0] == 0
    assert earlier_tables(tiny.folder) == [first]


@pytest.mark.parametrize("params", ["x: 2", "grid: {x: [2]}"])
def test_a_run_that_fails_after_it_has_written_costs_no_finished_result(cli, tiny, params):
    code = TINY.format(home=str(tiny.home)) + "assert label == 'plain'"
    write_notebook(tiny.notebook, TINY_PARAMETERS, code)
    assert cli(*tiny.arguments(params))[0] == 0
    before = {path: path.read_bytes() for path in tiny.folder.rglob("*.*") if path.is_file()}
    assert cli(*tiny.arguments(params), "-p", "label", "typo")[0] == 1
    assert {path: path.read_bytes() for path in before} == before
    assert not list(tiny.folder.rglob("earlier"))
    assert ("Skipping" in cli(*tiny.arguments(params))[2]) == ("grid" in params)


def test_a_folder_takes_one_run_at_a_time_and_a_killed_one_loses_nothing(cli, tiny):
    assert cli(*tiny.arguments("x: 1"))[0] == 0
    first = (tiny.folder / "results.csv").read_text()
    (tiny.home / "hold-2").touch()
    with running("ood_lib", *tiny.arguments("x: 2")):
        kernel = tiny.processes_of(2)
        status, _, errors = cli(*tiny.arguments("x: 3"))
        assert (status, "Another ood-lib run" in errors) == (2, True)
    assert ended(kernel)
    assert (earlier_tables(tiny.folder), (tiny.folder / "results.csv").exists()) == ([first], False)


@pytest.mark.parametrize("place", [".", "elsewhere"])
def test_a_users_notebook_is_never_replaced_by_an_executed_one(cli, tiny, place):
    mine = tiny.home / place / "tiny.ipynb"
    write_atomically(mine, content := tiny.notebook.read_bytes())
    status, _, errors = cli(*tiny.arguments(f"out_dir: {place}")[:-2])
    assert (status, "which is your own" in errors) == (2, True)
    assert (mine.read_bytes(), tiny.started()) == (content, [])


def test_the_page_on_label_noise_leads_to_a_table_and_a_figure(cli, tiny, capsys):
    page = (bundled("docs") / "label-noise.md").read_text("utf-8")
    lines, cell, grid, command, report = re.findall(r"```\w+\n(.*?)```", page, re.S)
    notebook = nbformat.read(bundled("notebooks") / "template.ipynb", 4)
    notebook.cells[1].source = re.sub("neighbours: .*\n", lines, notebook.cells[1].source)
    (experiment,) = (each for each in notebook.cells if "run = Run(" in each.source)
    experiment.source = cell
    nbformat.write(notebook, "label_noise.ipynb")
    Path("noise.yaml").write_text(grid)
    status, _, errors = cli(*command.split()[1:])
    assert status == 0, errors

    exec(report, variables := {})
    board, rows = variables["board"], pd.read_csv("runs/noise/label_noise/results.csv")
    expected = rows.pivot_table("auroc", "detector", "label_noise")
    np.testing.assert_allclose(board.means.loc[expected.index], expected)
    assert (expected[0.6] < expected[0.0]).all()
    assert {json.loads(each)["epochs"] for each in rows["detector_settings"]} == {30}
    latex = Path("tables/comparison.tex").read_text()
    assert rf"\textbf{{{expected[0.3].max():.3f}}}" in latex
    assert "label\\_noise = 0.3" in latex
    assert [list(line.get_xdata()) for line in board.figure().axes[0].lines] == [[0, 0.3, 0.6]] * 3


# With KILL_AT set, the sweep and its kernel are killed in the midst of saving that epoch.
RETO_ON_DIGITS = """
import itertools, os, pathlib, sys
saves = itertools.count(1)
def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".unfinished"):
        if str(next(saves)) == os.environ.get("KILL_AT"):
            os.kill(os.getppid(), 9)
            os.kill(os.getpid(), 9)
sys.addaudithook(kill)

scores = [0.5]
if method == "reto":
    from ood_lib import RETO, load_setting
    from ood_lib.training import checkpoints
    checkpoints.SECONDS_BETWEEN_SAVES = 0
    data = load_setting("digits:0-4", "digits:5-9")
    detector = RETO(members=2, epochs=20, seed=0)
    detector.fit(data.train_images, data.train_labels, unlabeled=data.test_images)
    scores = detector.ood_score(data.test_images).tolist()
pathlib.Path(out_dir, "results.csv").write_text("\\n".join(map(str, ["score", *scores])))
"""


def test_a_sweep_killed_at_a_random_moment_gives_the_table_of_an_unbroken_one(
    cli, tiny, empty_cache, digits
):
    write_notebook(tiny.notebook, "out_dir = None\nmethod = ''", RETO_ON_DIGITS)
    arguments = tiny.arguments("grid: {method: [constant, reto]}")
    unbroken = fit_on(RETO(members=2, epochs=20, seed=0), digits).ood_score(digits.test_images)
    assert auroc(digits.is_ood, unbroken) > 0.8

    cache, moment = empty_cache(), random.Random(4).randint(2, 15)
    with running("ood_lib", *arguments, env=os.environ | {"KILL_AT": str(moment)}) as sweep:
        assert sweep.wait(300) == -signal.SIGKILL
    assert tiny.statuses() == ["finished", "pending"]
    assert {path.suffix for path in cache.glob("models/*")} == {".unfinished", ".partial"}
    status, _, errors = cli(*arguments)
    assert (status, errors.count("Running")) == (0, 1)
    assert tiny.rows()[1:] == [["constant", "0.5"], *(["reto", str(s)] for s in unbroken.tolist())]


@pytest.fixture
def scheduler():
    import distributed

    # Without this, Dask serves its health pages on every interface, dashboard or not.
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": 50, "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=0, **local, **options) as started:
        yield started
    # Dask's leftovers log a traceback when collected, which breaks an ast.parse of Python 3.11.7.
    gc.collect()


@pytest.fixture
def start_worker(scheduler, tmp_path):
    def start(name, has_ood_lib=True):
        (home := tmp_path / name).mkdir()
        if not has_ood_lib:
            (home / "ood_lib.py").write_text("raise ImportError('not installed')")
        options = ["--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--no-dashboard"]
        options += ["--dashboard-address", "127.0.0.1:0", "--local-directory", home]
        worker = ("distributed.cli.dask_worker", scheduler.scheduler_address, *options)
        return stack.enter_context(running(*worker, cwd=home, stderr=subprocess.DEVNULL))

    with ExitStack() as stack:
        yield start


def test_a_cluster_that_loses_a_worker_gives_the_table_of_the_serial_run(
    cli, tiny, scheduler, start_worker
):
    workers = [start_worker(name) for name in ("one", "two")]
    # The last argument is a relative folder, which would lie elsewhere for each worker.
    *arguments, _ = tiny.arguments("options: {a: [{b: 1}]}\ngrid: {x: [1, 2, 3]}")
    assert cli(*arguments, "serial")[0] == 0
    for mark in tiny.home.glob("started/*"):
        mark.unlink()
    wait_for(lambda: len(scheduler.scheduler.workers) == 2)
    remotely = (*arguments, "out", "--scheduler", scheduler.scheduler_address)

    (tiny.home / "hold-2").touch()
    with running("ood_lib", *remotely) as sweep:
        processes = tiny.processes_of(2)
        (victim,) = [worker for worker in workers if worker.pid == processes[0].ppid()]
        victim.kill()
        assert ended(processes)
        (tiny.home / "hold-2").unlink()
        assert sweep.wait(120) == 0
    assert tiny.started() == ["1", "2", "2", "3"]
    assert not list(tiny.home.glob("*/out"))
    serial = tiny.home / "serial/tiny"
    compared = [*serial.rglob("*.csv"), *serial.rglob("*.bin"), serial / "sweep.json"]
    assert len(compared) == 12
    for path in compared:
        assert (tiny.folder / path.relative_to(serial)).read_bytes() == path.read_bytes()

    (tiny.home / "hold-9").touch()
    with running("ood_lib", *remotely, "-p", "x", 9) as sweep:
        processes = tiny.processes_of(9)
        sweep.kill()
        assert ended(processes)


MINE = """
from torch import nn
from ood_lib import ClassifierDetector

class Ink(ClassifierDetector):
    def _score(self, inputs):
        assert isinstance(self.networks_[0].module[-1], nn.Softsign)
        return inputs.flatten(1).sum(1)

def network(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes), nn.Softsign())
"""


def test_a_users_detector_and_network_travel_to_a_cluster_and_an_edit_is_noticed(
    cli, tiny, scheduler, start_worker, digits
):
    start_worker("one")
    Path("mine.py").write_text(MINE)
    Path("one/mine.py").write_text("raise ImportError('an old copy')")
    tiny.params.write_text("model: mine:network\nepochs: 1\ngrid: {detectors: [[mine:Ink]]}")
    arguments = "run", "benchmark", "--params", tiny.params, "--out", tiny.out
    wait_for(lambda: scheduler.scheduler.workers)
    status, _, errors = cli(*arguments, "--scheduler", scheduler.scheduler_address)
    assert status == 0, errors
    (row,) = pd.read_csv(tiny.out / "07_benchmark/results.csv").itertuples()
    ink = np.sum(digits.test_images, axis=(1, 2, 3))
    assert (row.detector, row.model) == ("mine:Ink", "mine:network")
    assert row.auroc == pytest.approx(auroc(digits.is_ood, ink), abs=1e-3)

    assert "Skipping 1 finished" in cli(*arguments)[2]
    Path("mine.py").write_text(MINE.replace("sum", "std"))
    (job,) = plan(["benchmark"], "", tiny.params, {}, tiny.out)
    assert not records.is_finished(job, records.library_digest())


def test_one_notebooks_settings_and_seeds_are_spread_and_gathered(
    cli, tiny, scheduler, start_worker, empty_cache
):
    theirs = empty_cache()
    start_worker("one")
    tiny.params.write_text("detectors: [msp]\nepochs: 2\nseeds: [0, 1, 2]")
    arguments = "run", "benchmark", "--params", tiny.params, "--out"
    ours = empty_cache()
    wait_for(lambda: scheduler.scheduler.workers)
    status, _, errors = cli(*arguments, "far", "--scheduler", scheduler.scheduler_address)
    assert status == 0, errors
    assert [len(list(cache.glob("models/*"))) for cache in (theirs, ours)] == [3, 0]
    assert cli(*arguments, "near", "--jobs", 2)[0] == 0
    far, near = (pd.read_csv(f"{place}/07_benchmark/results.csv") for place in ("far", "near"))
    assert far["seed"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(far["auroc"], near["auroc"], atol=1e-3)


def test_a_cluster_that_cannot_run_the_sweep_says_why(
    cli, tiny, scheduler, start_worker, monkeypatch
):
    def error_at(address):
        status, _, errors = cli(*tiny.arguments("x: 1"), "--scheduler", address)
        assert status != 0
        return errors.splitlines()[-1]

    monkeypatch.setattr(cluster, "SECONDS_WITHOUT_WORKERS", 1)
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "SECONDS_TO_CONNECT", 1)
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            assert "Cannot reach" in error_at(f"tcp://127.0.0.1:{closed.getsockname()[1]}")
        assert "has no workers" in error_at(scheduler.scheduler_address)
    assert not tiny.out.exists()

    bare = start_worker("bare", has_ood_lib=False)
    wait_for(lambda: scheduler.scheduler.workers)
    assert "cannot load ood_lib" in error_at(scheduler.scheduler_address)
    bare.kill()
    wait_for(lambda: not scheduler.scheduler.workers)

    worker = start_worker("one")
    wait_for(lambda: scheduler.scheduler.workers)
    with monkeypatch.context() as patch:
        patch.setattr(records, "PACKAGE", tiny.home / "bare")
        assert "has other code" in error_at(scheduler.scheduler_address)

    monkeypatch.setattr(
        dispatch, "_say", lambda line: (print(line, file=sys.stderr), worker.kill())
    )
    assert "no workers left" in error_at(scheduler.scheduler_address)

    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, cluster.__name__)
    assert "pip install -e '.[dask]'" in error_at(scheduler.scheduler_address)


def test_detect_on_a_cluster_that_loses_a_worker_gives_the_same_scores(
    cli, digits, scheduler, start_worker, save_image, empty_cache, monkeypatch, tmp_path
):
    workers = [start_worker(name) for name in ("one", "two")]
    for row in range(80):
        save_image(
            digits.train_images[row], tmp_path / f"train/{digits.train_labels[row]}/{row}.png"
        )
        save_image(digits.test_images[row], tmp_path / f"new/{row}.png")
    (tmp_path / "new/broken.png").write_text("no image")
    arguments = ("detect", tmp_path / "train", tmp_path / "new", "--model", "pixels", "--out")
    assert cli(*arguments, tmp_path / "alone")[0] == 0

    def put(*given, real=FeatureCache.put):
        workers[0].kill()
        real(*given)

    empty_cache()
    monkeypatch.setattr(extraction, "MOST_IN_A_CHUNK", 8)
    monkeypatch.setattr(FeatureCache, "put", put)
    monkeypatch.setattr(extraction.Backbone, "encode", lambda *_: 1 / 0)  # here, not on workers
    wait_for(lambda: len(scheduler.scheduler.workers) == 2)
    remotely = (*arguments, tmp_path / "out", "--scheduler", scheduler.scheduler_address)
    assert cli(*remotely)[0] == 0
    assert workers[0].wait(10)
    assert (tmp_path / "out/scores.csv").read_text() == (tmp_path / "alone/scores.csv").read_text()

    empty_cache()
    monkeypatch.setattr(cluster, "SECONDS_WITHOUT_WORKERS", 1)
    monkeypatch.setattr(cluster, "SECONDS_TO_CONNECT", 1)
    del workers[0]
    status, _, errors = cli(*remotely)
    assert status == 2
    assert "no workers left" in errors
