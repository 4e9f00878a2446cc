"""The stated rates, over random draws in the situations that break a naive calibration."""

import numpy as np
import pandas as pd
import pytest

from ood_lib import detect
from ood_lib.study.draws import FeatureBank, flag_rates

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def bank():
    return FeatureBank.load("digits:0,2,4,6,8", "digits:1,3,5,7,9", "pixels", 520, 400)


def blobs(random, labels, spreads):
    """Classes in 20 dimensions, each with a spread of its own."""
    centres = 1.5 * np.random.default_rng(0).normal(size=(len(spreads), 20))
    return centres[labels] + random.normal(size=(len(labels), 20)) * np.array(spreads)[labels, None]


@pytest.mark.parametrize("most", [4000, 200])
def test_the_promised_rates_hold_for_the_batch_and_for_later_images(bank, exact_images, most):
    exact_images(most)
    now, later = [], []
    for seed in range(25):
        draw = bank.draw(300, 240, 0.25, seed, pooled=True)
        result = detect(draw.train, draw.batch[:120], labels=draw.labels, seed=seed)
        now.append(flag_rates(result.flagged, draw.is_ood[:120]))
        flagged = result.detector.score(draw.batch[120:], fpr=0.1).flagged
        later.append(flag_rates(flagged, draw.is_ood[120:]))
    now, later = pd.DataFrame(now).mean(), pd.DataFrame(later).mean()
    assert 0.02 < now["false_discoveries"] < 0.11
    assert now["found"] > 0.7
    assert 0.05 < later["false_positives"] < 0.115


def test_a_thin_class_that_fills_the_batch_is_not_taken_for_a_new_kind():
    spreads, rates = [1, 1, 1.6, 1], []
    labels, truth = np.repeat([0, 1, 2], [150, 150, 8]), np.repeat(range(4), [25, 25, 30, 15])
    for seed in range(20):
        random = np.random.default_rng(seed)
        train, batch = (blobs(random, side, spreads) for side in (labels, truth))
        result = detect(train, batch, labels=labels, seed=seed)
        rates.append(flag_rates(result.flagged, truth == 3))
    assert pd.DataFrame(rates).mean()["false_discoveries"] < 0.12
    assert pd.DataFrame(rates).mean()["found"] > 0.7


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


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_later_batch_of_other_coils_keeps_the_rate(is_shuffled):
    """Each run of 20 images has a variety of its own. Shuffled, the order does not show that."""
    rates = []
    for seed in range(12):
        random, coils = np.random.default_rng(seed), np.repeat(np.arange(19), 20)
        labels = np.where(coils < 18, coils % 3, 3)
        vectors = 0.6 * random.normal(size=(19, 20))[coils] + blobs(random, labels, [0.6] * 4)
        known = random.permutation(300) if is_shuffled else np.arange(300)
        result = detect(vectors[known], vectors[300:], labels=labels[known], seed=seed)
        rates.append(flag_rates(result.flagged, labels[300:] == 3))
    assert pd.DataFrame(rates).mean()["false_discoveries"] < 0.2
    assert pd.DataFrame(rates).mean()["found"] > 0.9


def test_a_long_burst_in_the_batch_hides_nothing_and_clips_flag_nothing():
    random, labels, truth = np.random.default_rng(0), np.arange(400) % 4, np.arange(100) % 5

    def clip(frames, length):
        return np.repeat(frames, length, 0) + random.normal(0, 0.05, (len(frames) * length, 20))

    train, batch = (blobs(random, side, [1] * 5) for side in (labels, truth))
    flagged = detect(train, np.r_[batch, clip(batch[:1], 500)], labels=labels).flagged
    assert (flagged[:100][truth == 4].all(), flagged[100:].any()) == (True, False)
    clips = clip(train[:40], 30), np.repeat(labels[:40], 30)
    assert detect(clips, batch[truth < 4], fpr=0.05).flagged.mean() < 0.1


@pytest.mark.parametrize(("spread", "outcome"), [(1, "clear"), (8, "undecided")])
def test_clear_needs_a_rehearsal_that_finds_a_new_kind(spread, outcome):
    random, labels = np.random.default_rng(0), np.arange(700) % 4
    vectors = blobs(random, labels, [spread] * 4)
    result = detect(vectors[:600], vectors[600:], labels=labels[:600])
    assert result.outcome == outcome
    assert result.sensitivity == pytest.approx(float(outcome == "clear"), abs=0.1)
    unlabelled = detect(vectors[:600], vectors[600:])
    assert (unlabelled.outcome, unlabelled.sensitivity) == ("undecided", None)
