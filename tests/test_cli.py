import json
import os
import subprocess
import sys

import pytest

from ood_lib import RETO, load_setting
from ood_lib.metrics import auroc
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on

DIGITS = ("evaluate", "--id", "digits:0-4", "--ood", "digits:5-9")


def test_evaluate_prints_what_the_library_measures(cli):
    options = ("--epochs", 5, "--test-size", 200, "--ood-ratio", 0.25, "--seed", 3, "--json")
    status, printed, _ = cli(*DIGITS, *options)
    setting = load_setting("digits:0-4", "digits:5-9", test_size=200, ood_ratio=0.25, seed=3)
    scores = fit_on(RETO(epochs=5, seed=3), setting).ood_score(setting.test_images)
    row = json.loads(printed)
    assert (status, row["auroc"]) == (0, auroc(setting.is_ood, scores))
    assert {"fpr_at_95_tpr", "seconds"} < set(row)


def test_evaluate_hands_its_options_to_the_experiment(cli, monkeypatch):
    seen = []

    def stop(experiment, *_):
        seen.append(experiment)
        raise KeyboardInterrupt

    monkeypatch.setattr(Experiment, "detector", stop)
    options = ("--outliers", "svhn", "--patience", 2, "--max-steps", 30, "--resize", "box")
    assert cli(*DIGITS, *options)[0] == cli(*DIGITS)[0] == 130
    given = [(e.outliers, e.patience, e.max_steps, e.resize) for e in seen]
    assert given == [("svhn", 2, 30, "box"), (None,) * 4]


def test_list(cli):
    status, printed, _ = cli("list")
    lines = {line.split()[0]: line for line in printed.splitlines() if line.startswith(" ")}
    assert status == 0
    assert "present" in lines["digits"]
    assert "absent" in lines["svhn"]
    assert {"resnet20", "reto", "tour"} < set(lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*DIGITS, "--detector", "rito"), "Did you mean 'reto'"),
        ((*DIGITS, "--model", "mpl"), "Did you mean 'mlp'"),
        ((*DIGITS, "--detector", "knn", "--model", "mpl"), "Did you mean 'mlp'"),
        (("evaluate", "--id", "digits:0", "--ood", "digits:1"), "one class only"),
        ((*DIGITS, "--patience", "0"), "patience must be"),
        ((*DIGITS, "--max-steps", "0"), "max_steps must be"),
        ((*DIGITS, "--resize", "bicubik"), "Did you mean 'bicubic'"),
        ((*DIGITS, "--detector", "outlier-exposure", "--outliers", "svnh"), "svhn"),
        (("run", "tour", "--jobs", "0"), "--jobs must be"),
        (("run", "tuor"), "Did you mean 'tour'"),
        (("run", "tour", "-p", "seed", "1"), "Did you mean 'seeds'"),
        (("detect", "a", "b", "--out", "c", "--fdr", "0"), "between 0 and 1"),
        (("history", "nowhere", "--out", "a.png"), "no nowhere/scores.csv"),
    ],
)
def test_bad_input_gives_one_line_and_status_two(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, printed, errors = cli(*arguments)
    assert (status, printed) == (2, "")
    assert message in errors.splitlines()[-1]


def test_help_imports_nothing_heavy():
    code = "import sys, ood_lib.cli; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_cp1252_console_shows_any_name(tmp_path, digits, save_image):
    for row in range(40):
        save_image(digits.train_images[row], tmp_path / f"猫/{digits.train_labels[row]}/{row}.png")
        save_image(digits.test_images[row], tmp_path / f"new/{row}.png")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "OOD_LIB_CACHE": "犬"}
    for arguments in ("detect 猫 new --model pixels --out 犬", "cache"):
        command = [sys.executable, "-m", "ood_lib", *arguments.split()]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert ran.returncode == 0, ran.stderr
        assert rb"\u72ac" in ran.stdout
