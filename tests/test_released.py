"""What users wrote by the docs of a release, or stored with it, keeps working.

``stored/`` holds each release's own files. Add to them; never rewrite one. In
``release-a4c2f88.zip``, every-parameter.yaml sets all that a notebook of that release declared.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from bs4 import BeautifulSoup
from torch import nn

from ood_lib import CalibratedDetector, history, load, widgets
from ood_lib.cli import _parser
from ood_lib.runner.index_page import write_index
from ood_lib.runner.plan import bundled, plan

STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """A folder with a subfolder for each release."""
    folder = tmp_path_factory.mktemp("releases")
    for archive in STORED.glob("release-*.zip"):
        shutil.unpack_archive(archive, folder / archive.stem.removeprefix("release-"))
    return folder


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_every_released_params_file_suits_todays_notebook(releases):
    files = sorted(releases.glob("*/params/*/*.yaml"))
    assert len(files) > 120
    for file in files:
        notebook = bundled("notebooks") / f"{file.parent.name}.ipynb"
        assert plan([str(notebook)], "smoke", file, {}, None), file


def test_plain_papermill_runs_a_released_params_file(releases, tmp_path):
    command = [sys.executable, "-m", "papermill", bundled("notebooks") / "03_ensemble_size.ipynb"]
    command += ["out.ipynb", "-f", releases / "a4c2f88/params/03_ensemble_size/smoke.yaml"]
    command += ["-y", "{epochs: 2, members: 2, seeds: [0]}"]
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    subprocess.run(command, check=True, cwd=tmp_path, env=environment)
    results = pd.read_csv(tmp_path / "runs/smoke/03_ensemble_size/results.csv")
    assert (results["members"].max(), set(results["seed"])) == (2, {0})


def test_the_released_commands_are_understood(releases):
    blocks = [block for page in releases.rglob("*.md") for block in examples(page, "sh")]
    commands = re.findall("^ood-lib (.*)", "".join(blocks), re.MULTILINE)
    assert len(commands) >= 9
    for command in commands:
        _parser().parse_args(shlex.split(command, comments=True))


@pytest.mark.parametrize(
    ("release", "pages"),
    [
        ("a4c2f88", "README.md docs/your-own-images.md"),
        ("a4c2f88", "docs/library.md docs/sweeps.md docs/extending.md"),
        ("6e68d04", "docs/bench.md"),
        ("6e68d04", "docs/library.md docs/extending.md"),
    ],
)
def test_the_released_python_examples_run(releases, release, pages, tmp_path, digits, save_image):
    for row in range(60):
        label = digits.train_labels[row]
        save_image(digits.train_images[row], tmp_path / f"train/{label}/{row}.png")
    for row, folder in enumerate(["new", "monday", "tuesday"] * 5):
        save_image(digits.test_images[row], tmp_path / f"{folder}/{row}.png")
    save_image(digits.test_images[-1], tmp_path / "later.jpg")
    (tmp_path / "review.csv").write_text(f"path,label\n{tmp_path / 'monday/1.png'},new kind\n")

    program = ""
    for page in pages.split():
        for code in examples(releases / release / page, "python"):
            if file := re.match(r"# (\w+\.py)\n", code):
                (tmp_path / file[1]).write_text(code)
            elif "SLURMCluster" not in code:
                program += code
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    if re.search("InputError: .*(Cannot fetch|pretrained weights)", ran.stderr):
        pytest.skip("a pretrained model cannot be fetched")
    assert ran.returncode == 0, ran.stderr
    assert len(program.splitlines()) > 10


def test_detectors_of_version_3_give_their_scores_also_with_a_users_module(releases):
    folder = releases / "6e68d04/saved"
    expected = json.loads((folder / "expected.json").read_text())
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    module, images = nn.Sequential(*layers).eval(), np.uint8(expected["images"])
    module.load_state_dict(safetensors.torch.load_file(folder / "module.safetensors"))
    for name, scores in expected["scores"].items():
        model = module[:3] if name.startswith("feature") else module
        detector = load(folder / f"{name}.safetensors", model=model)
        np.testing.assert_allclose(detector.ood_score(images), scores, rtol=1e-3, atol=1e-4)
    for name, scores in expected["calibrated"].items():
        model = module if name.endswith("own") else None
        detector = CalibratedDetector.load(folder / f"{name}.safetensors", model=model)
        np.testing.assert_allclose(detector.score(images).scores, scores, rtol=1e-3, atol=1e-4)
    assert history([releases / "6e68d04/detect"]).causes.sum(axis=None) == expected["flagged"] > 0


def test_released_result_tables_open(releases):
    browser = widgets.kept_results(releases / "0.1.0/results")
    assert browser.view.means["detector"].iloc[0].startswith("reto")
    browser.choice.value = releases / "0.1.0/results/laptop/03_ensemble_size"
    assert browser.problem.value == ""
    assert "with ood_lib 0.1.0" in browser.words()


def test_a_released_sweep_record_opens(tmp_path):
    page = write_index(shutil.copytree(STORED / "sweep-v1", tmp_path / "runs"))
    index = BeautifulSoup(page.read_text("utf-8"), "html.parser")
    assert index.h2.text == "What is the square?"
    assert "x = 3" in index.select_one(".finished").text
    assert index.find("a", string="summary.csv")["href"] == "squares/summary.csv"
    assert "x = four" in index.select_one(".failed").text


@pytest.mark.parametrize("name", ["cells", "tiny-classes"])
def test_large_detectors_of_version_3_give_their_scores_also_when_saved_again(name, tmp_path):
    """That release's limit for one regression was lowered to 40 images, to keep the files small."""
    expected = json.loads((STORED / "expected-v3.json").read_text())
    CalibratedDetector.load(STORED / f"detect-{name}-v3.safetensors").save(tmp_path / "again")
    table = CalibratedDetector.load(tmp_path / "again").score(np.array(expected["vectors"])).table
    scores, classes = expected["scores"][name]
    np.testing.assert_allclose(table["score"], scores, atol=1e-3)
    assert table["predicted_class"].tolist() == classes
