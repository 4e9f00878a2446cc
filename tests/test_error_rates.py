"""The stated rates, over random draws in the situations that break a naive calibration."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from ood_lib import CalibratedDetector, detect
from ood_lib.detectors import kernel_cells, kernel_reto
from ood_lib.screening.groups import joined, named_groups, near_copies
from ood_lib.study.draws import FeatureBank, flag_rates

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def bank():
    return FeatureBank.load("digits:0,2,4,6,8", "digits:1,3,5,7,9", "pixels", 520, 400)


@pytest.fixture(autouse=True)
def _fewer_folds(monkeypatch):
    monkeypatch.setattr(kernel_reto, "MOST_FOLDS", 6)


def blobs(random, labels, spreads):
    """Classes in 20 dimensions, each with a spread of its own."""
    centres = 1.5 * np.random.default_rng(0).normal(size=(len(spreads), 20))
    return centres[labels] + random.normal(size=(len(labels), 20)) * np.array(spreads)[labels, None]


@pytest.mark.parametrize("most_labelled", [5000, 150])
def test_the_promised_rates_hold_for_the_batch_and_for_later_images(
    bank, monkeypatch, most_labelled
):
    monkeypatch.setattr(kernel_reto, "MOST_LABELLED", most_labelled)
    monkeypatch.setattr(kernel_cells, "MOST_IN_A_CELL", 150)
    monkeypatch.setattr(kernel_cells, "MOST_AT_HOME", 75)
    now, later = [], []
    for seed in range(25):
        draw = bank.draw(300, 240, 0.25, seed, pooled=True)
        result = detect(draw.train, draw.batch[:120], labels=draw.labels, seed=seed)
        now.append(flag_rates(result.flagged, draw.is_ood[:120]))
        flagged = result.detector.score(draw.batch[120:], fpr=0.1).flagged
        later.append(flag_rates(flagged, draw.is_ood[120:]))
    now, later = pd.DataFrame(now).mean(), pd.DataFrame(later).mean()
    assert 0.04 < now["false_discoveries"] < 0.11
    assert now["found"] > 0.7
    assert 0.05 < later["false_positives"] < 0.115


def test_a_thin_class_that_fills_the_batch_is_not_taken_for_a_new_kind():
    spreads, rates, set_apart = [1, 1, 1.6, 1], [], 0
    labels, truth = np.repeat([0, 1, 2], [150, 150, 8]), np.repeat(range(4), [25, 25, 30, 15])
    for seed in range(20):
        random = np.random.default_rng(seed)
        train, batch = (blobs(random, side, spreads) for side in (labels, truth))
        result = detect(train, batch, labels=labels, seed=seed)
        rates.append(flag_rates(result.flagged, truth == 3))
        set_apart += result.set_apart[truth == 2].sum()
        assert ("set apart" in result.verdict) == result.set_apart.any()
    assert pd.DataFrame(rates).mean()["false_discoveries"] < 0.12
    assert pd.DataFrame(rates).mean()["found"] > 0.7
    assert set_apart > 20


def test_a_batch_of_one_class_keeps_the_rate_and_the_finds():
    spreads, rates = [1, 1, 1, 1.4, 1], []
    labels, truth = np.arange(400) % 4, np.repeat([3, 4], [80, 20])
    for seed in range(20):
        random = np.random.default_rng(seed)
        train, batch = (blobs(random, side, spreads) for side in (labels, truth))
        rates.append(flag_rates(detect(train, batch, labels=labels).flagged, truth == 4))
    assert pd.DataFrame(rates).mean()["false_discoveries"] < 0.12
    assert pd.DataFrame(rates).mean()["found"] > 0.9


@pytest.mark.parametrize("detector", [None, "knn"])
def test_classes_of_three_keep_the_false_positive_rate(detector):
    labels, shares = np.arange(240) % 80, []
    for seed in range(10):
        random = np.random.default_rng(seed)
        train, batch = (
            blobs(random, side, [1] * 80) for side in (labels, random.integers(80, size=200))
        )
        result = detect(train, batch, labels=labels, fpr=0.05, detector=detector, seed=seed)
        shares.append(result.flagged.mean())
    assert np.mean(shares) < 0.06


@pytest.mark.parametrize(("noise", "are_given"), [(0.05, False), (0.6, True)])
def test_views_of_one_object_on_both_sides_give_no_false_flags(noise, are_given):
    any_flag = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        objects = np.repeat(np.arange(130), 3)
        views = random.normal(size=(130, 20))[objects] + noise * random.normal(size=(390, 20))
        groups = (objects[:300], objects[300:]) if are_given else None
        any_flag.append(detect(views[:300], views[300:], groups=groups).flagged.any())
    assert np.mean(any_flag) <= 0.15


def test_a_burst_is_found_by_its_detail_and_other_crops_are_not():
    photo, random = load_sample_image("china.jpg"), np.random.default_rng(0)
    corners = [(y, x) for y in range(140, 360, 44) for x in range(0, 570, 44)]
    crops = [photo[y : y + 64, x : x + 64] for y, x in corners]
    (y, x), count = corners[20], len(corners)
    crops.append((photo[y + 2 : y + 66, x + 3 : x + 67] * 0.1).astype(np.uint8))
    vectors = random.normal(size=(count + 1, 40))
    for row, twin in ((count, 20), (1, 40)):  # near, but not so near that the features suffice
        vectors[row] = vectors[twin] + 0.7 * random.normal(size=40)
    pairs = near_copies(vectors, np.zeros(count + 1), lambda row, _: Image.fromarray(crops[row]))
    assert {tuple(sorted(pair)) for pair in pairs} == {(20, count)}


def test_groups_from_names_join_those_that_were_found():
    given = named_groups(["a/p1_1.png", "p1_2.png", "p2_1.png", "x.png", "y.png"], r"(p\d+)_")
    assert joined(np.array([[2, 3]]), given).tolist() == [0, 0, 1, 1, 2]


def test_images_near_a_class_that_only_a_review_shows_are_set_apart(tmp_path):
    random, labels, truth = np.random.default_rng(0), np.arange(300) % 3, np.arange(150) % 5
    train, batch = (blobs(random, side, [1] * 5) for side in (labels, truth))
    # Class 3 has two varieties, and the review showed only one, as the highest scores often do.
    confirmed = blobs(random, np.full(10, 3), [0.5] * 5), ["new"] * 10
    batch[truth == 3] += 1.5 * random.normal(size=20)
    result = detect(train, batch, labels=labels, confirmed=confirmed)
    result.detector.save(tmp_path / "saved")
    for each in (result, CalibratedDetector.load(tmp_path / "saved").score(batch)):
        assert each.flagged[truth == 3].mean() <= 0.1 < each.set_apart[truth == 3].mean()
        assert each.flagged[truth == 4].mean() > 0.9
