from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_sample_image
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms
from torchvision.transforms import autoaugment
from torchvision.transforms import functional as reference

from ood_lib.training.augment import AUGMENTATIONS, colour, geometry, policy, shift_and_flip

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
@pytest.mark.parametrize(
    ("ours", "theirs", "low", "high"),
    [
        (colour.brightness, reference.adjust_brightness, 0, 2),
        (colour.saturation, reference.adjust_saturation, 0, 4),
        (colour.contrast, reference.adjust_contrast, 0.1, 1.9),
        (colour.sharpness, reference.adjust_sharpness, 0.1, 1.9),
        (colour.hue, reference.adjust_hue, -0.5, 0.5),
        (
            colour.gaussian_blur,
            lambda image, sigma: reference.gaussian_blur(image, 5, sigma),
            0.1,
            2,
        ),
    ],
)
def test_colour_operations_match_torchvision(ours, theirs, low, high, shape):
    images = crops(12, *shape)
    images[::3] = torch.rand(4, *shape, generator=seeded())  # every hue
    settings = torch.linspace(low, high, 12)
    expected = torch.stack([theirs(*pair) for pair in zip(images, settings.tolist(), strict=True)])
    torch.testing.assert_close(ours(images, settings), expected, atol=1e-5, rtol=0)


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


def by_torchvision(image, name, strength):
    magnitudes, signed = AUTOAUGMENT._augmentation_space(10, image.shape[1:])[name]
    magnitude = float(magnitudes[round(abs(strength) * 9)]) if magnitudes.ndim else 0.0
    magnitude *= -1 if signed and strength < 0 else 1
    return apply_to_floats(image, name, magnitude, transforms.InterpolationMode.NEAREST, None)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", policy.OPERATIONS)
def test_autoaugment_operations_match_torchvision(name, shape):
    images, strengths = crops(19, *shape), torch.arange(-9, 10) / 9
    result = policy.OPERATIONS[name](images, strengths)
    for ours, image, strength in zip(result, images, strengths.tolist(), strict=True):
        wrong = (ours - by_torchvision(image, name, strength)).abs() > 1e-5
        # A point halfway between two pixels may go to either: whole columns, at two slopes.
        halfway = name == "ShearY" and round(9 * abs(strength)) in (2, 6)
        assert wrong.float().mean() <= (0.25 if halfway else 0.005 if name == "Rotate" else 0)


def test_autoaugment_gives_each_image_its_two_steps_in_order():
    images, names = crops(150, 3, 32, 32), list(policy.OPERATIONS)
    result = AUGMENTATIONS["autoaugment"](images, seeded())
    steps = policy.draw_steps(len(images), seeded())
    for ours, image, operations, strengths in zip(result, images, *steps, strict=True):
        for operation, strength in zip(operations.tolist(), strengths.tolist(), strict=True):
            if operation != policy.SKIPPED:
                image = by_torchvision(image, names[operation], strength)
        assert ((ours - image).abs() > 1.01 / 255).float().mean() < 0.01


@pytest.mark.parametrize("shape", SHAPES)
def test_perspective_matches_torchvision(shape):
    images = crops(30, *shape)
    torch.manual_seed(0)
    draws = [transforms.RandomPerspective.get_params(shape[2], shape[1], 0.5) for _ in images]
    result = geometry.move_corners(images, torch.tensor([targets for _, targets in draws]))
    for ours, image, draw in zip(result, images, draws, strict=True):
        torch.testing.assert_close(ours, reference.perspective(image, *draw), atol=1e-3, rtol=0)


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


@pytest.mark.parametrize("change", [shift_and_flip, *AUGMENTATIONS.values()])
def test_no_pixel_is_read_back_from_the_device(change):
    images = torch.empty(20, 3, 32, 32, device="meta")  # has no values, so reading one raises
    result = change(images, seeded())
    assert (result.shape, result.device) == (images.shape, images.device)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_the_operations_work_on_the_batch_and_not_on_each_image(name):
    class Counting(TorchDispatchMode):
        operations = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.operations += 1
            return function(*args, **kwargs or {})

    images = torch.rand(512, 3, 8, 8)
    with Counting() as counted:
        AUGMENTATIONS[name](images, seeded())
    assert counted.operations < 1.5 * len(images)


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
