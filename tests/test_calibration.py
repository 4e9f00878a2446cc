import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_lib import calibration
from ood_lib.calibration import Calibration, Scored
from ood_lib.screening import decision
from ood_lib.screening.decision import TargetRate
from ood_lib.screening.scorer import Scores

tied_scores = st.lists(st.integers(0, 6), min_size=1, max_size=30).map(np.array)
FDR = TargetRate("fdr", 0.1)


def decide(known, batch, promise, groups=None, classes=(None, None)):
    """``classes`` are the known images' true ones, and the batch's predicted ones."""
    sides = known, batch
    true, predicted = (
        np.zeros(len(side), int) if each is None else each
        for side, each in zip(sides, classes, strict=True)
    )
    hidden = Calibration(np.asarray(known, float), true, np.ones(len(known)))
    groups = np.arange(len(batch)) if groups is None else groups
    new = Scored(np.asarray(batch, float), predicted)
    return decision.decide(Scores(new, hidden), groups, np.ones(len(batch), int), promise)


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
        flagged = decide(random.normal(size=999), batch, FDR).flagged
        shares.append(flagged[20:].sum() / max(flagged.sum(), 1))
    assert np.mean(shares) == pytest.approx(0.1 * 0.8, abs=0.012)


def test_one_percent_at_a_tenth_takes_999_calibration_images():
    enough, short = (decide(np.zeros(n), [9] * 20 + [0] * 1980, FDR) for n in (999, 998))
    assert (enough.flagged.sum(), short.flagged.sum(), short.stands_out.sum()) == (20, 0, 20)


def test_a_fixed_false_positive_rate():
    flagged = decide(np.arange(99), [93.5, 94.5, 99], TargetRate("fpr", 0.05)).flagged
    assert flagged.tolist() == [False, True, True]


def test_another_class_mix_is_corrected():
    random = np.random.default_rng(0)
    classes = [(random.random(4000) < hard_share).astype(int) for hard_share in (0.2, 0.9)]
    known, batch = (random.normal(size=4000) + 2 * each for each in classes)
    assert np.mean(calibration.conformal_p_values(known, batch) <= 0.05) > 0.15
    flagged = decide(known, batch, TargetRate("fpr", 0.05), classes=classes).flagged
    assert 0.02 < flagged.mean() < 0.055


def test_the_usual_class_mix_changes_no_p_value():
    random = np.random.default_rng(0)
    classes, (known, batch) = random.integers(5, size=(2, 300)), random.normal(size=(2, 300))
    p_values = decide(known, batch, FDR, classes=classes).p_values
    np.testing.assert_allclose(p_values, calibration.conformal_p_values(known, batch))


def test_copies_in_the_batch_are_one_piece_of_facts():
    known, batch = np.arange(199), [200] * 6 + [50] * 94
    assert decide(known, batch, FDR).flagged.sum() == 6
    as_two = decide(known, batch, FDR, np.r_[0, 0, 0, 1, 1, 1, 2:96])
    assert (as_two.flagged.sum(), as_two.set_apart.sum()) == (0, 6)


def test_a_pictures_most_ordinary_copy_speaks_for_all_unless_they_stand_alone():
    hidden = Calibration(np.arange(999.0), np.zeros(999, int), np.ones(999))
    scores = Scores(Scored(np.array([2000, 2000, 500, 2000, 2000.0]), np.zeros(5, int)), hidden)
    batch = scores, np.array([0, 0, 0, 1, 1]), np.ones(5, int), FDR
    together, alone = (decision.decide(*batch, each) for each in (False, True))
    assert together.flagged.tolist() == [False, False, False, True, True]
    assert together.set_apart.tolist() == [True, True, False, False, False]
    assert alone.flagged.tolist() == [True, True, False, True, True]
