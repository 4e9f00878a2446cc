"""Our scores against pytorch-ood's, on the same network."""

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from ood_lib import make_detector
from ood_lib.data.splits import hold_out
from ood_lib.detectors.outlier_exposure import UniformOnOutliers
from ood_lib.models.parts import pooled
from ood_lib.study.measuring import fit_on

peer = pytest.importorskip("pytorch_ood.detector")
peer_losses = pytest.importorskip("pytorch_ood.loss")


class Pair:
    """One of our detectors, fitted, and its network and data in the form that the peer takes."""

    def __init__(self, digits, name, **settings):
        self.ours = fit_on(make_detector(name, model="cnn", epochs=6, **settings), digits)
        self.network = self.ours.networks_[0].eval()
        self.train, self.batch = map(self.ours._inputs, (digits.train_images, digits.test_images))
        self.labels = torch.tensor(digits.train_labels)
        self.scores = self.ours.ood_score(digits.test_images)

    def encoder(self, images):
        return pooled([*self.network.stage_outputs(images)][-1])

    def layers(self):
        first, *rest = self.network.stages
        return [nn.Sequential(self.network.standardize, first), *rest]

    def loader(self, rows=slice(None)):
        return DataLoader(TensorDataset(self.train[rows], self.labels[rows]), 128)

    def theirs(self, detector):
        return detector(self.batch).detach().numpy()


@pytest.mark.parametrize(
    ("name", "theirs", "offset"),
    [("msp", "MaxSoftmax", 1), ("maxlogit", "MaxLogit", 0), ("energy", "EnergyBased", 0)],
)
def test_scores_of_the_logits(digits, name, theirs, offset):
    pair = Pair(digits, name)
    expected = offset + pair.theirs(getattr(peer, theirs)(pair.network))
    np.testing.assert_allclose(pair.scores, expected, atol=1e-4)


def test_the_entropy_of_one_member(digits):
    pair = Pair(digits, "ensemble", members=1)
    np.testing.assert_allclose(pair.scores, pair.theirs(peer.Entropy(pair.network)), atol=1e-4)


@pytest.mark.parametrize(("temperature", "magnitude"), [(1000, 0.0014), (10, 0.02)])
def test_odin(digits, temperature, magnitude):
    pair = Pair(digits, "odin", temperature=temperature, magnitude=magnitude)
    theirs = pair.theirs(peer.ODIN(pair.network, eps=magnitude, temperature=temperature))
    np.testing.assert_allclose(pair.scores, 1 + theirs, atol=0.002 / temperature)


def test_react(digits):
    pair = Pair(digits, "react")
    theirs = peer.ReAct(pair.encoder, pair.network.classifier).fit(pair.loader())
    np.testing.assert_allclose(pair.scores, pair.theirs(theirs), atol=1e-4)


@pytest.mark.parametrize("quantile", [0.65, 0.9])
@pytest.mark.parametrize("name", ["ash", "scale"])
def test_activation_shaping(digits, name, quantile):
    pair = Pair(digits, name, quantile=quantile)
    theirs = getattr(peer, name.upper())(
        lambda images: pair.encoder(images)[:, :, None, None],
        lambda maps: pair.network.classifier(maps.flatten(1)),
        percentile=quantile,
    )
    np.testing.assert_allclose(pair.scores, pair.theirs(theirs), rtol=1e-4)


def test_dice(digits):
    pair = Pair(digits, "dice")
    head = pair.network.classifier
    theirs = peer.DICE(pair.encoder, head.weight, head.bias, 0.7).fit(pair.loader())
    np.testing.assert_allclose(pair.scores, pair.theirs(theirs), atol=1e-4)


@pytest.mark.parametrize(("gamma", "top"), [(0.1, 100), (0.5, 2)])
def test_gen(digits, gamma, top):
    pair = Pair(digits, "gen", gamma=gamma, top=top)
    outputs = pair.network(pair.batch).detach().double()
    unclamped = (outputs.softmax(1).amin(1) > 1e-7).numpy()  # theirs raises smaller ones
    assert unclamped.mean() > 0.5
    theirs = peer.GEN.score(outputs, gamma, top).numpy()
    np.testing.assert_allclose(pair.scores[unclamped], theirs[unclamped], rtol=1e-4)


@pytest.mark.parametrize(("name", "theirs"), [("she", "SHE"), ("nnguide", "NNGuide")])
def test_scores_from_remembered_features(digits, name, theirs):
    pair = Pair(digits, name)
    detector = getattr(peer, theirs)(pair.encoder, pair.network.classifier).fit(pair.loader())
    np.testing.assert_allclose(pair.scores, pair.theirs(detector), rtol=1e-4)


def test_vim(digits):
    pair = Pair(digits, "vim", dimensions=20)
    head = pair.network.classifier
    theirs = peer.ViM(pair.encoder, 20, head.weight, head.bias).fit(pair.loader())
    np.testing.assert_allclose(pair.scores, pair.theirs(theirs), atol=0.02)


def test_feature_knn(digits):
    pair = Pair(digits, "feature-knn", k=7)
    theirs = peer.KNN(pair.encoder, k=7).fit(pair.loader())
    np.testing.assert_allclose(pair.scores, pair.theirs(theirs), atol=1e-4)


def test_gram(digits):
    pair = Pair(digits, "gram")
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), pair.network.classifier)
    kept, held = hold_out(digits.train_labels, 0.2, seed=0)
    theirs = peer.Gram(head, pair.layers(), 5, [1, 2, 3, 4, 5])
    # It draws its own validation images, so it is given ours, one layer at a time.
    theirs.validation_fraction = 0
    theirs.fit(pair.loader(kept))
    norms = []
    for layer in torch.eye(3):
        theirs.layer_norm = 1 / layer
        norms.append(theirs(pair.train[held]).mean())
    theirs.layer_norm = torch.stack(norms)
    np.testing.assert_allclose(pair.scores, pair.theirs(theirs), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("name", "theirs", "factor"),
    [("mahalanobis", "Mahalanobis", 2), ("relative-mahalanobis", "RMD", 1)],
)
def test_mahalanobis_of_given_features(digits, name, theirs, factor):
    """Theirs leave the covariance unnormalised, which scales every score alike."""
    pair = Pair(digits, "msp")
    with torch.no_grad():
        train, batch = (
            pair.encoder(images)[:, :40].double() for images in (pair.train, pair.batch)
        )
    scores = make_detector(name, model=None).fit(train, pair.labels).ood_score(batch)
    detector = getattr(peer, theirs)(None).fit_features(train.float(), pair.labels)
    expected = detector.predict_features(batch.float()).numpy() * factor * len(train)
    np.testing.assert_allclose(scores, expected, rtol=0.01, atol=0.2)


def test_mahalanobis_with_input_perturbation(digits):
    pair = Pair(digits, "mahalanobis-transductive", magnitudes=[0.01])
    kept, _ = hold_out(digits.train_labels, 0.2, seed=0)

    def first_layer(images):
        return pooled(pair.layers()[0](images))

    theirs = pair.theirs(peer.MahalanobisODIN(first_layer, eps=0.01).fit(pair.loader(kept)))
    plain, perturbed = pair.ours._perturbed(pair.batch, [0, 0.01])[:, :, 0]
    assert spearmanr(perturbed, theirs).statistic > 0.999 > spearmanr(plain, theirs).statistic


def test_the_loss_of_outlier_exposure():
    outputs = torch.randn(16, 5, generator=torch.Generator().manual_seed(0))
    wanted, objective = torch.arange(8) % 5, UniformOnOutliers(0.5)
    ours = objective.losses(outputs[:8], wanted).mean() + objective.companion_loss(outputs[8:])
    marked = torch.cat([wanted, torch.full((8,), -1)])
    theirs = peer_losses.OutlierExposureLoss(0.5, reduction="none")(outputs, marked)
    assert float(ours) == pytest.approx(float(theirs.sum()) / 8, rel=1e-5)
