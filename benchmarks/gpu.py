"""Check every path that runs on a GPU against the CPU, and time the papers' networks there.

python benchmarks/gpu.py [--device cuda|mps] [--pretrained]

It aims at ten minutes, and needs no network unless --pretrained adds the backbones. It exits with
1 if a path fails. The arithmetic is that which users get, with TF32 on where PyTorch has it on.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from ood_lib import MSP, classifier, detect, frozen, load, load_setting, make_detector
from ood_lib.detectors.registry import DETECTORS, settings_of
from ood_lib.features.backbones import BACKBONES
from ood_lib.models.inference import ascent, batches
from ood_lib.models.networks import NETWORKS
from ood_lib.models.preparation import resized
from ood_lib.support.device import choose_device, laid_out, seeded
from ood_lib.training import checkpoints, loop
from ood_lib.training.augment import AUGMENTATIONS, shift_and_flip
from ood_lib.training.loop import FastForward
from ood_lib.training.model import resolve
from ood_lib.training.task import Task

TOLERANCE = 0.05  # of the length of the CPU's result
# A deep network's gradient magnifies TF32's rounding, so those are compared by their logits.
SHALLOW = ("mlp", "cnn", "quicknet")
PAPERS = {name: 32 for name in NETWORKS if name not in (*SHALLOW, "densenet121-imagenet")}
PAPERS["densenet121"] = 128  # the side of the images
IMAGES = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
RECIPES = {
    "mixup": {"mixup": 1.0},
    "gradient penalty": {"gradient_penalty": 0.1},
    "clipping": {"largest_gradient": 0.1},
}
# A path runs on a device, and returns its result and a function that gives the right one.
Checked = tuple[np.ndarray, Callable[[], np.ndarray]]


@cache
def digits() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    setting = load_setting("digits:0-4", "digits:5-9", train_size=150, test_size=40)
    return setting.train_images, setting.train_labels, setting.test_images


def against_cpu(work: Callable[[str], np.ndarray], device: str) -> Checked:
    return work(device), partial(work, "cpu")


def gradient_or_logits(model: str, device: str) -> np.ndarray:
    network = resolve(model).network(IMAGES, range(10), 0, torch.device(device))
    for layer in network.modules():
        layer.train(not isinstance(layer, nn.Dropout))  # which draws from the device's generator
    logits = FastForward(network)(IMAGES.to(device))
    logits.logsumexp(1).sum().backward()
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    gradient = torch.cat([weight.grad.flatten() for weight in weights]).cpu()
    if model in SHALLOW:
        return gradient.numpy()
    return logits.detach().cpu().numpy() + 0 * float(gradient.sum())  # NaN if the gradient is


def augmented(change: Callable, device: str) -> np.ndarray:
    images = laid_out(IMAGES.repeat(16, 1, 1, 1).to(device))
    return change(images, torch.Generator().manual_seed(0)).cpu().numpy()


def own_module() -> nn.Module:
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(144, 5)
    return nn.Sequential(*layers, nn.LogSoftmax(1))


def fitted(name: str, settings: dict, device: str) -> Checked:
    """The right scores are those that the saved detector gives on the CPU."""
    train, labels, batch = digits()
    model = "pixels" if name == "kernel-reto" else "cnn"
    short = {"model": model, "max_steps": 2, "members": 2, "outliers": 255 - batch}
    short |= {"magnitudes": [0.001], "device": device}
    settings = {key: value for key, value in short.items() if key in settings_of(name)} | settings
    detector = make_detector(name, **settings).fit(train, labels, unlabeled=batch)
    detector.save(file := Path(os.environ["OOD_LIB_CACHE"], "saved"))
    module = resolve(detector.model).module
    return detector.ood_score(batch), lambda: load(file, module, "cpu").ood_score(batch)


def kept_off(name: str, device: str) -> Checked:
    with patch("ood_lib.training.task.memory_of", lambda _: 0):
        return fitted(name, {}, device)


def learns(model: str, environment: dict[str, str], device: str) -> Checked:
    train, labels, _ = digits()
    with patch.dict(os.environ, environment):
        detector = MSP(model, epochs=15, batch_size=16, device=device).fit(train, labels)
    return np.array([np.mean(detector.predict(train) == labels)]), lambda: np.ones(1)


def resumed(device: str) -> Checked:
    def probabilities() -> np.ndarray:
        train, labels, batch = digits()
        return MSP("cnn", epochs=2, device=device).fit(train, labels).predict_proba(batch)

    def save_and_stop(*arguments: object) -> None:
        save(*arguments)
        raise InterruptedError

    save = checkpoints.Checkpoint.save_now_and_then
    with (
        patch.object(checkpoints, "SECONDS_BETWEEN_SAVES", 0),
        patch.object(checkpoints.Checkpoint, "save_now_and_then", save_and_stop),
        suppress(InterruptedError),
    ):
        probabilities()
    return probabilities(), probabilities


def features(model: object, device: str) -> np.ndarray:
    backbone, chosen = frozen(model), torch.device(device)
    shape = (4, backbone.size, backbone.size, 3)
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    parts = backbone.encode(images, chosen), backbone.encode_patches(images, chosen)
    return np.concatenate([part.ravel() for part in parts])


def usual_features(device: str) -> Checked:
    with patch.dict(os.environ, OOD_LIB_PRECISION="auto"):
        return features("dinov2-small", device), partial(features, "dinov2-small", "cpu")


def detected(device: str) -> np.ndarray:
    train, labels, batch = digits()
    return detect(train, batch, labels=labels, model="pixels", device=device).scores


def paths(networks: Iterable[str], backbones: Iterable[str]) -> dict[str, Callable[[str], Checked]]:
    changes = {"shift and flip": shift_and_flip, **AUGMENTATIONS}
    works = {f"a step of {name}": partial(gradient_or_logits, name) for name in networks}
    works |= {f"augmentation {name}": partial(augmented, f) for name, f in changes.items()}
    works |= {f"features of {name}": partial(features, name) for name in backbones}
    works["features of a module"] = partial(features, nn.Conv2d(3, 4, 16, 16))
    works["detect"] = detected
    works["resizing"] = lambda device: resized(IMAGES.to(device), (12, 20)).cpu().numpy()
    found = {name: partial(against_cpu, work) for name, work in works.items()}
    found |= {f"detector {name}": partial(fitted, name, {}) for name in DETECTORS}
    for model in ("mlp", "cnn"):
        for name, recipe in RECIPES.items():
            settings = {"model": model, "recipe": recipe}
            found[f"{name} on {model}"] = partial(fitted, "reto", settings)
    found["your own module"] = partial(fitted, "mcd", {"model": own_module()})
    stated = classifier(own_module(), size=8, mean=0.3, std=0.4, classes=[4, 3, 2, 1, 0])
    found["your own classifier"] = partial(fitted, "react", {"model": stated})
    found["images that stay off the device"] = partial(kept_off, "outlier-exposure")
    found["a resumed training"] = resumed
    return found


def check(path: Callable[[str], Checked], device: str) -> tuple[float, float]:
    """The seconds on the device from an empty cache, and the relative error."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, OOD_LIB_CACHE=folder, OOD_LIB_PRECISION="float32"),
        warnings.catch_warnings(action="ignore"),
    ):
        started = time.perf_counter()
        found, reference = path(device)
        seconds = time.perf_counter() - started
        os.environ["OOD_LIB_CACHE"] += "/reference"  # or the CPU would reuse the device's features
        expected = reference()
    return seconds, float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def timed(work: Callable[[], object], device: torch.device) -> tuple[float, float]:
    """The seconds of a second call, as the first one warms up; and on CUDA the peak in GB."""
    backend = getattr(torch, device.type)
    work()
    backend.synchronize()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    started = time.perf_counter()
    work()
    backend.synchronize()
    peak = torch.cuda.max_memory_allocated(device) / 1e9 if device.type == "cuda" else np.nan
    return time.perf_counter() - started, peak


def speed(name: str, device: torch.device, steps: int, batch_size: int | None = None) -> str:
    """Our loop as users get it, with its augmentation. The plain one has float32, and none."""
    recipe = resolve(name).recipe
    recipe = replace(recipe, batch_size=batch_size or recipe.batch_size)
    images = torch.rand(steps * recipe.batch_size, 3, PAPERS[name], PAPERS[name])
    labels = torch.arange(len(images)) % 10
    network = resolve(name).network(images[:2], range(10), 0, device)
    task = Task(images, labels, len(images), images[:2], labels[:2], 0, recipe).on(device)
    optimizer = recipe.make_optimizer(network.parameters())

    def our_epoch() -> None:
        with seeded(0, device):
            loop._train_epoch(FastForward(network), optimizer, task, 0)

    def scoring() -> None:
        for batch in batches(network, images):
            ascent(lambda inputs: network(inputs).logsumexp(1), batch)

    (ours, training_peak), (_, scoring_peak) = timed(our_epoch, device), timed(scoring, device)
    plain, inputs = NETWORKS[name](images.shape[1:], 10).to(device), images.to(device)
    sgd = torch.optim.SGD(plain.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)

    def plain_epoch() -> None:
        for rows in torch.randperm(len(inputs), device=device).split(recipe.batch_size):
            sgd.zero_grad()
            nn.functional.cross_entropy(plain(inputs[rows]), task.targets[rows]).backward()
            sgd.step()

    rates = len(images) / ours, len(images) / timed(plain_epoch, device)[0]
    return f"{name:18}{rates[0]:12,.0f}{rates[1]:12,.0f}{training_peak:13.1f}{scoring_peak:12.1f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="the best one present by default")
    parser.add_argument(
        "--pretrained", action="store_true", help="also the backbones, from the hub"
    )
    arguments = parser.parse_args()
    device, started, failures = str(choose_device(arguments.device)), time.perf_counter(), 0
    os.environ["OOD_LIB_PROGRESS"] = "0"

    found = paths([*SHALLOW, *PAPERS], BACKBONES if arguments.pretrained else ["pixels"])
    usual = {"OOD_LIB_PRECISION": "auto"}
    for model in SHALLOW:
        found[f"{model} learns in the usual precision"] = partial(learns, model, usual)
    if arguments.pretrained:
        found["features in the usual precision"] = usual_features
    if device.startswith("cuda"):
        found["cnn learns compiled"] = partial(learns, "cnn", usual | {"OOD_LIB_COMPILE": "1"})

    print(f"{f'torch {torch.__version__} on {device}':42}{'first s':>8}{'again s':>9}{'error':>9}")
    for name, path in found.items():
        try:
            (first, _), (again, error) = check(path, device), check(path, device)
        except Exception as problem:  # the other paths are still worth knowing about
            failures += 1
            print(f"{name:42}FAILED: {problem!r}", flush=True)
            continue
        failures += not error <= TOLERANCE
        verdict = "ok" if error <= TOLERANCE else "FAILED"
        print(f"{name:42}{first:8.2f}{again:9.2f}{error:9.1e}  {verdict}", flush=True)
    print(f"\n{'network':18}{'ours, /s':>12}{'plain, /s':>12}{'training GB':>13}{'scoring GB':>12}")
    for name in PAPERS:
        steps, batch_size = (1, 4) if device == "cpu" else (20, None)  # a CPU only tries it out
        print(speed(name, torch.device(device), steps, batch_size), flush=True)
    print(f"{failures} of {len(found)} paths failed, in {time.perf_counter() - started:.0f} s.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
