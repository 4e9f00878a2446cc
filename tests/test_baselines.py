"""The baselines that pytorch-ood lacks, against closed forms and their stated behaviour."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from ood_lib import InputError, load, make_detector
from ood_lib.detectors.dpn import DirichletTargets, predicted_dirichlet
from ood_lib.detectors.gram import gram_statistics
from ood_lib.detectors.mcd import Discrepancy
from ood_lib.detectors.registry import DETECTORS, settings_of
from ood_lib.metrics import auroc
from ood_lib.models.generative import AdversarialNetwork, VariationalNetwork, _Resize
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on, measure
from ood_lib.training import loop

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.integers(256, size=(300, 8, 8, 1), dtype=np.uint8)
GENERATIVE = ("autoencoder", "vae", "gan")
WITH_A_CLASSIFIER = [name for name in DETECTORS if "checkpoint" in settings_of(name)]


def test_gram_statistics_are_row_sums_of_the_matrix_at_any_scale():
    maps = RANDOM.random((2, 3, 5)) * 1e6
    powers = [maps**p for p in range(1, 11)]
    rows = [(f @ f.transpose(0, 2, 1)).sum(2) ** (1 / p) for p, f in enumerate(powers, start=1)]
    found = gram_statistics(torch.tensor(maps).float(), 10)
    np.testing.assert_allclose(found, np.concatenate(rows, axis=1), rtol=1e-4)


def test_the_prior_networks_loss_is_the_kl_divergence():
    outputs, target = torch.tensor([[2.0, 0.5, -0.3]]), np.array([11.0, 1, 1])
    predicted = predicted_dirichlet(outputs).concentration[0].double().numpy()
    samples = stats.dirichlet(target).rvs(200_000, random_state=0).T
    expected = stats.dirichlet(target).logpdf(samples) - stats.dirichlet(predicted).logpdf(samples)
    loss = DirichletTargets(10).losses(outputs, torch.tensor([0]))
    assert float(loss) == pytest.approx(expected.mean(), abs=0.01)
    assert float(DirichletTargets(10).companion_loss(torch.zeros(4, 3))) == pytest.approx(0)


def test_the_discrepancy_loss_is_a_hinge_on_the_entropy_gap():
    unsure_then_sure = torch.tensor([[0.0, 0, 0, 0, 50, 0, 0, 0]])
    assert float(Discrepancy(2.0).companion_loss(unsure_then_sure)) == pytest.approx(2 - np.log(4))
    assert float(Discrepancy(1.2).companion_loss(unsure_then_sure)) == 0


def test_the_vaes_score_is_its_error_plus_the_divergence():
    network, images = VariationalNetwork((6,), 2, False).eval(), torch.rand(5, 6)
    mean, log_variance = network.encoder(images).chunk(2, dim=1)
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    error = (network.decoder(mean) - images).square()
    torch.testing.assert_close(network(images)[:, 0], error.sum(1) + divergence.sum(1))


def test_the_gans_critic_gains_on_coders_that_stand_still():
    """With one loss for both sides, a leak of the coders' part would cancel its gradient."""
    torch.manual_seed(0)
    network, images = AdversarialNetwork((6,), 2, False), torch.rand(64, 6) + 2
    optimizer = torch.optim.Adam(network.critic.parameters(), 0.001)
    for _ in range(40):
        optimizer.zero_grad()
        network(images).mean().backward()
        optimizer.step()
    noise = torch.randn(64, 2)
    assert network.critic(images, network.encoder(images)).min() > 2
    assert network.critic(network.decoder(noise), noise).max() < -2


@pytest.mark.parametrize("name", GENERATIVE)
@pytest.mark.parametrize("shape", [(8, 8, 1), (28, 28, 1), (19, 37, 3)])
def test_the_convolutional_coders_take_any_shape_and_no_labels(name, shape):
    images = RANDOM.integers(256, size=(12, *shape), dtype=np.uint8)
    scores = make_detector(name, model="cnn", epochs=1).fit(images).ood_score(images)
    assert scores.shape == (12,)
    assert (scores > 0).all()


@pytest.mark.parametrize("name", ["outlier-exposure", "dpn"])
def test_training_on_outliers_finds_more_of_their_kind(digits, name):
    known = digits.test_images[~digits.is_ood]
    images, is_ood = np.concatenate([known, NOISE[200:]]), np.arange(len(known) + 100) >= len(known)
    plain = fit_on(make_detector("msp", epochs=30), digits).ood_score(images)
    exposed = fit_on(make_detector(name, epochs=30, outliers=NOISE[:200]), digits).ood_score(images)
    assert auroc(is_ood, exposed) > max(0.99, auroc(is_ood, plain))


def test_the_oracle_weights_the_layers_to_its_advantage_and_never_sees_the_test_set():
    experiment = Experiment("digits", "digits+contrast@1", epochs=10)
    both = experiment.changed({"detectors": ["mahalanobis-oracle", "mahalanobis"]})
    found = measure(both, 0, keep_fitted=True)
    digits, oracle = found.setting, found.fitted["mahalanobis-oracle"]
    assert found.rows[0]["auroc"] > found.rows[1]["auroc"] + 0.1
    tested = {image.tobytes() for image in digits.test_images}
    assert len(oracle.outliers) > 100
    assert not any(image.tobytes() in tested for image in oracle.outliers)


@pytest.mark.parametrize("name", WITH_A_CLASSIFIER)
def test_your_own_module_works_and_loads_again(digits, tmp_path, name):
    def module():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 5))

    settings = {"epochs": 2, "pretrain_epochs": 2, "outliers": NOISE, "members": 2}
    settings = {key: value for key, value in settings.items() if key in settings_of(name)}
    detector = fit_on(make_detector(name, model=module(), **settings), digits)
    detector.save(tmp_path / "saved")
    loaded = load(tmp_path / "saved", model=module())
    np.testing.assert_array_equal(*(d.ood_score(digits.test_images) for d in (detector, loaded)))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mahalanobis-oracle", {}, "of the kind to be found"),
        ("dpn", {"outliers": NOISE[:, :4]}, "Resize"),
        ("outlier-exposure", {"outliers": "cifar100"}, "not a path"),
        ("odin", {"temperature": 0}, "above 0"),
        ("mahalanobis-transductive", {"magnitudes": []}, "list of steps"),
        ("vae", {"model": "resnet20"}, "Use mlp, cnn"),
        ("reto", {"checkpoint": "weights.pth"}, "Set init"),
        ("reto", {"track": True, "patience": 2}, "Unset one"),
        ("msp", {"recipe": {"mix_up": 1}}, "Did you mean 'mixup'"),
        ("msp", {"recipe": {"epochs": 1}}, "of its own"),
        ("msp", {"recipe": {"augmentation": "erasing"}}, "Did you mean 'erase'"),
        ("msp", {"recipe": {"milestones": [50, 70]}}, "share of all steps"),
        ("msp", {"recipe": {"weight_decay": -1}}, "at least 0"),
        ("msp", {"model": "densenet121"}, "at least 29 pixels"),
    ],
)
def test_bad_settings_are_refused_before_any_training(digits, monkeypatch, name, settings, message):
    monkeypatch.setattr(loop, "_train_epoch", lambda *_: pytest.fail("training began"))
    with pytest.raises(InputError, match=message):
        fit_on(make_detector(name, **settings), digits)


@pytest.mark.parametrize("size", [(4, 4), (3, 9), (19, 37)])
def test_the_coders_resize_by_area(size):
    maps = torch.rand(2, 3, 7, 5)
    torch.testing.assert_close(
        _Resize(size)(maps), nn.functional.interpolate(maps, size, mode="area")
    )
