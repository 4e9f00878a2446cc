"""Detectors on a user's own feature vectors: any units, any size, and in scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from ood_lib import KNN, InputError, make_detector
from ood_lib.detectors.registry import DETECTORS, settings_of
from ood_lib.detectors.shared.geometry import nearest

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
RANDOM, LABELS = np.random.default_rng(0), np.arange(120) % 3
TRAIN = RANDOM.normal(size=(120, 12)) + 3 * np.eye(12)[LABELS]
NEW = 1.5 * RANDOM.normal(size=(40, 12))
UNITS = np.r_[1e5, 1e-5, np.ones(10)]


def scores(name, change=lambda vectors: vectors, **settings):
    settings = {"epochs": 1, "pretrain_epochs": 1, "outliers": change(NEW[::-1] + 1)} | settings
    detector = make_detector(name, **{k: v for k, v in settings.items() if k in settings_of(name)})
    return detector.fit(change(TRAIN), LABELS, change(NEW)).ood_score(change(NEW))


@pytest.mark.parametrize("name", [name for name in DETECTORS if "mahalanobis" in name])
def test_mahalanobis_does_not_depend_on_any_features_unit(name):
    found = scores(name, lambda vectors: vectors * UNITS, model=None)
    np.testing.assert_allclose(found, scores(name, model=None), 1e-3, 1e-3)


@pytest.mark.parametrize("name", ["knn", "feature-knn", "msp", "mahalanobis", "autoencoder"])
def test_the_others_name_the_feature_that_swamps_the_rest(name):
    with pytest.warns(UserWarning, match="1 of the 12 features, such as column 11.*units"):
        scores(name, lambda vectors: vectors * UNITS[::-1])


@pytest.mark.parametrize("name", [name for name in DETECTORS if name != "kernel-reto"])
def test_huge_and_tiny_features_give_the_same_scores(name):
    settings = {"magnitude": 0, "magnitudes": [0]}  # steps, which are in the features' unit
    if name in ("feature-knn", "relative-mahalanobis"):
        settings["model"] = None
    expected = scores(name, **settings)
    for factor in (2.0**64, 2.0**-90):
        found = scores(name, lambda vectors, factor=factor: vectors * factor, **settings)
        np.testing.assert_allclose(found / (factor if name == "knn" else 1), expected, 1e-4, 1e-6)


@pytest.mark.parametrize("stray", [1e9, 1e30])
def test_one_stray_row_leaves_the_other_distances_exact(stray):
    known, new = (np.r_[np.full((1, 12), stray), x].astype(np.float32) for x in (TRAIN, NEW))
    expected = np.sort(cdist(new[1:], known))[:, :3]
    np.testing.assert_allclose(nearest(new, known, 3)[0][1:], expected, 1e-5)


def test_an_overflow_in_a_network_is_named():
    layer = torch.nn.Linear(12, 3)
    torch.nn.init.constant_(layer.weight, 10)
    detector = make_detector("msp", trained=layer).fit(TRAIN)
    with pytest.raises(InputError, match=r"index 1, whose largest value is 1e\+38"):
        detector.ood_score([NEW[0], np.full(12, 1e38)])


@pytest.mark.parametrize("name", ["knn", "feature-knn", "mahalanobis"])
def test_a_detector_ends_a_pipeline_without_labels(name):
    detector = KNN() if name == "knn" else make_detector(name, model=None)
    pipeline = make_pipeline(PCA(5), detector).fit(TRAIN)
    found = pipeline.score_samples(NEW)
    np.testing.assert_array_equal(found, -detector.ood_score(pipeline[0].transform(NEW)))
    assert found.mean() < pipeline.score_samples(TRAIN).mean()


def test_relative_mahalanobis_needs_classes():
    with pytest.raises(InputError, match="labels are missing"):
        make_detector("relative-mahalanobis", model=None).fit(TRAIN)
