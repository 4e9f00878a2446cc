"""Backbones of one's own: folders, modules and hub ids. The tiny ones need no download."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from torch import nn

from ood_lib import InputError, Mahalanobis, frozen, load
from ood_lib.features import encoders
from ood_lib.features.extraction import extract_features
from ood_lib.features.finding import backbone_from_record

CPU = torch.device("cpu")
IMAGES = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
PIXELS, LABELS = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, np.arange(6) % 2
TINY = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}


def saved_transformer(folder, kind="Dinov2", seed=0):
    torch.manual_seed(seed)
    config = getattr(transformers, f"{kind}Config")(**TINY, image_size=32, intermediate_size=8)
    network = getattr(transformers, f"{kind}Model")(config).eval()
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.25, "image_std": 0.5}')
    return network


@pytest.mark.parametrize("kind", ["Dinov2", "ViT"])
def test_a_transformers_folder_and_module_give_its_class_token_and_patches(tmp_path, kind):
    network = saved_transformer(tmp_path, kind)
    with torch.no_grad():
        expected = network((PIXELS - 0.25) / 0.5, output_hidden_states=True)
    for model in (tmp_path, f"{tmp_path}@32", transformers.AutoModel.from_pretrained(tmp_path)):
        backbone = frozen(model)
        found = backbone.encode(IMAGES, CPU)
        np.testing.assert_allclose(found, expected.last_hidden_state[:, 0], atol=1e-5)
        for block, depth in ((None, 3), (1, 1)):
            patches = expected.hidden_states[depth][:, 1:].unflatten(1, (4, 4))
            np.testing.assert_allclose(
                backbone.encode_patches(IMAGES, CPU, block), patches, 0, 1e-5
            )


@pytest.mark.parametrize(("name", "stage"), [("test_resnet", 3), ("test_vit", 4)])
def test_a_timm_folder_and_module_give_its_features_and_patches(tmp_path, name, stage):
    network = timm.create_model(name, **({"img_size": 32} if "vit" in name else {})).eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    with torch.no_grad():
        _, (middle,) = network.forward_intermediates((PIXELS - mean) / std, indices=[stage])
        expected = network.forward_head(network.forward_features((PIXELS - mean) / std), True)
    for backbone in (frozen(f"{tmp_path}@32"), frozen(network, 32)):
        np.testing.assert_allclose(backbone.encode(IMAGES, CPU), expected, atol=1e-5)
        found = backbone.encode_patches(IMAGES, CPU)
        np.testing.assert_allclose(found, middle.permute(0, 2, 3, 1), atol=1e-5)


def test_patches_of_pixels_and_of_a_module_without_any():
    patches = frozen("pixels@32").encode_patches(IMAGES, CPU)
    assert patches.shape == (6, 8, 8, 48)
    np.testing.assert_allclose(
        patches[:, 1, 2], PIXELS[:, :, 4:8, 8:12].flatten(1) * 2 - 1, 0, 1e-6
    )
    with pytest.raises(InputError, match="no map of patches"):
        frozen(nn.Flatten(), 32).encode_patches(IMAGES, CPU)


def test_new_weights_in_a_folder_get_new_features_and_are_refused_by_a_saved_detector(
    tmp_path, monkeypatch
):
    folder, copy, saved = tmp_path / "model", tmp_path / "copy", tmp_path / "saved"
    saved_transformer(folder)
    first = extract_features(IMAGES, frozen(folder), CPU).vectors
    detector = Mahalanobis(folder).fit(IMAGES, LABELS)
    detector.save(saved)
    with monkeypatch.context() as patch:
        patch.setattr(encoders, "load", lambda *_: pytest.fail("the network was loaded"))
        scores = load(saved).ood_score(IMAGES)
    shutil.copytree(folder, copy)
    saved_transformer(folder, seed=1)
    assert abs(extract_features(IMAGES, frozen(folder), CPU).vectors - first).max() > 0.1
    with pytest.raises(InputError, match="weights .* differ"):
        load(saved)
    np.testing.assert_array_equal(load(saved, model=copy).ood_score(IMAGES), scores)


def test_a_modules_features_follow_its_code_and_its_detector_needs_it_again(tmp_path, monkeypatch):
    class Extractor(nn.Conv2d):
        pass

    module = Extractor(3, 2, 8, 8)
    first = extract_features(IMAGES, frozen(module, 32), CPU).vectors
    np.testing.assert_allclose(first, module(PIXELS).mean((2, 3)).detach(), atol=1e-6)
    assert module.training
    detector = Mahalanobis(frozen(module, 32)).fit(IMAGES, LABELS)
    detector.save(tmp_path / "saved")
    with pytest.raises(InputError, match="model=module"):
        load(tmp_path / "saved")
    with pytest.raises(InputError, match="differ"):
        load(tmp_path / "saved", model=Extractor(3, 2, 8, 8))
    again = load(tmp_path / "saved", model=module)
    np.testing.assert_array_equal(again.ood_score(IMAGES), detector.ood_score(IMAGES))
    Extractor.forward = lambda self, batch: -nn.Conv2d.forward(self, batch)
    np.testing.assert_array_equal(extract_features(IMAGES, frozen(module, 32), CPU).vectors, -first)


def test_the_recorded_precision_is_used_or_its_loss_is_told(tmp_path, monkeypatch):
    saved_transformer(tmp_path)
    backbone = frozen(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("OOD_LIB_PRECISION", "bfloat16")
        record, coarse = backbone.record(CPU), backbone.encode(IMAGES, CPU)
    restored = backbone_from_record(record)
    assert not np.array_equal(backbone.encode(IMAGES, CPU), coarse)
    np.testing.assert_array_equal(restored.encode(IMAGES, CPU), coarse)
    assert restored.cache_name(CPU).endswith("-bfloat16")
    with pytest.warns(UserWarning, match="fitted on bfloat16"):
        assert restored.cache_name(torch.device("mps")) == backbone.cache_name(CPU)


def test_a_failure_names_its_cause(tmp_path):
    def refused(message, model=tmp_path):
        with pytest.raises(InputError, match=message) as caught:
            frozen(model).encode(IMAGES, CPU)
        assert "Connect" not in str(caught.value)

    refused("no config.json")
    weights = saved_transformer(tmp_path).state_dict()
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:100])
    refused("SafetensorError")
    del weights["layernorm.weight"]
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    refused("layernorm.weight, which would be random")
    refused("to have 1 channels", nn.Conv2d(1, 2, 3))
    refused("Did you mean 'dinov2-small'", "dinov2-smal")
    refused("neither a folder nor", "too/many/parts")


@pytest.mark.parametrize("kind", ["DINOv3ViT", "Dinov2WithRegisters", "ViTMAE"])
def test_newer_transformers_give_their_class_token_steadily(tmp_path, kind):
    if not hasattr(transformers, f"{kind}Model"):
        pytest.skip("This release of transformers lacks the model.")
    network = saved_transformer(tmp_path, kind)
    module = transformers.AutoModel.from_pretrained(tmp_path)
    network.config.mask_ratio = 0.0
    with torch.no_grad():
        expected = network((PIXELS - 0.25) / 0.5).last_hidden_state[:, 0]
    for backbone in map(frozen, (tmp_path, module)):
        found = backbone.encode(IMAGES, CPU)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        np.testing.assert_array_equal(backbone.encode(IMAGES, CPU), found)
        assert backbone.encode_patches(IMAGES, CPU).shape == (6, 4, 4, 8)


def test_a_loaded_module_needs_only_its_processors_settings(tmp_path):
    config = transformers.Dinov2WithRegistersConfig(**TINY | {"patch_size": 14}, image_size=518)
    transformers.Dinov2WithRegistersModel(config).save_pretrained(tmp_path)
    processor = {"image_processor_type": "BitImageProcessor", "image_mean": 0.25, "image_std": 0.5}
    settings = json.dumps({"image_processor": processor})
    (tmp_path / "processor_config.json").write_text(settings)
    of_folder, module = frozen(tmp_path), transformers.AutoModel.from_pretrained(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    for backbone in (of_folder, frozen(module)):
        found = backbone.preparation
        np.testing.assert_allclose([found.mean, found.std], [[0.25] * 3, [0.5] * 3], atol=1e-6)
        assert backbone.shape == (168, 168)
