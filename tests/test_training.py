import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from ood_lib import MSP, RETO, InputError, make_detector
from ood_lib.detectors.dpn import DirichletTargets
from ood_lib.detectors.outlier_exposure import UniformOnOutliers
from ood_lib.models.networks import MLP, NETWORKS, small_cnn
from ood_lib.training import checkpoints, loop
from ood_lib.training.augment import AUGMENTATIONS, shift_and_flip
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.members import train_members
from ood_lib.training.model import resolve
from ood_lib.training.recipes import ADAM, RECIPES
from ood_lib.training.task import Objective, Task


def scores_of(digits, **settings):
    detector = RETO(**{"members": 2, "epochs": 4} | settings)
    detector.fit(digits.train_images, digits.train_labels, unlabeled=digits.test_images)
    return detector.ood_score(digits.test_images)


@pytest.mark.parametrize(("optimizer", "clip"), [("adam", 0), ("adam", 0.1), ("sgd", 0.1)])
def test_the_loop_learns_what_plain_pytorch_does(optimizer, clip):
    torch.manual_seed(0)
    inputs, targets, ours = torch.randn(64, 6), torch.randint(3, (64,)), MLP((6,), 3)
    plain = copy.deepcopy(ours)
    recipe = replace(ADAM, optimizer=optimizer, epochs=5, batch_size=64, largest_gradient=clip)
    loop.train(ours, Task(inputs, targets, 64, inputs, targets, 1, recipe), Checkpoint(None), "")
    weights = list(plain.parameters())
    theirs = (
        torch.optim.Adam(weights) if optimizer == "adam" else torch.optim.SGD(weights, 1e-3, 0.9)
    )
    for _ in range(5):
        theirs.zero_grad()
        functional.cross_entropy(plain(inputs), targets).backward()
        nn.utils.clip_grad_norm_(weights, clip or np.inf)
        theirs.step()
    torch.testing.assert_close(ours(inputs), plain(inputs), atol=2e-5, rtol=1e-4)


def test_resnet20_has_its_published_size():
    assert (
        sum(weight.numel() for weight in NETWORKS["resnet20"]((3, 32, 32), 10).parameters())
        == 272_474
    )


def test_the_papers_schedule():
    rates = [RECIPES["resnet20"].rate_at(epoch / 100) for epoch in (0, 49, 50, 70, 99)]
    assert rates == pytest.approx([0.1, 0.1, 0.02, 0.004, 0.0008])
    assert ADAM.default_epochs(34_000) == ADAM.epochs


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
    entry = next(cache.glob("models/*"))
    entry.write_bytes(entry.read_bytes()[:-8] + b"\x01" * 8)
    with pytest.warns(UserWarning, match="damaged"):
        np.testing.assert_array_equal(first, scores_of(digits))


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_an_interrupted_training_goes_on_to_the_same_result(
    digits, empty_cache, monkeypatch, model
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
    assert len(started) == 2 * 4 + 1


def test_schedules_equal_torchs():
    for changes, scheduler in (
        ({}, lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 200)),
        (
            {"schedule": "steps", "milestones": [0.5, 0.75], "decay": 0.1},
            lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [100, 150], 0.1),
        ),
    ):
        recipe = RECIPES["resnet34"].changed(changes)
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
        theirs = scheduler(optimizer)
        for epoch in range(200):
            assert recipe.rate_at(epoch / 200) == pytest.approx(theirs.get_last_lr()[0])
            optimizer.step()
            theirs.step()


def test_fused_sgd_on_channels_last_equals_plain_sgd():
    torch.manual_seed(0)
    inputs, targets = torch.rand(8, 3, 8, 8), torch.arange(8) % 2
    plain = NETWORKS["resnet20"]((3, 8, 8), 2).double()
    ours = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    recipe = replace(RECIPES["resnet20"], epochs=3, augment=False, schedule="constant")
    recipe = recipe.changed({"nesterov": True})
    task = Task(inputs.double(), targets, 8, inputs.double(), targets, 0, recipe)
    loop.train(ours, task, Checkpoint(None), "")
    optimizer = torch.optim.SGD(plain.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    for _ in range(3):
        optimizer.zero_grad()
        functional.cross_entropy(plain(task.inputs), targets).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-3, rtol=1e-3)


def linear_step(**changes):
    """Each input is its class's unit vector, so a mixed input shows its own soft label."""
    torch.manual_seed(0)
    layer, targets, seen = torch.nn.Linear(4, 4), torch.arange(400) % 4, []
    layer.register_forward_pre_hook(lambda _, given: seen.append(given[0].detach()))
    inputs = torch.eye(4)[targets]
    task = Task(inputs, targets, 400, inputs, targets, 0, ADAM.changed(changes))
    generator = torch.Generator().manual_seed(0)
    total = loop.step_losses(layer, task, torch.arange(400), generator, 0)[0]
    return layer, seen[0], total


def test_mixup_mixes_labels_as_it_mixes_images():
    layer, mixed, total = linear_step(mixup=1.0)
    torch.testing.assert_close(total, functional.cross_entropy(layer(mixed), mixed))
    shares = mixed[torch.arange(400), torch.arange(400) % 4]
    assert stats.kstest(shares, "uniform").pvalue > 0.01  # Beta(1, 1), drawn for each image


def test_the_gradient_penalty_of_a_linear_model():
    layer, inputs, total = linear_step(gradient_penalty=0.5)
    gradients = (layer(inputs).softmax(1) - inputs) @ layer.weight
    expected = (
        functional.cross_entropy(layer(inputs), inputs) + 0.5 * gradients.square().sum(1).mean()
    )
    torch.testing.assert_close(*(torch.autograd.grad(x, layer.weight) for x in (total, expected)))


def test_the_penalty_on_the_logits_of_a_linear_model():
    layer, inputs, total = linear_step(gradient_penalty=0.5, penalty_on="logits")
    slope = (0.2 * layer.weight.sum(0)).norm()
    expected = functional.cross_entropy(layer(inputs), inputs) + 0.5 * (slope - 1) ** 2
    torch.testing.assert_close(*(torch.autograd.grad(x, layer.weight) for x in (total, expected)))


def test_only_two_recipe_entries_reach_the_fine_tuning(digits, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "ood_lib.detectors.mcd.MCD._train", lambda _, tasks, name: seen.extend(tasks)
    )
    recipe = {"mirror": False, "mixup": 1, "weight_decay": 0.1, "fine_tune_weight_decay": 0.01}
    detector = make_detector("mcd", recipe=recipe)
    detector.fit(digits.train_images, digits.train_labels, digits.test_images)
    found = [(task.recipe.mirror, task.recipe.mixup, task.recipe.weight_decay) for task in seen]
    assert found == [(False, 1, 0.1), (False, 0, 0.01)]


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_patience_ends_each_member_where_it_would_end_alone(digits, model):
    def history(patience):
        detector = RETO(model, 2, epochs=8, learning_rate=0.03, patience=patience)
        return detector.fit(digits.train_images, digits.train_labels, digits.test_images).history_

    full, patient = history(None), history(1)
    assert len(patient) < len(full)
    for member, rows in full.groupby("member"):
        last_gain = np.flatnonzero(rows["validation_loss"].diff() >= 0)[0]
        chosen = patient.loc[patient["chosen"] & (patient["member"] == member), "epoch"]
        assert chosen.tolist() == [last_gain]


def test_max_steps_counts_across_epochs(digits, empty_cache, monkeypatch):
    calls, step_losses = [], loop.step_losses
    monkeypatch.setattr(loop, "step_losses", lambda *a: calls.append(1) or step_losses(*a))
    detector = MSP(max_steps=6).fit(digits.train_images, digits.train_labels)
    assert (len(calls), len(detector.history_)) == (6, 2)


def test_a_recipe_changes_the_classifier_and_not_its_fine_tuning(digits, empty_cache, monkeypatch):
    seen, train_epoch = [], loop._train_epoch
    monkeypatch.setattr(loop, "_train_epoch", lambda *a: seen.append(a[2]) or train_epoch(*a))
    settings = {"pretrain_epochs": 1, "epochs": 1, "fine_tune_size": 50}
    scores_of(digits, init="pretrained", recipe={"mixup": "2e-1"}, **settings)
    assert [(task.recipe.mixup, task.labelled) for task in seen] == [(0.2, 433), (0, 50), (0, 50)]


def test_divergence_is_an_error(digits):
    with pytest.raises(InputError, match="diverged"):
        scores_of(digits, learning_rate=1e30)


def test_bfloat16_learns(digits, monkeypatch):
    monkeypatch.setenv("OOD_LIB_PRECISION", "bfloat16")
    detector = MSP("cnn", epochs=4, batch_size=32).fit(digits.train_images, digits.train_labels)
    assert detector.history_["validation_accuracy"].iloc[-1] > 0.9


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_a_compiled_network_that_takes_a_maximum_learns_in_bfloat16(digits, monkeypatch):
    monkeypatch.setenv("OOD_LIB_PRECISION", "bfloat16")
    monkeypatch.setenv("OOD_LIB_COMPILE", "1")
    # At 8 pixels the maximum would be over one position.
    images = digits.train_images[:240].repeat(4, axis=1).repeat(4, axis=2)
    detector = MSP("quicknet", epochs=6, batch_size=30, validation_share=0.25, device="cpu")
    detector.fit(images, digits.train_labels[:240])
    assert detector.history_["validation_accuracy"].iloc[-1] > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("model", ["mlp", "resnet20"])
def test_cuda_gives_one_result_for_one_seed(digits, empty_cache, model):
    first = scores_of(digits, model=model, device="cuda")
    empty_cache()
    np.testing.assert_allclose(first, scores_of(digits, model=model, device="cuda"), atol=1e-5)


@pytest.mark.parametrize("device", ["meta", "cuda"])
@pytest.mark.parametrize("objective", [Objective(), UniformOnOutliers(0.5), DirichletTargets(10)])
def test_a_step_never_waits_for_the_device(device, objective):
    """A meta tensor has no values, so reading one fails; CUDA reports each wait itself."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    inputs, index = torch.rand(8, 3, 8, 8, device=device), torch.arange(8, device=device)
    changes = {"mixup": 1, "augmentation": "colour-jitter", "gradient_penalty": 0.1}
    recipe, targets = RECIPES["cnn"].changed(changes), index % 2
    companions = None if type(objective) is Objective else inputs
    task = Task(inputs, targets, 8, inputs, targets, 0, recipe)
    task = replace(task, objective=objective, companions=companions)
    network = loop.FastForward(small_cnn((3, 8, 8), 2).to(device))
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        loop.step_losses(network, task, index, torch.Generator(), 0)[0].backward()
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert all(weight.grad is not None for weight in network.parameters())


class Attentive(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(8, 8) * 0.02)
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 5))

    def forward(self, images):
        return self.head(self.attention(self.frozen(images[:, 0] + self.positions)).mean(1))


def test_every_random_weight_is_drawn_anew_for_each_member():
    torch.manual_seed(7)
    module, cpu = Attentive(), torch.device("cpu")
    first, second = (
        resolve(module).network(torch.rand(2, 1, 8, 8), range(5), seed, cpu, reset=True).module
        for seed in (0, 1)
    )
    for name, weight in module.named_parameters():
        ours, other = first.get_parameter(name), second.get_parameter(name)
        assert torch.equal(ours, other) == bool(not weight.requires_grad or weight.std() == 0), name
    assert float(first.positions.detach().std()) == pytest.approx(0.02, rel=0.4)
    assert torch.equal(first.frozen.weight, module.frozen.weight)
    assert first(torch.rand(2, 1, 8, 8)).isfinite().all()


def test_a_frozen_layer_of_our_own_mlp_stays_frozen(digits):
    network = MLP((1, 8, 8), 5)
    layer = network.stages[0][1].requires_grad_(False)
    detector = MSP(network, epochs=1).fit(digits.train_images, digits.train_labels)
    assert torch.equal(detector.networks_[0].stages[0][1].weight, layer.weight)
    assert not torch.equal(detector.networks_[0].classifier.weight, network.classifier.weight)


def test_an_edited_loss_or_augmentation_trains_again(monkeypatch):
    inputs, targets = torch.rand(8, 1, 4, 4), torch.arange(8) % 2

    def loss_with(factor, own_loss):
        class Scaled(Objective):
            def losses(self, outputs, wanted):
                return factor * super().losses(outputs, wanted)

        monkeypatch.setitem(AUGMENTATIONS, "mine", lambda images, _: images * factor)
        recipe = replace(ADAM, epochs=1, augmentation=None if own_loss else "mine")
        task = Task(inputs, targets, 8, inputs, targets, 0, recipe)
        task = replace(task, objective=Scaled() if own_loss else Objective())
        network = resolve("mlp").network(torch.rand(2, 1, 4, 4), range(2), 0, torch.device("cpu"))
        return train_members([network], [task], "")[0].curves["train_loss"][0]

    assert loss_with(2, own_loss=True) == pytest.approx(2 * loss_with(1, own_loss=True))
    assert loss_with(2, own_loss=False) != loss_with(1, own_loss=False)
