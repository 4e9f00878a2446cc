import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from torch import nn

from ood_lib import KNN, MSP, RETO, Ensemble, InputError, Mahalanobis, load, load_setting
from ood_lib.data.catalogue import DEBIAN_FOLDER
from ood_lib.detectors.reto import disagreement
from ood_lib.metrics import auroc
from ood_lib.study.measuring import fit_on


def measured(detector, setting):
    return auroc(setting.is_ood, fit_on(detector, setting).ood_score(setting.test_images))


def own_module(classes=5):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, classes)
    )


def test_disagreement_is_the_mean_pairwise_total_variation():
    outputs = np.random.default_rng(0).dirichlet(np.ones(4), size=(5, 7))
    expected = [pdist(outputs[:, image], "cityblock").mean() / 2 for image in range(7)]
    np.testing.assert_allclose(disagreement(outputs), expected)
    assert disagreement(np.eye(3)[:, None]) == [1]
    assert disagreement(outputs[[0, 0]]).max() == 0


@pytest.mark.parametrize("init", ["random", "pretrained"])
def test_reto_finds_unknown_digits_also_among_held_out_images(digits, init):
    detector = RETO(init=init, epochs=40, pretrain_epochs=40)
    detector.fit(digits.train_images, digits.train_labels, unlabeled=digits.test_images[:500])
    scores = detector.ood_score(digits.test_images)
    assert auroc(digits.is_ood[:500], scores[:500]) > 0.97
    assert auroc(digits.is_ood[500:], scores[500:]) > 0.96
    known = ~digits.is_ood
    assert np.mean(detector.predict(digits.test_images[known]) == digits.test_labels[known]) > 0.95
    assert sorted(detector.artificial_labels_) == [0, 1, 2, 3, 4]


@pytest.mark.skipif(
    not (DEBIAN_FOLDER / "fashion-mnist").is_dir(), reason="dataset-fashion-mnist is not installed"
)
def test_reto_beats_the_baselines_on_fashion_mnist():
    setting = load_setting(
        "fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9", train_size=6000, test_size=2000
    )
    rivals = max(measured(Ensemble(epochs=10), setting), measured(KNN(), setting))
    assert measured(RETO(epochs=10), setting) > max(0.88, rivals + 0.1)


@pytest.mark.parametrize(("rule", "best"), [("loss", "idxmin"), ("accuracy", "idxmax")])
def test_each_member_is_left_at_its_own_best_epoch(digits, rule, best):
    detector = fit_on(RETO(stop_on=rule, epochs=40, track=True), digits)
    history = detector.history_
    expected = history.groupby("member")[f"validation_{rule}"].agg(best)
    assert history.index[history["chosen"]].tolist() == expected.tolist()
    epochs = history.loc[expected, "epoch"].to_numpy()
    assert len(set(epochs)) > 1
    at_those_epochs = disagreement(detector.trajectory_[epochs - 1, np.arange(5)])
    np.testing.assert_allclose(detector.ood_score(digits.test_images), at_those_epochs, atol=1e-5)


def test_the_model_before_fine_tuning_is_no_candidate(digits):
    detector = fit_on(RETO(init="pretrained", pretrain_epochs=40, epochs=1), digits)
    assert detector.ood_score(digits.test_images).max() > 0.01


def test_members_are_limited_by_the_classes():
    setting = load_setting("digits:0-2", "digits:5")
    assert len(fit_on(RETO(epochs=1), setting).networks_) == 3
    with pytest.raises(InputError, match="3 or fewer"):
        fit_on(RETO(members=5), setting)


def test_resnet20_trains(digits):
    assert (
        measured(
            RETO("resnet20", 2, epochs=5, batch_size=32, learning_rate=0.01, augment=False), digits
        )
        > 0.8
    )


def test_a_users_module_is_copied_saved_and_loaded(digits, tmp_path):
    module = own_module()
    before = [weight.clone() for weight in module.parameters()]
    detector = RETO(module, 3, epochs=25, learning_rate=0.005)
    assert measured(detector, digits) > 0.95
    assert all(map(torch.equal, before, module.parameters()))
    detector.save(tmp_path / "own")
    with pytest.raises(InputError, match="model=module"):
        load(tmp_path / "own")
    again = load(tmp_path / "own", model=own_module()).ood_score(digits.test_images)
    np.testing.assert_array_equal(again, detector.ood_score(digits.test_images))


def test_a_users_trained_module_can_be_used_as_it_is(digits):
    module = own_module().eval()
    images = torch.tensor(digits.test_images).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        confidence, features = module(images).softmax(1).max(1).values, module[:3](images)
    scores = fit_on(MSP(module, epochs=0), digits).ood_score(images)
    np.testing.assert_allclose(scores, 1 - confidence, atol=1e-6)
    (layer,) = fit_on(Mahalanobis(module, epochs=0), digits)._layers(images)
    np.testing.assert_allclose(layer, features, atol=1e-6)


def test_a_users_module_must_fit_the_data(digits):
    with pytest.raises(InputError, match="last layer 5 outputs"):
        fit_on(RETO(own_module(7)), digits)
    with pytest.raises(InputError, match=r"shape \('N', 1, 8, 8\)"):
        fit_on(RETO(nn.Linear(3, 5)), digits)
