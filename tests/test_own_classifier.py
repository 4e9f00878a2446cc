"""A classifier that its user has trained already, whatever it ends in."""

import copy
import warnings

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from ood_lib import InputError, load, make_detector
from ood_lib.study.measuring import fit_on

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
WITHOUT_LABELS = ["msp", "energy", "maxlogit", "odin", "react", "vim", "feature-knn"]
WITHOUT_LABELS += ["ash", "scale", "dice", "gen", "nnguide"]


def untrained():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5))


@pytest.fixture(scope="module")
def network(digits):
    network, images = untrained(), torch.tensor(digits.train_images) / 255
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), torch.tensor(digits.train_labels)).backward()
        optimizer.step()
    return network


class EndsIn(nn.Module):
    def __init__(self, network, ending):
        super().__init__()
        self.network, self.ending = network, ending

    def forward(self, images):
        return self.ending(self.network(images))


def scores(digits, name, network, **settings):
    detector = make_detector(name, trained=network, **settings)
    return fit_on(detector, digits).ood_score(digits.test_images)


def test_trained_uses_the_weights_as_they_are(digits, network):
    expected = -network(torch.tensor(digits.test_images) / 255).logsumexp(1).detach()
    np.testing.assert_allclose(scores(digits, "energy", network), expected, atol=1e-5)
    with pytest.raises(InputError, match="Leave out epochs"):
        make_detector("energy", trained=network, epochs=3)
    with pytest.raises(InputError, match="one classifier"):
        make_detector("ensemble", trained=network)


@pytest.mark.parametrize("name", ["msp", "mahalanobis", "reto"])
def test_only_training_a_trained_network_warns(digits, network, name):
    fit_on(make_detector(name, model=untrained(), max_steps=1), digits)
    with pytest.warns(UserWarning, match=f"already classifies (9.|100)%.*'{name}', trained=module"):
        fit_on(make_detector(name, model=network, max_steps=1), digits)


@pytest.mark.parametrize("name", WITHOUT_LABELS)
def test_scores_that_use_no_labels_need_none(digits, network, name, tmp_path):
    make_detector(name, trained=network).fit(digits.train_images).save(tmp_path / "saved")
    detector = load(tmp_path / "saved", model=untrained())
    np.testing.assert_array_equal(
        detector.ood_score(digits.test_images), scores(digits, name, network)
    )
    assert np.mean(detector.predict(digits.train_images) == digits.train_labels) > 0.9
    with pytest.raises(InputError, match="labels are missing"):
        make_detector(name, model=network).fit(digits.train_images)


ENDINGS = {
    "LogSoftmax": nn.LogSoftmax(1),
    "Softmax": nn.Softmax(1),
    "Sigmoid": nn.Sigmoid(),
    "a function": lambda logits: nn.functional.log_softmax(logits, dim=1),
    "the log of a method": lambda logits: (logits.softmax(1) + 1e-9).log(),
    "on a map": lambda logits: torch.softmax(logits[:, :, None, None], 1).flatten(1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_any_ending_gives_the_scores_of_the_logits(digits, network, ending, tmp_path):
    ended = EndsIn(network, ENDINGS[ending])
    for name in ("energy", "maxlogit", "msp", "odin", "gram"):
        np.testing.assert_array_equal(scores(digits, name, ended), scores(digits, name, network))
    for name in ("reto", "mcd"):  # which copy the network and train the copies
        detector = fit_on(make_detector(name, trained=ended, max_steps=2), digits)
        detector.save(tmp_path / "saved")
        found = load(tmp_path / "saved", model=ended).ood_score(digits.test_images)
        np.testing.assert_array_equal(found, scores(digits, name, network, max_steps=2))
    assert "forward" not in vars(ended)


def test_a_softmax_inside_the_network_stays(digits, network):
    gated = EndsIn(copy.deepcopy(network), lambda logits: logits * logits.softmax(1))
    expected = -gated(torch.tensor(digits.test_images) / 255).amax(1).detach()
    np.testing.assert_allclose(scores(digits, "maxlogit", gated), expected, atol=1e-5)


def test_a_softmax_that_cannot_be_undone_is_named(digits, network):
    by_hand = EndsIn(network, lambda logits: logits - logits.logsumexp(1, keepdim=True))
    with pytest.warns(UserWarning, match="softmax"):
        scores(digits, "energy", by_hand)


def test_a_network_may_view_its_maps_of_grey_images(digits):
    network = nn.Sequential(EndsIn(nn.Conv2d(1, 4, 3), lambda maps: maps.view(-1, 144)))
    detector = fit_on(
        make_detector("odin", model=network.append(nn.Linear(144, 5)), epochs=1), digits
    )
    assert detector.ood_score(digits.test_images).std() > 0


def test_a_last_linear_layer_that_does_not_give_the_logits_is_named(digits, network):
    with pytest.warns(UserWarning, match="last nn.Linear"):
        scores(digits, "react", EndsIn(network, lambda logits: logits / 5))


def test_a_classifier_from_transformers(digits):
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "num_labels": 5}
    config = transformers.ResNetConfig(num_channels=1, layer_type="basic", **sizes)
    network = transformers.ResNetForImageClassification(config).eval()
    expected = network(torch.tensor(digits.test_images).permute(0, 3, 1, 2) / 255).logits
    np.testing.assert_allclose(
        scores(digits, "maxlogit", network), -expected.amax(1).detach(), atol=1e-5
    )


def test_one_output_is_no_softmax_to_score(digits, network):
    with pytest.raises(InputError, match="2 outputs"):
        make_detector("msp", trained=EndsIn(network, lambda x: x[:, :1])).fit(digits.train_images)


@pytest.mark.parametrize("name", ["reto", "ensemble"])
def test_members_start_from_the_weights_that_the_user_brings(digits, network, name):
    def accuracy(**settings):
        detector = make_detector(name, model=network, members=2, max_steps=1, **settings)
        with warnings.catch_warnings(action="ignore"):  # that it trains on
            fit_on(detector, digits)
        predicted = detector.member_probabilities(digits.train_images).argmax(2)
        return np.mean(predicted == digits.train_labels, axis=1)

    assert accuracy().min() > 0.9
    assert accuracy(reset_weights=True).max() < 0.6


def test_the_features_and_the_last_layer_are_the_modules_own(digits, network):
    detector = make_detector("msp", trained=network).fit(digits.train_images)
    expected = network[:3](torch.tensor(digits.test_images) / 255).detach()
    np.testing.assert_allclose(detector.features(digits.test_images), expected, atol=1e-5)
    torch.testing.assert_close(detector.last_layer().weight.float(), network[3].weight)


def test_a_trained_network_of_ours_keeps_its_normalisation_and_stem(digits):
    source = fit_on(make_detector("energy", model="quicknet", epochs=1), digits)
    again = make_detector("energy", trained=source.networks_[0]).fit(digits.test_images[:50])
    np.testing.assert_array_equal(*(d.ood_score(digits.test_images) for d in (source, again)))


class Returns(nn.Module):
    def __init__(self, network, form):
        super().__init__()
        self.network, self.form = network, form

    def forward(self, images):
        features = self.network[:-1](images)
        return self.form(self.network[-1], features)


@pytest.mark.parametrize(
    "form",
    [
        lambda last, x: last(nn.functional.dropout(x, 0.5)),
        lambda last, x: last(nn.Dropout(0.5)(x)),
        lambda last, x: (last(x), x),
        lambda last, x: [x, last(nn.functional.dropout(x, 0.5)).softmax(1)],
        lambda last, x: (last(x), last(x).softmax(1), None),
        lambda last, x: {"logits": last(x), "other": -last(x)},
        lambda last, x: {"embedding": x, "out": last(x)},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_every_form_of_a_classifier_gives_the_plain_ones_scores(digits, network, form, dtype):
    module = Returns(copy.deepcopy(network), form).to(dtype)
    detector = make_detector("energy", trained=module).fit(digits.train_images)
    found = detector.ood_score(digits.test_images)
    np.testing.assert_allclose(found, scores(digits, "energy", network), atol=0.02)
    np.testing.assert_array_equal(detector.ood_score(digits.test_images), found)
    assert next(module.parameters()).dtype == dtype


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda last, x: last(x + torch.randn_like(x)), "other outputs at each call"),
        (lambda last, x: (last(x), -last(x)), "unclear which part"),
        (lambda last, x: last(x.half()), "half precision"),
    ],
)
def test_a_classifier_that_is_random_or_unclear_is_refused(digits, network, form, message):
    with pytest.raises(InputError, match=message):
        scores(digits, "energy", Returns(network, form))
