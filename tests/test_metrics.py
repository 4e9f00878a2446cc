import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_lib import InputError, metrics

tied_scores = st.lists(st.integers(0, 5), min_size=1, max_size=45).map(np.array)


@given(tied_scores, tied_scores)
def test_metrics_equal_their_definitions_with_ties(known, unknown):
    is_ood = np.r_[np.zeros(len(known)), np.ones(len(unknown))]
    found = metrics.all_metrics(is_ood, np.r_[known, unknown])
    thresholds = np.arange(7)[:, None]
    false, true = (known >= thresholds).mean(1), (unknown >= thresholds).mean(1)
    passed = (known < thresholds).mean(1)
    precision = [(unknown >= s).sum() / (np.r_[known, unknown] >= s).sum() for s in unknown]
    assert found == pytest.approx(
        {
            "auroc": (np.sign(unknown[:, None] - known).mean() + 1) / 2,
            "aupr": np.mean(precision),
            "fpr_at_95_tpr": false[true >= 0.95].min(),
            "tnr_at_95_tpr_id_positive": true[passed >= 0.95].max(),
            "detection_accuracy": ((true + passed) / 2).max(),
        }
    )


def test_constant_scores_are_chance():
    assert metrics.all_metrics([0, 0, 0, 1], [7] * 4) == {
        "auroc": 0.5,
        "aupr": 0.25,
        "fpr_at_95_tpr": 1.0,
        "tnr_at_95_tpr_id_positive": 0.0,
        "detection_accuracy": 0.5,
    }


def test_infinite_scores_rank_like_any_other():
    assert metrics.auroc([0, 0, 1], [-np.inf, 1, np.inf]) == 1


@pytest.mark.parametrize("metric", metrics.METRICS)
@pytest.mark.parametrize(
    ("is_ood", "scores", "message"),
    [
        ([0, 0], [1, 2], "no OOD images"),
        ([1, 1], [1, 2], "no ID images"),
        ([0, 1], [1], "shape"),
        ([0, 1], [1, np.nan], "NaN"),
        ([0, 2], [1, 2], "true and false"),
    ],
)
def test_bad_input(metric, is_ood, scores, message):
    with pytest.raises(InputError, match=message):
        metric(is_ood, scores)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1, max_size=45))
def test_risk_and_its_area_equal_their_definitions_with_ties(rows):
    is_wrong, scores = map(np.array, zip(*rows, strict=True))
    coverage, risk = metrics.risk_coverage(is_wrong, scores)
    answered = [scores <= threshold for threshold in np.unique(scores)]
    assert coverage == pytest.approx([rows.mean() for rows in answered])
    assert risk == pytest.approx([is_wrong[rows].mean() for rows in answered])
    each = [is_wrong[scores <= threshold].mean() for threshold in scores]
    assert metrics.aurc(is_wrong, scores) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("is_wrong", [[], [0, 2]])
def test_risk_names_its_own_argument(is_wrong):
    with pytest.raises(InputError, match="is_wrong"):
        metrics.aurc(is_wrong, is_wrong)
