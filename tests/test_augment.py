from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_sample_image
from torchvision import transforms
from torchvision.transforms import autoaugment
from torchvision.transforms import functional as reference

from ood_lib.training.augment import AUGMENTATIONS, shift_and_flip

SHAPES = [(3, 32, 32), (1, 28, 28), (3, 21, 40), (1, 8, 8)]
AUTOAUGMENT = transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)
PHOTO = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)


def crops(count, channels, height, width):
    """Pieces of a photograph, the last of them plain."""
    starts = np.random.default_rng(0).integers(300, size=(count, 2))
    pixels = torch.stack(
        [PHOTO[:channels, y:, x:][:, ::3, ::3][:, :height, :width] for y, x in starts]
    )
    pixels[-1] = 90
    return (pixels / 255).contiguous(memory_format=torch.channels_last)


def as_bytes(images):
    return (images * 255).round().byte()


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("shape", SHAPES)
def test_equalize_matches_torchvision(shape):
    images = crops(12, *shape)
    result = AUGMENTATIONS["equalize"](images, seeded())
    assert torch.equal(result, reference.equalize(as_bytes(images)) / 255)


def apply_to_floats(image, name, *settings, apply=autoaugment._apply_op, **options):
    """On bytes, torchvision rounds down after each step; only three steps need them."""
    if name in ("Posterize", "Solarize", "Equalize"):
        return apply(as_bytes(image), name, *settings, **options) / 255
    return apply(image, name, *settings, **options)


def summaries(results, image):
    """Figures of each result that move with the settings drawn for it."""
    changed = ((results - image).abs() > 0.05).any(1).float()
    return {
        "mean": results.mean((1, 2, 3)),
        "redness": (results[:, 0] - results[:, 2]).mean((1, 2)),
        "colourfulness": (results.amax(1) - results.amin(1)).mean((1, 2)),
        "detail": results.diff(dim=3).abs().mean((1, 2, 3)),
        "changed": changed.mean((1, 2)),
        "rows changed": changed.amax(2).mean(1),
        "changed above": changed[:, :8].mean((1, 2)),
        "changed on the left": changed[:, :, :8].mean((1, 2)),
    }


def erase_with_uniform_noise(image):
    erased = transforms.RandomErasing(value=-1)(image)
    return torch.where(erased < 0, torch.rand_like(image), erased)


def perspective_without_fill(image):
    """RandomPerspective itself, by filling, darkens the edge pixels of a tensor twice."""
    draw = transforms.RandomPerspective.get_params(image.shape[2], image.shape[1], 0.5)
    return reference.perspective(image, *draw) if torch.rand(1) < 0.5 else image


TORCHVISIONS = {
    "blur": transforms.GaussianBlur(5),
    "colour-jitter": transforms.ColorJitter(brightness=1, saturation=3, hue=0.5),
    "erase": erase_with_uniform_noise,
    "perspective": perspective_without_fill,
    "autoaugment": AUTOAUGMENT,
}


@pytest.mark.parametrize("name", TORCHVISIONS)
def test_one_batch_has_the_distribution_of_torchvisions_separate_draws(name, monkeypatch):
    image, count = crops(3, 3, 18, 24)[0], 1500
    ours = summaries(AUGMENTATIONS[name](image.expand(count, -1, -1, -1), seeded()), image)
    monkeypatch.setattr(autoaugment, "_apply_op", apply_to_floats)
    torch.manual_seed(0)
    theirs = summaries(torch.stack([TORCHVISIONS[name](image) for _ in range(count)]), image)
    # A little noise keeps rounding from telling equal figures apart.
    noise = np.random.default_rng(0).normal(0, 0.001, (2, count))
    for figure in ours:
        test = stats.ks_2samp(ours[figure].numpy() + noise[0], theirs[figure].numpy() + noise[1])
        assert test.pvalue > 1e-3, figure


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_a_seed_gives_one_result_and_nothing_else_changes(name, count, shape):
    images = crops(count + 1, *shape)[:count]
    before, global_state = images.clone(), torch.get_rng_state()
    result = AUGMENTATIONS[name](images, seeded())
    assert (result.shape, result.dtype) == (images.shape, images.dtype)
    assert result.min() >= 0
    assert result.max() <= 1 + 1e-6
    assert torch.equal(result, AUGMENTATIONS[name](images.contiguous(), seeded()))
    assert torch.equal(images, before)
    assert torch.equal(torch.get_rng_state(), global_state)
    if count > 1 and name != "equalize":
        assert not torch.equal(result, AUGMENTATIONS[name](images, seeded(1)))


@pytest.mark.parametrize(
    "change", [shift_and_flip, *(f for name, f in AUGMENTATIONS.items() if name != "autoaugment")]
)
def test_no_pixel_is_read_back_from_the_device(change):
    images = torch.empty(20, 3, 32, 32, device="meta")  # has no values, so reading one raises
    result = change(images, seeded())
    assert (result.shape, result.device) == (images.shape, images.device)


def moves_of(shape, count, mode="reflect", **options):
    """(down, across, mirrored) for each draw, found by trying every crop of the padded image."""
    image, margin = torch.rand(shape, generator=seeded()), min(shape[1:]) // 8
    padded, known = reference.pad(image, margin, padding_mode=mode), {}
    for top, left in product(range(2 * margin + 1), repeat=2):
        crop = reference.crop(padded, top, left, *shape[1:])
        for mirrored, result in enumerate([crop, reference.hflip(crop)]):
            known[result.numpy().tobytes()] = (top - margin, left - margin, mirrored)
    drawn = shift_and_flip(image.expand(count, *shape), seeded(), **options)
    return [known[result.numpy().tobytes()] for result in drawn]


@pytest.mark.parametrize("shape", SHAPES)
def test_shift_and_flip_draws_each_crop_alike_and_mirrors_only_colour(shape):
    counts, margin = Counter(moves_of(shape, 3000)), min(shape[1:]) // 8
    shifts = range(-margin, margin + 1)
    assert set(counts) == set(product(shifts, shifts, range(1 + (shape[0] == 3))))
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_zero_padding_and_no_mirror_change_nothing_else():
    usual = moves_of((3, 32, 24), 50)
    assert moves_of((3, 32, 24), 50, "constant", padding="zeros") == usual
    assert moves_of((3, 32, 24), 50, mirror=False) == [(*move[:2], 0) for move in usual]


def test_a_seed_gives_the_shifts_that_it_gave_in_the_release():
    assert moves_of((3, 32, 32), 4) == [(4, 3, 1), (-4, 2, 0), (-2, 3, 1), (2, -3, 1)]
