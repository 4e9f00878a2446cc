"""The exported file against the library."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_tuned import saved as tiny_dinov2

from ood_lib import CalibratedDetector, detect
from ood_lib.features.tuned import load_runtime


def assert_as_the_library(detector, images, file, tolerance=1e-3):
    detector.export(file)
    gate = load_runtime().InferenceSession(file)
    classes = json.loads(gate.get_modelmeta().custom_metadata_map["classes"])
    scores, p_values, predicted = gate.run(None, {"images": images})
    expected = detector.score(images, fpr=0.05)
    np.testing.assert_allclose(scores, expected.scores, atol=tolerance)
    assert np.mean(np.isclose(p_values, expected.p_values, atol=0.02)) > 0.95
    assert np.mean(np.array(classes, object)[predicted] == expected.table["predicted_class"]) > 0.95
    assert gate.run(["score"], {"images": images[3:4]})[0] == scores[3]
    assert str(Path(__file__).parents[1]).encode() not in file.read_bytes()


@pytest.mark.parametrize("case", ["classes", "no classes", "many", "many without classes"])
def test_the_file_gives_the_librarys_answers(digits, tmp_path, exact_images, case):
    labels = {"no classes": None, "many without classes": None}
    if "many" in case:
        exact_images(250)
    images = digits.test_images[:80].repeat(3, axis=3)
    known = digits.train_images
    result = detect(known, images, labels=labels.get(case, digits.train_labels), model="pixels")
    assert_as_the_library(result.detector, images, tmp_path / "gate.onnx")


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.02), ("float32", 0.005)])
def test_dinov2_is_exported_in_its_precision(tmp_path, monkeypatch, precision, tolerance):
    monkeypatch.setenv("OOD_LIB_PRECISION", precision)
    model = tiny_dinov2(tmp_path / "dino").replace("@32", "@48")  # large enough for texture
    images = np.random.default_rng(0).integers(256, size=(90, 48, 48, 3), dtype=np.uint8)
    result = detect(images[:60], images[60:], labels=np.arange(60) % 2, model=model, held_out=True)
    assert_as_the_library(result.detector, images[60:], tmp_path / "gate.onnx", tolerance)


def test_the_documented_program_runs_without_torch(cli, digits, tmp_path, save_image):
    known, saved = (digits.train_images, digits.train_labels), tmp_path / "detector.safetensors"
    detect(known, digits.test_images[:5], model="pixels").detector.save(saved)
    assert cli("export", saved, tmp_path / "gate.onnx")[0] == 0
    page = (Path(__file__).parents[1] / "docs/serving.md").read_text("utf-8")
    program = "import sys; sys.modules.update(torch=None, ood_lib=None, onnx=None)\n"
    program += re.search("```python\n(.*?)```", page, re.DOTALL)[1]
    detector, said = CalibratedDetector.load(saved), []
    for image in (digits.test_images[~digits.is_ood][0], 255 - digits.test_images[0]):
        file = save_image(image, tmp_path / "later.jpg", quality=100)
        said.append(
            subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
        )
        assert said[-1].startswith(detector.score(file, fpr=0.05).outcome)
    assert said == [f"passed, as {digits.test_labels[~digits.is_ood][0]}\n", "flagged\n"]
    assert cli("export", saved, tmp_path / "gate.onnx")[0] == 0
    assert "was not written by ood_lib" in cli("export", saved, saved)[2]


@pytest.mark.parametrize("options", [{"detector": "feature-knn"}, {"look": "patches"}])
def test_another_detector_is_refused(cli, digits, tmp_path, options):
    result = detect(digits.train_images[:60], digits.test_images[:5], model="pixels", **options)
    result.detector.save(tmp_path / "saved")
    status, _, errors = cli("export", tmp_path / "saved", tmp_path / "gate.onnx")
    assert (status, "Only the default detector" in errors) == (2, True)
    assert not (tmp_path / "gate.onnx").exists()
