import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_lib import calibration
from ood_lib.calibration import Calibration
from ood_lib.screening.decision import Promise, decide
from ood_lib.screening.roles import assign_roles

tied_scores = st.lists(st.integers(0, 6), min_size=1, max_size=30).map(np.array)
FDR = Promise("fdr", 0.1)


def one_class(scores):
    return Calibration(np.asarray(scores, float), *np.zeros((2, len(scores)), int))


@given(tied_scores, tied_scores)
def test_p_values_count_ties_against_the_flag(known, scores):
    expected = [(1 + np.sum(known >= score)) / (1 + len(known)) for score in scores]
    np.testing.assert_allclose(calibration.conformal_p_values(known, scores), expected)


def test_two_half_weights_count_as_one_image():
    scores, weights = np.array([0.5, 1.5, 3]), np.array([0.5, 0.5, 1])
    np.testing.assert_allclose(
        calibration.conformal_p_values(np.array([2, 2, 1]), scores, weights),
        calibration.conformal_p_values(np.array([2, 1]), scores),
    )


@given(st.lists(st.integers(1, 60), min_size=1, max_size=12))
def test_benjamini_hochberg_in_exact_arithmetic(sixtieths):
    ordered, count = sorted(sixtieths), len(sixtieths)
    passing = [p for rank, p in enumerate(ordered, 1) if p * count * 5 <= rank * 60]
    flagged = calibration.benjamini_hochberg(np.array(sixtieths) / 60, 0.2)
    assert flagged.tolist() == [p <= max(passing, default=0) for p in sixtieths]


def test_the_false_discovery_rate_is_the_theorys():
    random, shares = np.random.default_rng(0), []
    for _ in range(400):
        batch = random.normal(size=100) + 4 * (np.arange(100) < 20)
        flagged = decide(one_class(random.normal(size=999)), one_class(batch), FDR, 0.4).flagged
        shares.append(flagged[20:].sum() / max(flagged.sum(), 1))
    assert np.mean(shares) == pytest.approx(0.1 * 0.8, abs=0.012)


def test_one_percent_at_a_tenth_takes_999_calibration_images():
    batch = one_class([9] * 20 + [0] * 1980)
    enough, short = (decide(one_class(np.zeros(n)), batch, FDR, 0.4) for n in (999, 998))
    assert (enough.flagged.sum(), short.flagged.sum()) == (20, 0)
    assert any("Finding 20 among 2,000 takes 999" in warning for warning in short.warnings)


def test_a_fixed_false_positive_rate():
    known, batch = one_class(np.arange(99)), one_class([93.5, 94.5, 99])
    assert decide(known, batch, Promise("fpr", 0.05), 0.4).flagged.tolist() == [False, True, True]
    (warning,) = decide(known, batch, Promise("fpr", 0.001), 0.4).warnings
    assert "at least 999" in warning


@pytest.mark.parametrize(("share", "shifted"), [(0, False), (0.3, False), (0.6, False), (1, True)])
def test_the_share_is_estimated_and_a_shift_is_noticed(share, shifted):
    random = np.random.default_rng(0)
    batch = random.normal(size=2000) + 3 * (np.arange(2000) < 2000 * share)
    decision = decide(one_class(random.normal(size=2000)), one_class(batch), FDR, 0.4)
    assert decision.unknown_share == pytest.approx(share, abs=0.05)
    assert any("shifted" in warning for warning in decision.warnings) == shifted


def test_another_class_mix_is_corrected():
    random = np.random.default_rng(0)

    def draw(hard_share):
        classes = (random.random(4000) < hard_share).astype(int)
        return Calibration(random.normal(size=4000) + 2 * classes, classes, classes)

    known, batch, promise = draw(0.2), draw(0.9), Promise("fpr", 0.05)
    assert np.mean(calibration.conformal_p_values(known.scores, batch.scores) <= 0.05) > 0.15
    decision = decide(known, batch, promise, 0.4)
    assert decision.flagged.mean() == pytest.approx(0.05, abs=0.02)
    assert "another mix" in decision.warnings[0]
    assert not decide(known, draw(0.2), promise, 0.4).warnings


def test_misclassified_images_are_not_flagged_when_the_mix_changes():
    random = np.random.default_rng(0)

    def draw(true_classes):
        scores = random.normal(size=len(true_classes))
        return Calibration(scores, (true_classes + (scores > 1.5)) % 5, true_classes)

    batches = [draw(np.zeros(500, int)) for _ in range(100)]
    any_flag = [decide(draw(np.arange(800) % 5), b, FDR, 0.4).flagged.any() for b in batches]
    assert np.mean(any_flag) <= 0.12


@given(st.lists(st.integers(0, 2), min_size=5, max_size=60).map(np.array))
def test_roles_are_a_partition_that_trains_on_every_class(labels):
    roles = assign_roles(labels, batch=10, seed=0, rate=0.1)
    assert sorted(np.concatenate(roles)) == list(range(len(labels)))
    assert set(labels[roles.training]) == set(labels)
    assert all(map(len, roles))


@pytest.mark.parametrize(
    ("batch", "sizes"), [(2000, [2500, 2000, 500]), (80, [3700, 800, 500]), (1, [4000, 500, 500])]
)
def test_the_documented_sizes(batch, sizes):
    assert list(map(len, assign_roles(np.arange(5000) % 5, batch, seed=0, rate=0.1))) == sizes
