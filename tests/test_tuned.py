"""The 8-bit path of DINOv2, against transformers' float32 one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from sklearn.datasets import load_sample_images

from ood_lib import InputError, Mahalanobis, load
from ood_lib.detectors.shared.geometry import unit_length
from ood_lib.features.finding import backbone_from_record, frozen

CPU = torch.device("cpu")
IMAGES = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _the_default_precision(monkeypatch):
    monkeypatch.delenv("OOD_LIB_PRECISION")


def saved(folder, kind="Dinov2Model", **settings):
    """Every weight is random, so that one that the graph misplaces shows."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}
    config = transformers.Dinov2Config(**sizes, image_size=48, **settings)
    network = getattr(transformers, kind)(config)
    for parameter in network.parameters():
        parameter.data += torch.randn_like(parameter) * 0.15
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.25, "image_std": 0.5}')
    return f"{folder}@32"


def error_of(found, exact):
    """As a share of how far the images lie apart."""
    return np.sqrt(np.square(found - exact).mean() / exact.var(axis=0).mean())


@pytest.mark.parametrize("kind", ["Dinov2Model", "Dinov2ForImageClassification"])
def test_it_is_near_float32_and_takes_nothing_from_its_batch(tmp_path, kind):
    name = saved(tmp_path, kind)
    tuned, as_released = frozen(name), backbone_from_record(name)
    assert tuned.cache_name(CPU).endswith("int8")
    assert not as_released.cache_name(CPU).endswith("int8")
    exact = backbone_from_record(tuned.record(CPU) | {"precision": "float32"})
    for read in ("encode", "encode_patches"):
        found, expected = (getattr(backbone, read)(IMAGES, CPU) for backbone in (tuned, exact))
        assert 0 < error_of(found, expected) < 0.2
        with_others = getattr(tuned, read)(np.stack([0 * IMAGES[0], IMAGES[3]]), CPU)
        np.testing.assert_array_equal(with_others[1], found[3])


def test_the_texture_follows_the_class_token_and_equals_transformers(tmp_path):
    plain = frozen(saved(tmp_path))
    tuned = plain.with_texture()
    exact = backbone_from_record(tuned.record(CPU) | {"precision": "float32"})
    network = transformers.Dinov2Model.from_pretrained(tmp_path)
    pixels = torch.tensor((IMAGES / 255 - 0.25) / 0.5).float().permute(0, 3, 1, 2)
    output = network(pixels, output_hidden_states=True)
    parts = [output.pooler_output]
    for block in (1, 2, 3):
        patches = torch.nn.functional.layer_norm(output.hidden_states[block][:, 1:], [32])
        parts += [patches.mean(1), patches.std(1, correction=0)]
    expected = torch.cat(parts, dim=1).detach().numpy()
    np.testing.assert_allclose(exact.encode(IMAGES, CPU), expected, atol=1e-3)
    assert error_of(tuned.encode(IMAGES, CPU), expected) < 0.2
    np.testing.assert_array_equal(tuned.encode(IMAGES, CPU)[:, :32], plain.encode(IMAGES, CPU))
    assert tuned.cache_name(CPU) != plain.cache_name(CPU)


def test_telemetry_is_off_before_the_runtime_loads():
    script = """
import os, sys
from ood_lib.features.tuned import load_runtime
assert "onnxruntime" not in sys.modules
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.meta_path.insert(0, Watcher())
load_runtime()
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert run.stdout.split() == [b"1"], run.stderr


def test_a_saved_detector_keeps_its_features(tmp_path, monkeypatch):
    detector = Mahalanobis(saved(tmp_path)).fit(IMAGES[:4], [0, 1, 0, 1])
    detector.save(tmp_path / "saved")
    scores = detector.ood_score(IMAGES[4:])
    monkeypatch.setenv("OOD_LIB_PRECISION", "float32")
    np.testing.assert_array_equal(load(tmp_path / "saved").ood_score(IMAGES[4:]), scores)
    assert (detector.fit(IMAGES[:4], [0, 1, 0, 1]).ood_score(IMAGES[4:]) != scores).all()


def test_another_design_stays_with_pytorch(tmp_path):
    backbone = frozen(saved(tmp_path, use_swiglu_ffn=True))
    assert not backbone.cache_name(CPU).endswith("int8")
    assert backbone.encode(IMAGES, CPU).shape == (6, 32)


def test_damaged_weights_are_named(tmp_path):
    name = saved(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        frozen(name).encode(IMAGES, CPU)


def test_the_pretrained_weights_on_photos():
    photos = np.stack([photo[:336:2, :336:2] for photo in load_sample_images().images])
    try:
        tuned = frozen("dinov2-small").encode(photos, CPU)
    except InputError as error:
        if "pretrained weights" not in str(error):
            raise
        pytest.skip(str(error))
    exact = backbone_from_record("dinov2-small@168").encode(photos, CPU)
    assert (unit_length(tuned) * unit_length(exact)).sum(axis=1).min() > 0.985
