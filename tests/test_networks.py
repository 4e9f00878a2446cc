import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from ood_lib import MSP, RETO, InputError, load
from ood_lib.models.networks import NETWORKS
from ood_lib.models.pretrained import find_weights
from ood_lib.study.measuring import fit_on
from ood_lib.training.model import resolve
from ood_lib.training.outside import load_outside


def size_of(network):
    return sum(weight.numel() for weight in network.parameters())


@pytest.mark.parametrize(
    ("name", "millions"),
    [("wrn-28-10", 36.5), ("wrn-40-2", 2.2), ("wrn-16-4", 2.7), ("vgg16", 14.7)],
)
def test_published_sizes(name, millions):
    with torch.device("meta"):
        assert round(size_of(NETWORKS[name]((3, 32, 32), 10)) / 1e6, 1) == millions


def test_sizes_equal_torchvisions():
    with torch.device("meta"):
        densenet = torchvision.models.densenet121(num_classes=10)
        assert size_of(NETWORKS["densenet121"]((3, 32, 32), 10)) == size_of(densenet)
        for ours, theirs in (("resnet18-cifar", "resnet18"), ("resnet34", "resnet34")):
            resnet = torchvision.models.get_model(theirs, num_classes=10)
            resnet.conv1 = nn.Conv2d(3, 64, 3, bias=False)
            assert size_of(NETWORKS[ours]((3, 32, 32), 10)) == size_of(resnet)


@pytest.mark.parametrize("name", [name for name in NETWORKS if "imagenet" not in name])
def test_every_network_takes_steps(name):
    side = 32 if name == "densenet121" else 8
    images = np.random.default_rng(0).random((10, side, side))
    detector = MSP(name, batch_size=4, max_steps=1).fit(images, np.arange(10) % 2)
    assert np.isfinite(detector.history_["train_loss"]).tolist() == [True]


def test_quicknets_stem_whitens(digits):
    network = NETWORKS["quicknet"]((1, 8, 8), 5)
    images = torch.tensor(digits.train_images).permute(0, 3, 1, 2) / 255
    network.adapt(images)
    responses = nn.functional.conv2d(
        network.standardize(images), network.stages[0][0].weight, None, 2
    )
    responses = responses[:, :8].transpose(0, 1).flatten(1)
    moments = responses @ responses.T / responses.shape[1]
    torch.testing.assert_close(moments, torch.eye(8), atol=0.03, rtol=0)


def test_a_checkpoint_with_other_names_and_its_own_normalisation(tmp_path):
    def stage(before, after):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 2)]
    theirs = nn.Sequential(*stage(3, 32), *stage(32, 64), *stage(64, 128), *head)
    images, mean, std = torch.rand(8, 3, 8, 8), [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
    normalised = torchvision.transforms.functional.normalize(images, mean, std)
    theirs(normalised)  # moves the batch statistics off their start
    torch.save({"net": nn.DataParallel(theirs).state_dict(), "epoch": 3}, tmp_path / "w.pth")
    checkpoint = {"path": tmp_path / "w.pth", "mean": mean, "std": std}
    ours = MSP("cnn", checkpoint=checkpoint).fit(images, np.arange(8) % 2)
    expected = theirs.cpu().eval()(normalised).softmax(1).detach()
    np.testing.assert_allclose(ours.predict_proba(images), expected, atol=1e-5)
    assert ours.history_.empty


def test_a_saved_detector_serves_as_a_checkpoint(digits, tmp_path):
    trained = fit_on(MSP(epochs=3, seed=4), digits)
    trained.save(tmp_path / "saved")
    again = fit_on(MSP(checkpoint=tmp_path / "saved"), digits)
    np.testing.assert_array_equal(*(d.ood_score(digits.test_images) for d in (trained, again)))


def test_bad_checkpoints(tmp_path):
    network = NETWORKS["mlp"]((6,), 3)
    torch.save(network, tmp_path / "code")
    (tmp_path / "text").write_text("weights")
    safetensors.torch.save_file(NETWORKS["mlp"]((6,), 4).state_dict(), tmp_path / "other")
    problems = {"code": "more than weights", "text": "damaged", "other": "not fit", "-": "no check"}
    for name, message in problems.items():
        with pytest.raises(InputError, match=message):
            load_outside(network, tmp_path / name)


def test_a_pretrained_network_is_fine_tuned_at_its_own_size(tmp_path):
    try:
        folder = find_weights("timm/resnet18.a1_in1k").folder
    except InputError as error:
        pytest.skip(str(error))
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    images = torch.rand(6, 3, 240, 240, generator=torch.Generator().manual_seed(0))
    network = resolve("resnet18+finetune").build((3, 240, 240), 2).eval()
    network.adapt(images)
    config, change = theirs.pretrained_cfg, torchvision.transforms.functional
    prepared = change.normalize(change.resize(images[:1], 224), config["mean"], config["std"])
    (features,) = network.stage_outputs(images[:1])
    torch.testing.assert_close(features, theirs(prepared), atol=1e-4, rtol=1e-4)

    reto = RETO("resnet18+finetune", batch_size=4, max_steps=1)
    reto.fit(images[:4], [0, 1, 0, 1], images[4:]).save(tmp_path / "saved")
    moved = (reto.networks_[1].stages[0][1].conv1.weight - theirs.conv1.weight).abs().max()
    assert 0 < moved < 0.0011  # one step of Adam, from the pretrained weights
    scores = load(tmp_path / "saved").ood_score(images[4:])
    np.testing.assert_array_equal(scores, reto.ood_score(images[4:]))


def test_only_a_pretrained_timm_network_can_be_fine_tuned():
    with pytest.raises(InputError, match="timm has no pretrained model 'resnet81'"):
        resolve("resnet81+finetune")
