"""What every detector promises, and the baselines against independent implementations."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch.utils.data import TensorDataset

from ood_lib import KNN, MSP, RETO, Ensemble, InputError, Mahalanobis, load, load_setting
from ood_lib.detectors.registry import DETECTORS, make_detector, settings_of
from ood_lib.metrics import auroc
from ood_lib.study.measuring import fit_on
from ood_lib.training import loop


def quick(name):
    settings = {"epochs": 30, "model": "mlp" if "epochs" in settings_of(name) else "pixels"}
    settings["pretrain_epochs"] = 30
    if DETECTORS[name].is_oracle:
        settings["outliers"] = load_setting("digits:5-9", "digits:0-4").train_images
    return make_detector(name, **{k: v for k, v in settings.items() if k in settings_of(name)})


@pytest.mark.parametrize("name", DETECTORS)
def test_the_shared_interface(digits, tmp_path, name):
    detector = clone(quick(name))
    with pytest.raises(NotFittedError):
        detector.ood_score(digits.test_images)
    assert fit_on(detector, digits) is detector
    scores = detector.ood_score(digits.test_images)
    assert auroc(digits.is_ood, scores) > 0.8
    np.testing.assert_allclose(detector.ood_score(digits.test_images[3:4]), scores[3:4], 1e-3, 1e-5)
    detector.save(tmp_path / "saved")
    loaded = load(tmp_path / "saved")
    assert loaded.get_params() | {"outliers": 0} == detector.get_params() | {"outliers": 0}
    np.testing.assert_array_equal(loaded.ood_score(digits.test_images), scores)


FORMS = {
    "floats in 0-1": lambda images: images / 255,
    "floats in 0-255": lambda images: images.astype(np.float32),
    "int64": lambda images: images.astype(np.int64),
    "uint16": lambda images: images.astype(np.uint16) * 257,
    "channels first": lambda images: images.transpose(0, 3, 1, 2),
    "no channel axis": lambda images: images[..., 0],
    "a tensor": lambda images: torch.tensor(images).permute(0, 3, 1, 2) / 255,
    "a list": list,
    "a Dataset": lambda images: TensorDataset(torch.tensor(images)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_images_gives_the_same_scores(digits, form):
    train, batch, convert = digits.train_images, digits.test_images, FORMS[form]
    expected = fit_on(RETO(epochs=2), digits).ood_score(batch)
    for images, new in (
        (convert(train), convert(batch)),
        (convert(train), batch),
        (train, convert(batch)),
    ):
        detector = RETO(epochs=2).fit(images, digits.train_labels, unlabeled=new)
        np.testing.assert_allclose(detector.ood_score(new), expected, atol=1e-5)


@pytest.mark.parametrize("names", [["a", "b", "c", "d", "é"], [-3, 0, 10, 11, 500]])
def test_predictions_are_the_users_own_labels(digits, tmp_path, names):
    expected = fit_on(MSP(epochs=3), digits).predict(digits.test_images)
    labels = [names[label] for label in digits.train_labels]
    MSP(epochs=3).fit(digits.train_images, labels).save(tmp_path / "saved")
    predicted = MSP.load(tmp_path / "saved").predict(digits.test_images)
    assert predicted.tolist() == [names[label] for label in expected]


def test_a_dataset_brings_its_labels(digits):
    dataset = TensorDataset(torch.tensor(digits.train_images), torch.tensor(digits.train_labels))
    np.testing.assert_array_equal(
        MSP(epochs=3).fit(dataset).ood_score(digits.test_images),
        fit_on(MSP(epochs=3), digits).ood_score(digits.test_images),
    )


IMAGES, LABELS = np.random.default_rng(0).random((12, 8, 8)), np.arange(12) % 3


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, (IMAGES, LABELS[:5], IMAGES), "12 images but 5 labels"),
        ({}, (IMAGES, LABELS * 0, IMAGES), "one class only"),
        ({}, (IMAGES, None, IMAGES), "labels are missing"),
        ({}, (IMAGES, np.eye(12), IMAGES), "one-hot"),
        ({}, (IMAGES, LABELS, IMAGES[:0]), "unlabeled is empty"),
        ({}, (IMAGES, LABELS, None), "unlabeled=batch"),
        ({}, (IMAGES, LABELS, IMAGES * np.nan), "NaN"),
        ({}, (IMAGES, LABELS, IMAGES[:, :4]), "Resize"),
        ({}, ([IMAGES[0], IMAGES[0, :4]], [0, 1], IMAGES), "different sizes"),
        ({}, (IMAGES - 0.5, LABELS, np.uint8(IMAGES * 255)), "same way"),
        ({}, (IMAGES, LABELS, "new/"), "not a path"),
        ({"model": "resnet-20"}, (IMAGES, LABELS, IMAGES), "Did you mean 'resnet20'"),
        ({"model": "cnn"}, (IMAGES[:, 0], LABELS, IMAGES[:, 0]), "needs images"),
        ({"init": "pretrain"}, (IMAGES, LABELS, IMAGES), "Did you mean 'pretrained'"),
        ({"members": 1}, (IMAGES, LABELS, IMAGES), "at least 2"),
        ({"epochs": 0}, (IMAGES, LABELS, IMAGES), "at least 1"),
        ({"seed": -1}, (IMAGES, LABELS, IMAGES), "seed"),
        ({"device": "cuda:99"}, (IMAGES, LABELS, IMAGES), "not available"),
    ],
)
def test_bad_input_is_refused_before_any_training(monkeypatch, settings, arguments, message):
    monkeypatch.setattr(loop, "_train_epoch", lambda *_: pytest.fail("training began"))
    with pytest.raises(InputError, match=message):
        RETO(**{"init": "pretrained"} | settings).fit(*arguments)


def test_knn_is_the_mean_distance_to_eight_neighbours(digits):
    flat = [images.reshape(-1, 64) / 255 for images in (digits.test_images, digits.train_images)]
    expected = np.sort(cdist(*flat))[:, :8].mean(axis=1)
    scores = KNN().fit(digits.train_images).ood_score(digits.test_images)
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_the_ensembles_statistics(digits):
    detector = fit_on(Ensemble(epochs=5), digits)
    mean = detector.predict_proba(digits.test_images)
    np.testing.assert_allclose(detector.ood_score(digits.test_images), entropy(mean, axis=1))
    detector.set_params(statistic="max-probability")
    np.testing.assert_allclose(detector.ood_score(digits.test_images), 1 - mean.max(axis=1))


def test_mahalanobis_equals_scipys():
    random = np.random.default_rng(0)
    labels = np.arange(300) % 3
    train, new = random.normal(size=(300, 5)) + labels[:, None], random.normal(size=(20, 5))
    means = np.stack([train[labels == label].mean(axis=0) for label in range(3)])
    precision = np.linalg.inv(np.cov((train - means[labels]).T, bias=True))
    expected = cdist(new, means, "mahalanobis", VI=precision).min(axis=1) ** 2
    np.testing.assert_allclose(Mahalanobis(None).fit(train, labels).ood_score(new), expected, 1e-4)


@pytest.mark.parametrize("model", [None, "mlp"])
@pytest.mark.parametrize("scale", [1000, 0.001])
def test_mahalanobis_survives_a_singular_covariance_and_any_scale(digits, model, scale):
    train, new = (
        np.tile(x.reshape(-1, 64), 2) / 255 for x in (digits.train_images, digits.test_images)
    )
    plain, scaled = (
        Mahalanobis(model, epochs=3).fit(train * by, digits.train_labels).ood_score(new * by)
        for by in (1, scale)
    )
    np.testing.assert_allclose(scaled, plain, rtol=0.01)
    assert auroc(digits.is_ood, scaled) > 0.9


def test_mahalanobis_sees_a_direction_in_which_no_known_image_varies():
    train = np.c_[np.random.default_rng(0).normal(size=(50, 2)), np.zeros(50)]
    detector = Mahalanobis(None).fit(train, np.arange(50) % 2)
    in_the_plane, off_it = detector.ood_score([[3, 3, 0], [0, 0, 0.5]])
    assert off_it > in_the_plane


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_detector_on_a_backbone_keeps_its_mlp_head(tmp_path, version):
    images = np.random.default_rng(0).integers(256, size=(3, 6, 6, 3), dtype=np.uint8)
    expected = {1: [-0.83784, -1.01093, -0.74654], 2: [-0.83784, -1.01093, -0.74654]}
    detector = load(Path(__file__).with_name("stored") / f"react-on-pixels-v{version}.safetensors")
    detector.save(tmp_path / "again")
    for each in (detector, load(tmp_path / "again")):
        np.testing.assert_allclose(each.ood_score(images), expected[version], atol=1e-4)


def test_the_head_on_a_backbone_is_linear_in_its_own_features(digits, tmp_path):
    fit_on(MSP("pixels"), digits).save(tmp_path / "saved")
    detector, images = load(tmp_path / "saved"), digits.train_images
    features = detector.features(images)
    np.testing.assert_allclose(features[:, :64], images.reshape(-1, 64) / 127.5 - 1, atol=1e-6)
    outputs = detector.last_layer()(torch.tensor(features)).softmax(1)
    np.testing.assert_allclose(outputs, detector.predict_proba(images), atol=1e-5)
    assert np.mean(detector.predict(images) == digits.train_labels) > 0.97


@pytest.mark.parametrize("name", [name for name in DETECTORS if name != "kernel-reto"])
def test_help_describes_every_argument(name):
    entries = re.findall(r"^ *([\w, ]+) : ", DETECTORS[name].__doc__, re.MULTILINE)
    assert set(settings_of(name)) <= set(", ".join(entries).split(", "))
