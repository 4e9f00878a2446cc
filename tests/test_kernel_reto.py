import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from ood_lib import CalibratedDetector, InputError, KernelRETO, detect, load, load_setting
from ood_lib.detectors.shared import kernel_label
from ood_lib.detectors.shared.geometry import Cells
from ood_lib.detectors.shared.kernel_ridge import KernelRidge, kernel
from ood_lib.metrics import auroc
from ood_lib.study.measuring import fit_on


def test_the_regression_and_its_left_out_groups_equal_scikit_learns():
    torch.manual_seed(0)
    points, targets = torch.randn(20, 4) / 2, torch.randn(20, 1)
    groups = np.array([0, 1, 0, 2, 1, 0, 2, *range(3, 16)])
    whole = KernelRidge(kernel(points, points), 0.3, groups)
    for index in range(10):
        rest, query = groups != groups[index], points[index : index + 1]
        ridges = 0.3 * np.bincount(groups)[groups[rest]]
        theirs = GaussianProcessRegressor(RBF(0.5**0.5), alpha=ridges, optimizer=None)
        mean, deviation = theirs.fit(points[rest], targets[rest]).predict(query, return_std=True)
        ours = KernelRidge(kernel(points[rest], points[rest]), 0.3, groups[rest])
        between = kernel(query, points[rest])
        means = between @ ours.solve(targets[rest]), whole.left_out_mean(targets)[index]
        variances = ours.variance(between), whole.left_out_variance()[index]
        assert [value.item() for value in means] == pytest.approx([mean.item()] * 2, abs=1e-4)
        assert [v.item() for v in variances] == pytest.approx([deviation.item() ** 2] * 2, abs=1e-4)


def test_a_fold_that_is_left_out_in_closed_form_equals_scikit_learns_fit_without_it():
    torch.manual_seed(0)
    points, queries, targets = torch.randn(30, 4) / 2, torch.randn(5, 4) / 2, torch.randn(30, 2)
    whole, fold = KernelRidge(kernel(points, points), 0.3, np.arange(30)), np.array([3, 7, 8, 20])
    weights, between = whole.solve(targets), kernel(queries, points)
    ((drop, covariance),) = whole.without_folds([fold], weights, between, kernel(queries, queries))
    rest = np.delete(np.arange(30), fold)
    theirs = GaussianProcessRegressor(RBF(0.5**0.5), alpha=0.3, optimizer=None)
    theirs.fit(points[rest], targets[rest])
    means, covariances = theirs.predict(torch.cat([points[fold], queries]), return_cov=True)
    np.testing.assert_allclose(between @ weights - drop, means[4:], atol=1e-4)
    np.testing.assert_allclose(covariance, covariances[..., 0], atol=1e-4)


def test_images_beyond_the_exact_ones_improve_the_ranking(digits, exact_images):
    exact_images(60)
    order = np.random.default_rng(0).permutation(len(digits.train_labels))
    few, all_ = (
        detect(
            digits.train_images[rows],
            digits.test_images,
            labels=digits.train_labels[rows],
            model="pixels",
        )
        for rows in (order[:60], order)
    )
    assert 1 - auroc(digits.is_ood, all_.scores) < (1 - auroc(digits.is_ood, few.scores)) / 2


@pytest.mark.parametrize("part", [5000, 250])
def test_the_batchs_order_and_repeats_change_nothing(digits, monkeypatch, exact_images, part):
    """The guarantee rests on this: position is all that could tell calibration images apart."""
    monkeypatch.setattr(kernel_label, "MOST_IN_A_PART", part)
    exact_images(400)
    images = digits.test_images
    first, second = (
        KernelRETO("pixels").fit(digits.train_images, digits.train_labels, batch).ood_score(images)
        for batch in (images, np.concatenate([images[::-1], images[:50]]))
    )
    np.testing.assert_array_equal(first, second)
    assert auroc(digits.is_ood, first) > 0.98


@pytest.mark.parametrize(("size", "share"), [(600, 0.5), (360, 0.05), (300, 0.01), (50, 0.2)])
def test_it_ranks_well_at_any_share(size, share):
    setting = load_setting("digits:0-4", "digits:5-9", test_size=size, ood_ratio=share)
    scores = fit_on(KernelRETO("pixels"), setting).ood_score(setting.test_images)
    assert auroc(setting.is_ood, scores) > (0.98 if share > 0.01 else 0.96)  # of three images


def test_the_batch_gains_from_the_label_and_all_scores_survive_saving(digits, tmp_path):
    images = digits.test_images
    informed, uninformed = (
        KernelRETO("pixels").fit(digits.train_images, digits.train_labels, batch)
        for batch in (images[:400], images[:1])
    )
    scores, is_ood = informed.ood_score(images), digits.is_ood[:400]
    assert auroc(is_ood, scores[:400]) > auroc(is_ood, uninformed.ood_score(images[:400]))
    informed.save(tmp_path / "saved")
    np.testing.assert_allclose(load(tmp_path / "saved").ood_score(images), scores, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_cells_are_equally_full_and_find_their_vectors_again(count):
    vectors = np.random.default_rng(0).normal(size=(700, 5)).astype(np.float32) * [9, 1, 1, 1, 1]
    cells, homes = Cells.fit(vectors, count)
    assert np.bincount(homes).tolist() == [700 // count] * count
    np.testing.assert_array_equal(cells.of(vectors), homes)
    assert np.mean(cells.of(vectors + 0.01) == homes) > 0.98
    assert np.bincount(Cells.fit(np.ones((700, 5)), count)[1]).max() == 700 // count


def test_every_known_image_counts_however_many_there_are(exact_images, tmp_path):
    """The regression holds under a quarter of the images, in classes of three."""
    exact_images(200)
    random, labels = np.random.default_rng(0), np.arange(900) % 300
    centres, is_ood = random.normal(size=(330, 24)), np.arange(330) >= 300
    train, batch, later = (
        centres[rows] + random.normal(0, 0.4, (len(rows), 24))
        for rows in (labels, np.arange(330), np.arange(330))
    )
    result = detect(train, batch, labels=labels)
    result.detector.save(tmp_path / "saved")
    again = CalibratedDetector.load(tmp_path / "saved").score(later)
    np.testing.assert_allclose(again.scores, result.detector.score(later).scores, atol=1e-4)
    for found in (result, again):
        assert auroc(is_ood, found.scores) > 0.97
        assert np.mean(found.table["predicted_class"][:300] == np.arange(300)) > 0.95


@pytest.mark.parametrize("scale", [1, 1e19, 1e-19])
def test_distance_counts_as_well_as_direction_at_any_scale(scale):
    known = np.random.default_rng(0).normal(5, 1, size=(200, 3)) * scale
    batch = np.concatenate([known[150:], known[150:155] * 4])
    scores = KernelRETO(None).fit(known[:150], unlabeled=batch).ood_score(batch)
    assert auroc(np.arange(55) >= 50, scores) > 0.95


def test_labels_are_optional(digits):
    detector = KernelRETO("pixels").fit(digits.train_images, unlabeled=digits.test_images)
    assert auroc(digits.is_ood, detector.ood_score(digits.test_images)) > 0.97
    with pytest.raises(InputError, match="Give labels"):
        detector.predict(digits.test_images)


def test_it_refuses_a_trainable_network(digits):
    with pytest.raises(InputError, match="frozen backbone"):
        fit_on(KernelRETO("mlp"), digits)
