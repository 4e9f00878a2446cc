"""A user's own detector, network and classifier, with no edit to ood_lib."""

import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from ood_lib import (
    KNN,
    MSP,
    ClassifierDetector,
    Detector,
    InputError,
    load,
    make_detector,
    register_detector,
)
from ood_lib.detectors import registry
from ood_lib.detectors.shared import saving
from ood_lib.metrics import auroc
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on
from ood_lib.support import plugins
from ood_lib.support.storage import read_bundle, write_bundle

MINE = """
from torch import nn
from ood_lib import Detector

class Centre(Detector):
    needs_labels = False

    def _fit(self, inputs, targets, batch):
        self.centre_ = inputs.mean(0)

    def _score(self, inputs):
        return SIGN * (inputs - self.centre_).flatten(1).norm(dim=1)

def network(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ACTIVATION(), nn.Linear(16, classes))
"""


@pytest.fixture
def write_mine(tmp_path, monkeypatch):
    """Each call writes mine.py in the current directory, and is like the start of a process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(sign="1", activation="ReLU"):
        (tmp_path / "mine.py").write_text(
            MINE.replace("SIGN", sign).replace("ACTIVATION", activation)
        )
        sys.modules.pop("mine", None)
        saving.DEFINED.pop("mine:Centre", None)
        plugins._asked_for.clear()

    write()
    yield write
    sys.modules.pop("mine", None)


def test_the_examples_in_the_docs(write_mine, cli, digits, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(registry.DETECTORS, "nearest-mean", None)  # removed afterwards
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
    names, aurocs = {}, []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "sh":
            printed = cli(*shlex.split(code)[1:], "--json")[1]
            aurocs.append(json.loads(printed.splitlines()[-1])["auroc"])
        else:
            try:
                exec(code, names)
            except InputError as error:
                if "Cannot fetch" not in str(error):  # offline, the hub's example is left out
                    raise
            aurocs.append(auroc(digits.is_ood, names.pop("scores")))
    assert len(aurocs) >= 7
    assert min(aurocs) > 0.7, aurocs


def test_evaluate_follows_an_edit_to_a_detector_or_a_network(write_mine, cli):
    def aurocs():
        data = ["evaluate", "--id", "digits:0-4", "--ood", "digits:5-9", "--json", "--epochs", 2]
        choices = (["--detector", "mine:Centre"], ["--detector", "msp", "--model", "mine:network"])
        return [json.loads(cli(*data, *choice)[1])["auroc"] for choice in choices]

    before = aurocs()
    write_mine("-1", "Tanh")
    after = aurocs()
    assert after[0] == pytest.approx(1 - before[0])
    assert after[1] != before[1]


def test_loading_runs_no_code_that_the_user_has_not_named(write_mine, digits):
    centre = fit_on(make_detector("mine:Centre"), digits)
    msp = fit_on(MSP("mine:network", epochs=1), digits)
    centre.save("centre")
    msp.save("msp")
    write_mine()
    for file, message in (("centre", "--code mine:Centre"), ("msp", "model='mine:network'")):
        with pytest.raises(InputError, match=message):
            load(file)
    header, arrays = read_bundle("msp", "detector", saving.FORMAT_VERSION)
    header["input_format"]["backbone"] = "pixels"
    write_bundle("odd", "detector", saving.FORMAT_VERSION, header, arrays)
    with pytest.raises(InputError, match="do not fit"):
        load("odd")
    assert "mine" not in sys.modules
    for fitted, again in ((msp, load("msp", model="mine:network")), (centre, load("centre"))):
        np.testing.assert_array_equal(*(d.ood_score(digits.test_images) for d in (fitted, again)))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("mine.py:Centre", "no folder or .py"),
        ("yours:Centre", "no module yours"),
        ("mine:Center", "has no Center"),
        ("mine:network", "Subclass ood_lib.Detector"),
        ("mine:Detector", "lacks _fit and _score"),
    ],
)
def test_a_wrong_reference(write_mine, reference, message):
    with pytest.raises(InputError, match=message):
        make_detector(reference)


class Shifted(KNN):
    def __init__(self, shift=(1, 2), **settings):
        super().__init__(**settings)
        self.shift = shift

    def _fit(self, inputs, targets, batch):
        super()._fit(inputs, targets, batch)
        self.learnt_ = {1: [np.float32(2), torch.ones(2), None], "a": (np.array(["é"]), 0.5)}

    def _score(self, inputs):
        return super()._score(inputs) + self.shift[0] * self.learnt_[1][0]


def test_a_subclass_reloads_as_itself_with_all_that_it_learnt(tmp_path, digits):
    detector = fit_on(Shifted((3, 4), k=2), digits)
    detector.save(tmp_path / "saved")
    for loaded in (load(tmp_path / "saved"), KNN.load(tmp_path / "saved")):
        assert (type(loaded), loaded.k, loaded.shift) == (Shifted, 2, (3, 4))
        assert repr(loaded.learnt_) == repr(detector.learnt_)
        np.testing.assert_array_equal(
            *(d.ood_score(digits.test_images) for d in (detector, loaded))
        )
    detector.learnt_ = [print]
    with pytest.raises(InputError, match="Cannot save learnt_"):
        detector.save(tmp_path / "saved")


def test_a_registered_detector_in_the_released_style(tmp_path, digits, monkeypatch):
    monkeypatch.setitem(registry.DETECTORS, "margin", None)  # removed afterwards

    @register_detector
    @dataclass(eq=False, repr=False)
    class Margin(ClassifierDetector):
        name = "margin"
        scale: float = 1.0

        def _score(self, inputs):
            first, second = self._logits(inputs).topk(2).values.T
            return (self.scale * (second - first)).numpy()

    experiment = Experiment("digits:0-4", "digits:5-9", per_detector={"margin": {"scale": 2}})
    detector = fit_on(experiment.detector("margin", 0, epochs=3), digits)
    detector.save(tmp_path / "saved")
    logs = np.sort(np.log(fit_on(MSP(epochs=3), digits).predict_proba(digits.test_images)))
    scores = load(tmp_path / "saved").ood_score(digits.test_images)
    np.testing.assert_allclose(scores, 2 * (logs[:, -2] - logs[:, -1]), atol=1e-6)
    with pytest.raises(InputError, match="another name"):
        register_detector(type("Mine", (MSP,), {"name": "msp"}))


def test_scores_of_a_wrong_shape_are_refused():
    class Columns(Detector):
        def _fit(self, inputs, targets, batch):
            pass

        def _score(self, inputs):
            return inputs

    with pytest.raises(InputError, match="one number for each"):
        Columns().fit(np.eye(2), [0, 1]).ood_score(np.eye(2))
