"""The stated rates, over random draws in the situations that break a naive calibration."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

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
def test_a_later_batch_of_other_coils_gets_few_false_flags_and_no_rate(is_shuffled):
    """Each run of 20 images has a variety of its own. Shuffled, the order does not show that."""
    rates = []
    for seed in range(12):
        random, coils = np.random.default_rng(seed), np.repeat(np.arange(19), 20)
        labels = np.where(coils < 18, coils % 3, 3)
        vectors = 0.6 * random.normal(size=(19, 20))[coils] + blobs(random, labels, [0.6] * 4)
        known = random.permutation(300) if is_shuffled else np.arange(300)
        result = detect(vectors[known], vectors[300:], labels=labels[known], seed=seed)
        rates.append(flag_rates(result.flagged, labels[300:] == 3))
        assert result.summary()["rate"] is None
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


def in_series(random, count, length=20):
    """Three classes, in runs that each have a variety of their own."""
    series = np.repeat(np.arange(count), length)
    varieties = 0.8 * random.normal(size=(count, 20))[series]
    return varieties + blobs(random, series % 3, [0.5] * 3), series % 3


def test_a_new_series_is_shown_without_a_flag_and_the_batch_is_not_clear(tmp_path):
    results = []
    for seed in range(8):
        vectors, labels = in_series(np.random.default_rng(seed), 18)
        results.append(detect(vectors[:300], vectors[300:], labels=labels[:300], out=tmp_path))
    quiet = [result for result in results if not result.flagged.any()]
    assert len(quiet) >= 5
    assert {result.outcome for result in quiet} == {"undecided"}
    assert all(result.possible_series.sum() >= 20 for result in quiet)
    assert "may be a new series of a known class" in quiet[0].verdict
    assert "A new series, or a new kind" in quiet[0]._repr_html_()
    assert results[0].detector.score(vectors[300:], fpr=0.05).summary()["rate"] is None


def test_the_calibration_set_of_many_images_reaches_from_their_first_to_their_last(exact_images):
    exact_images(450)
    vectors, labels = in_series(np.random.default_rng(0), 90)
    side = detect(vectors[:1740], vectors[1740:], labels=labels[:1740]).detector._side
    assert np.bincount(side.folds.hidden * 5 // 1740, minlength=5).min() >= 25


@pytest.mark.parametrize("is_random", [False, True])
def test_a_training_set_that_is_transformed_at_random_gives_no_rate(digits, is_random):
    class Flipped(TensorDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image.flip(1) if is_random and torch.rand(1) < 0.5 else image, label

    torch.manual_seed(0)
    rows = np.random.default_rng(0).permutation(len(digits.train_labels))
    known = Flipped(
        torch.tensor(digits.train_images[rows]), torch.tensor(digits.train_labels[rows])
    )
    result = detect(DataLoader(known, 32, shuffle=True), digits.test_images[:60], model="pixels")
    assert result.summary()["rate"] == (None if is_random else 0.1)
    assert ("changes the known images at random" in result.verdict) == is_random


def test_an_even_batch_of_long_tailed_classes_keeps_the_rate():
    labels, shares = np.repeat(np.arange(20), np.geomspace(60, 2, 20).round().astype(int)), []
    for seed in range(10):
        random = np.random.default_rng(seed)
        train, batch = (blobs(random, side, [1.3] * 20) for side in (labels, np.arange(100) % 20))
        shares.append(detect(train, batch, labels=labels, fpr=0.05).flagged.mean())
    assert 0 < np.mean(shares) < 0.06


def test_one_blatant_stranger_is_flagged_with_few_known_images_and_clean_batches_are_not():
    labels, found, alarms = np.arange(96) % 4, [], []
    for seed in range(30):
        vectors = blobs(np.random.default_rng(seed), labels, [1] * 4)
        alarms.append(detect(vectors[:60], vectors[60:], labels=labels[:60]).flagged.any())
        vectors[-1] += 3
        found.append(detect(vectors[:60], vectors[60:], labels=labels[:60]).flagged[-1])
    assert np.mean(found) > 0.9
    assert np.mean(alarms) <= 0.1


@pytest.mark.parametrize("count", [0, 18])
def test_strays_among_the_known_images_are_named(digits, count):
    rows = np.random.default_rng(0).permutation(len(digits.train_labels))
    unknown, usual = (digits.test_images[side] for side in (digits.is_ood, ~digits.is_ood))
    train = np.r_[unknown[50 : 50 + count], digits.train_images[rows]]
    labels = np.r_[np.arange(count) % 5, digits.train_labels[rows]]
    labels[-1] = (labels[-1] + 1) % 5
    result = detect(train, np.r_[usual[:150], unknown[:50]], labels=labels, model="pixels")
    assert np.sum(result.strays < count) >= 0.7 * count
    assert len(train) - 1 in result.strays
    assert len(result.strays) <= count + 0.02 * len(train)
    assert ("may be odd or mislabelled" in result.verdict) == bool(count)
    assert "Known images to check" in result._repr_html_()


def test_the_sensitivity_hardly_follows_the_seed(bank):
    for number in range(3):
        draw = bank.draw(250, 100, 0, number, pooled=True)
        results = [detect(draw.train, draw.batch, labels=draw.labels, seed=s) for s in range(4)]
        assert np.ptp([result.sensitivity for result in results]) < 0.35
