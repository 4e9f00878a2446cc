"""A classifier that its user has trained already, whatever it ends in."""

import copy
import re

import numpy as np
import pytest
import torch
import transformers
from scipy import stats
from torch import nn
from torch.nn.utils import prune
from torchvision.transforms import Normalize

from ood_lib import (
    CalibratedDetector,
    InputError,
    calibrate,
    classifier,
    detect,
    frozen,
    load,
    make_detector,
)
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
def test_a_classifier_that_is_stated_to_be_trained_is_not_trained_again(digits, network, name):
    stated = fit_on(make_detector(name, model=classifier(network), max_steps=2), digits)
    expected = scores(digits, name, network, max_steps=2)
    np.testing.assert_array_equal(stated.ood_score(digits.test_images), expected)
    with pytest.raises(InputError, match="trains its own"):
        fit_on(make_detector("ensemble", model=classifier(network)), digits)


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


def test_a_temperature_belongs_to_the_last_layer_and_any_other_ending_is_refused(digits, network):
    detector = fit_on(make_detector("react", trained=EndsIn(network, lambda x: x / 5)), digits)
    torch.testing.assert_close(detector.last_layer().weight.float(), network[3].weight / 5)
    curved = EndsIn(network, torch.tanh)
    with pytest.raises(InputError, match="features="):
        scores(digits, "mahalanobis", curved)
    stated = classifier(curved, features="network.2")
    np.testing.assert_array_equal(*(scores(digits, "mahalanobis", m) for m in (stated, network)))
    with pytest.raises(InputError, match="No linear layer turns"):
        scores(digits, "react", stated)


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


class OtherHeads(nn.Module):
    """The logits come from a 1x1 convolution on a map, and linear layers run after it."""

    def __init__(self, network):
        super().__init__()
        self.body, self.last, self.other = network[:3], nn.Conv2d(32, 5, 1), nn.Linear(32, 5)
        self.last.load_state_dict(
            {"weight": network[3].weight[..., None, None], "bias": network[3].bias}
        )

    def forward(self, images):
        features = self.body(images)
        maps = features[..., None, None] + torch.tensor([-1.0, 1.0])
        return {"logits": self.last(maps).mean((2, 3)), "angle": self.other(features)}


def pruned(network):
    prune.identity((network := copy.deepcopy(network))[1], "weight")
    return network


@pytest.mark.parametrize("form", [OtherHeads, pruned])
@pytest.mark.parametrize("name", ["mahalanobis", "vim", "she"])
def test_the_head_is_the_layer_that_makes_the_logits(digits, network, form, name):
    found, expected = (scores(digits, name, each) for each in (form(network), network))
    assert stats.spearmanr(found, expected).statistic > 0.999


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_gives_its_logits_and_says_why_it_has_no_features(digits, network):
    script = torch.jit.script(copy.deepcopy(network))
    np.testing.assert_allclose(*(scores(digits, "energy", m) for m in (script, network)), atol=1e-5)
    with pytest.raises(InputError, match="TorchScript"):
        scores(digits, "vim", script)


def test_outputs_in_another_order_are_noticed_and_can_be_stated(digits, network, tmp_path):
    names = np.array(["zero", "one", "two", "three", "four"])
    known = digits.train_images, names[digits.train_labels]
    with pytest.raises(InputError, match=re.escape(f"classes={names.tolist()}")):
        make_detector("msp", trained=network).fit(*known)
    for name in ("she", "mcd"):
        detector = make_detector(name, trained=classifier(network, classes=names), max_steps=1)
        detector.fit(*known, unlabeled=digits.test_images).save(tmp_path / "saved")
        again = load(tmp_path / "saved", model=untrained())
        assert np.mean(again.predict(known[0]) == known[1]) > 0.9
    she = make_detector("she", trained=classifier(network, classes=names)).fit(*known)
    np.testing.assert_allclose(she.ood_score(digits.test_images), scores(digits, "she", network))


def in_colour(network, mean, std):
    """Takes RGB images that were normalised so, and gives the same logits."""
    undo = nn.Conv2d(3, 1, 1)
    undo.load_state_dict(
        {"weight": torch.tensor(std).view(1, 3, 1, 1) / 3, "bias": torch.tensor([sum(mean) / 3])}
    )
    return nn.Sequential(undo, network)


def test_grey_images_reach_a_colour_classifier_and_a_missing_normalisation_is_noticed(
    digits, network
):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    bare, expected = in_colour(network, mean, std), scores(digits, "energy", network)
    for module in (classifier(bare, mean=mean, std=std), nn.Sequential(Normalize(mean, std), bare)):
        np.testing.assert_allclose(scores(digits, "energy", module), expected, atol=1e-4)
        with pytest.raises(InputError, match="normalised already"):
            make_detector("energy", trained=module).fit(digits.train_images / 60 - 2)
    with pytest.raises(InputError, match=r"mean=\(0.485"):
        scores(digits, "energy", bare)


def test_a_saved_detector_knows_its_module_by_what_it_does(digits, network, tmp_path):
    def behind(mean):
        return nn.Sequential(Normalize([mean], [1.0]), copy.deepcopy(network))

    for spelt in ({"trained": behind(0.0)}, {"model": frozen(behind(0.0), 8, channels=1)}):
        detector = fit_on(make_detector("mahalanobis", **spelt), digits)
        detector.save(tmp_path / "saved")
        again = load(tmp_path / "saved", model=behind(1e-6)).ood_score(digits.test_images)
        np.testing.assert_allclose(again, detector.ood_score(digits.test_images), rtol=0.01)
        with pytest.raises(InputError, match="normalisation differ"):
            load(tmp_path / "saved", model=behind(0.1))


def test_no_rate_is_stated_unless_the_known_images_were_held_out(digits, network, tmp_path):
    known, new = (digits.train_images, digits.train_labels), digits.test_images
    for spelt in (
        {"detector": make_detector("msp", trained=network)},
        {"model": frozen(network[:3], 8, channels=1)},
    ):
        result = detect(known, new, fpr=0.05, **spelt)
        result.detector.save(tmp_path / "saved")
        module = network if "detector" in spelt else network[:3]
        later = CalibratedDetector.load(tmp_path / "saved", model=module).score(new, fpr=0.05)
        for each in (result, later):
            assert each.summary()["rate"] is None
            assert "never seen" in each.verdict
            assert "at most" not in each.verdict
        assert detect(known, new, fpr=0.05, held_out=True, **spelt).summary()["rate"] == 0.05


def test_calibration_leaves_out_the_images_of_the_fit(digits, tmp_path):
    make_detector("knn").fit(digits.train_images[:300]).save(tmp_path / "saved")
    detector = load(tmp_path / "saved")
    with pytest.raises(InputError, match="these very images"):
        calibrate(detector, digits.train_images[:100])
    with pytest.warns(UserWarning, match="Left out 300"):
        mixed = calibrate(detector, digits.train_images)
    clean = calibrate(detector, digits.train_images[300:])
    np.testing.assert_array_equal(*(d.score(digits.test_images).p_values for d in (mixed, clean)))


def test_one_odd_file_does_not_set_the_size_and_many_sizes_ask_for_it(digits, network):
    def found(large, module):
        images = [
            i.repeat(4, 0).repeat(4, 1) if row < large else i
            for row, i in enumerate(digits.train_images)
        ]
        detector = make_detector("energy", trained=module)
        return detect((images, digits.train_labels), digits.test_images, detector=detector).scores

    np.testing.assert_allclose(found(1, network), scores(digits, "energy", network), atol=1e-5)
    with pytest.raises(InputError, match="size=224"):
        found(200, network)
    np.testing.assert_array_equal(found(200, classifier(network, size=8)), found(0, network))
