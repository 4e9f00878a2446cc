import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_lib import calibration
from ood_lib.calibration import Calibration
from ood_lib.screening import decision
from ood_lib.screening.decision import Promise
from ood_lib.screening.roles import deal

tied_scores = st.lists(st.integers(0, 6), min_size=1, max_size=30).map(np.array)
FDR = Promise("fdr", 0.1)


def one_class(scores):
    return Calibration(
        np.asarray(scores, float), *np.zeros((2, len(scores)), int), np.ones(len(scores))
    )


def decide(known, batch, promise, groups=None):
    groups = np.arange(len(batch.scores)) if groups is None else groups
    return decision.decide(known, batch, groups, promise, len(known.scores))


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
        flagged = decide(one_class(random.normal(size=999)), one_class(batch), FDR).flagged
        shares.append(flagged[20:].sum() / max(flagged.sum(), 1))
    assert np.mean(shares) == pytest.approx(0.1 * 0.8, abs=0.012)


def test_one_percent_at_a_tenth_takes_999_calibration_images():
    batch = one_class([9] * 20 + [0] * 1980)
    enough, short = (decide(one_class(np.zeros(n)), batch, FDR) for n in (999, 998))
    assert (enough.flagged.sum(), short.flagged.sum()) == (20, 0)
    assert short.doubt.startswith("20 images stand out")
    assert "About 1 more" in short.doubt


def test_a_fixed_false_positive_rate():
    known, batch = one_class(np.arange(99)), one_class([93.5, 94.5, 99])
    assert decide(known, batch, Promise("fpr", 0.05)).flagged.tolist() == [False, True, True]
    assert "About 900 more known images" in decide(known, batch, Promise("fpr", 0.001)).doubt


@pytest.mark.parametrize(("share", "shifted"), [(0, False), (0.3, False), (0.6, False), (1, True)])
def test_the_share_is_estimated_and_a_shift_is_noticed(share, shifted):
    random = np.random.default_rng(0)
    batch = random.normal(size=2000) + 3 * (np.arange(2000) < 2000 * share)
    found = decide(one_class(random.normal(size=2000)), one_class(batch), FDR)
    assert found.unknown_share == pytest.approx(share, abs=0.05)
    assert any("shifted" in warning for warning in found.warnings) == shifted


def test_another_class_mix_is_corrected():
    random = np.random.default_rng(0)

    def draw(hard_share):
        classes = (random.random(4000) < hard_share).astype(int)
        return Calibration(random.normal(size=4000) + 2 * classes, classes, classes, np.ones(4000))

    known, batch, promise = draw(0.2), draw(0.9), Promise("fpr", 0.05)
    assert np.mean(calibration.conformal_p_values(known.scores, batch.scores) <= 0.05) > 0.15
    found = decide(known, batch, promise)
    assert found.flagged.mean() == pytest.approx(0.05, abs=0.02)
    assert "another mix" in found.warnings[0]
    assert not decide(known, draw(0.2), promise).warnings


def test_misclassified_images_are_not_flagged_when_the_mix_changes():
    random = np.random.default_rng(0)

    def draw(true_classes):
        scores = random.normal(size=len(true_classes))
        return Calibration(
            scores, (true_classes + (scores > 1.5)) % 5, true_classes, np.ones(len(scores))
        )

    batches = [draw(np.zeros(500, int)) for _ in range(100)]
    any_flag = [decide(draw(np.arange(800) % 5), b, FDR).flagged.any() for b in batches]
    assert np.mean(any_flag) <= 0.12


def test_copies_in_the_batch_are_one_piece_of_evidence():
    known, batch = one_class(np.arange(199)), one_class([200] * 6 + [50] * 94)
    assert decide(known, batch, FDR).flagged.sum() == 6
    assert not decide(known, batch, FDR, np.r_[0, 0, 0, 1, 1, 1, 2:96]).flagged.any()


def test_a_clean_batch_is_mostly_clear_and_a_lone_outlier_is_not():
    random = np.random.default_rng(0)
    draws = [[one_class(random.normal(size=size)) for size in (300, 100)] for _ in range(200)]
    assert np.mean([bool(decide(*draw, FDR).doubt) for draw in draws]) < 0.15
    known, batch = draws[0]
    batch.scores[0] = 9
    found = decide(known, batch, FDR)
    assert not found.flagged.any()
    assert found.doubt.startswith("one image stands out")
    assert "About 699 more known images" in found.doubt  # 1 / (999 + 1) = 0.1 / 100


@given(st.lists(st.integers(0, 9), max_size=60), st.integers(1, 50))
def test_dealing_keeps_groups_whole_and_no_hand_empty(more, first):
    groups = np.array([0, 1, 2, 3, *more])
    hands = deal(groups, [min(first, len(groups) - 2), 1], seed=0)
    assert sorted(np.concatenate(hands)) == list(range(len(groups)))
    assert sum(len(set(groups[hand])) for hand in hands) == len(set(groups))
    assert all(map(len, hands))
