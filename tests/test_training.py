import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from ood_lib import MSP, RETO, InputError
from ood_lib.data.augment import shift_and_flip
from ood_lib.models.networks import MLP, resnet20
from ood_lib.training import checkpoints, loop
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.recipes import ADAM, RECIPES


def scores_of(digits, **settings):
    detector = RETO(**{"members": 2, "epochs": 4} | settings)
    detector.fit(digits.train_images, digits.train_labels, unlabeled=digits.test_images)
    return detector.ood_score(digits.test_images)


def test_stacked_members_learn_what_plain_pytorch_teaches_each_alone():
    torch.manual_seed(0)
    inputs, targets = torch.randn(64, 6), torch.randint(3, (2, 64))
    networks = [MLP((6,), 3) for _ in range(2)]
    plain = copy.deepcopy(networks)
    recipe = replace(ADAM, epochs=5, batch_size=64)
    task = loop.Task(inputs, targets, 64, inputs, targets[0], (1, 2), recipe)
    loop.train(networks, task, Checkpoint(None), "")
    for stacked, alone, wanted in zip(networks, plain, targets, strict=True):
        optimizer = torch.optim.Adam(alone.parameters(), 0.001)
        for _ in range(5):
            optimizer.zero_grad()
            functional.cross_entropy(alone(inputs), wanted).backward()
            optimizer.step()
        torch.testing.assert_close(stacked(inputs), alone(inputs), atol=1e-4, rtol=0)


def test_resnet20_has_its_published_size():
    assert sum(weight.numel() for weight in resnet20((3, 32, 32), 10).parameters()) == 272_474


def test_the_papers_schedule():
    rates = [RECIPES["resnet20"].rate_at(epoch / 100) for epoch in (0, 49, 50, 70, 99)]
    assert rates == pytest.approx([0.1, 0.1, 0.02, 0.004, 0.0008])
    assert ADAM.with_enough_steps(34_000) == ADAM


def test_each_image_gets_its_own_crop_of_torchvisions():
    image = torch.rand(3, 16, 16)
    padded = transforms.pad(image, [2], padding_mode="reflect")
    crops = [transforms.crop(padded, top, left, 16, 16) for top in range(5) for left in range(5)]
    crops = torch.stack(crops + [transforms.horizontal_flip(crop) for crop in crops])
    moved = shift_and_flip(image.expand(600, -1, -1, -1), torch.Generator().manual_seed(0))
    matches = (moved[:, None] == crops).flatten(2).all(2)
    assert matches.any(1).all()
    assert matches.any(0).all()


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_one_seed_gives_one_result_and_leaves_the_global_state(digits, empty_cache, model):
    state = torch.get_rng_state()
    first = scores_of(digits, model=model, epochs=2)
    assert torch.equal(state, torch.get_rng_state())
    empty_cache()
    torch.rand(3)
    np.testing.assert_array_equal(first, scores_of(digits, model=model, epochs=2))
    assert not np.array_equal(first, scores_of(digits, model=model, epochs=2, seed=1))


def test_the_cache_is_reused_only_for_the_same_training(digits, empty_cache, monkeypatch):
    first = scores_of(digits, init="pretrained", pretrain_epochs=3)
    monkeypatch.setattr(loop, "_train_epoch", lambda *_: 1 / 0)
    np.testing.assert_array_equal(first, scores_of(digits, init="pretrained", pretrain_epochs=3))
    MSP(epochs=3).fit(digits.train_images, digits.train_labels)  # RETO's pretrained classifier
    changed = digits.train_images.copy()
    changed[:, 0, 0] += 1
    for images, settings in ((changed, {}), (digits.train_images, {"learning_rate": 0.01})):
        with pytest.raises(ZeroDivisionError):
            MSP(epochs=3, **settings).fit(images, digits.train_labels)


def test_a_damaged_entry_is_rebuilt_with_a_warning(digits, empty_cache):
    cache = empty_cache()
    first = scores_of(digits)
    (entry,) = cache.glob("models/*")
    entry.write_bytes(entry.read_bytes()[:-8] + b"\x01" * 8)
    with pytest.warns(UserWarning, match="damaged"):
        np.testing.assert_array_equal(first, scores_of(digits))


@pytest.mark.parametrize(("model", "groups"), [("mlp", 1), ("cnn", 2)])
def test_an_interrupted_training_goes_on_to_the_same_result(
    digits, empty_cache, monkeypatch, model, groups
):
    unbroken = scores_of(digits, model=model)
    empty_cache()
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    train_epoch, started = loop._train_epoch, []

    def breaks_once(*arguments):
        started.append(arguments[-1])
        if len(started) == 3:
            raise KeyboardInterrupt
        return train_epoch(*arguments)

    monkeypatch.setattr(loop, "_train_epoch", breaks_once)
    with pytest.raises(KeyboardInterrupt):
        scores_of(digits, model=model)
    np.testing.assert_array_equal(unbroken, scores_of(digits, model=model))
    assert len(started) == 4 * groups + 1


def test_divergence_is_an_error(digits):
    with pytest.raises(InputError, match="diverged"):
        scores_of(digits, learning_rate=1e30)


def test_bfloat16_learns(digits, monkeypatch):
    monkeypatch.setenv("OOD_LIB_PRECISION", "bfloat16")
    detector = MSP("cnn", epochs=4, batch_size=32).fit(digits.train_images, digits.train_labels)
    assert detector.history_["validation_accuracy"].iloc[-1] > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("model", ["mlp", "resnet20"])
def test_cuda_gives_one_result_for_one_seed(digits, empty_cache, model):
    first = scores_of(digits, model=model, device="cuda")
    empty_cache()
    np.testing.assert_allclose(first, scores_of(digits, model=model, device="cuda"), atol=1e-5)
