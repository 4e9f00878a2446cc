import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

from ood_lib import InputError, load_setting
from ood_lib.data.sources import load_source
from ood_lib.images.resizing import METHODS, high_frequency_energy, resize

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.integers(0, 256, (3, 50, 70, 3), np.uint8)
MILD = NOISE // 4 + 96  # never clipped between Pillow's two passes


def difference(first, second):
    return np.abs(first.astype(int) - second).max()


@pytest.mark.parametrize("size", [(15, 27), (81, 101)])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("nearest", {"mode": "nearest-exact"}),
        ("bilinear", {"mode": "bilinear", "antialias": True}),
        ("bicubic", {"mode": "bicubic", "antialias": True}),
        ("bilinear-aliased", {"mode": "bilinear"}),
        ("bicubic-aliased", {"mode": "bicubic"}),
    ],
)
def test_against_torch(method, options, size):
    images = MILD[:, :49, :67]  # no pixel centre falls on a boundary
    theirs = interpolate(torch.tensor(images).permute(0, 3, 1, 2).float(), size, **options)
    theirs = theirs.permute(0, 2, 3, 1).round().numpy()
    assert difference(resize(images, *size, method), theirs) <= 1


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic", "box", "lanczos"])
def test_against_pillow(method):
    theirs = Image.fromarray(NOISE[0, ..., 0]).resize((20, 12), Image.Resampling[method.upper()])
    np.testing.assert_array_equal(resize(NOISE[..., :1], 12, 20, method)[0, ..., 0], theirs)


def test_the_methods_that_coincide():
    def gap(first, second, *size, inside=slice(None)):
        pair = (resize(MILD, *size, method)[:, inside, inside] for method in (first, second))
        return difference(*pair)

    assert gap("box-aliased", "nearest", 13, 17) == 0
    assert gap("bilinear-aliased", "box", 25, 35) <= 1
    assert gap("bilinear-aliased", "bilinear", 80, 99) <= 1
    assert gap("lanczos-aliased", "lanczos", 80, 99, inside=slice(6, -6)) <= 1
    assert len({resize(NOISE, 13, 17, method).tobytes() for method in METHODS}) == len(METHODS) - 1


def test_high_frequency_energy_of_waves():
    slow, fast = (np.cos(2 * np.pi * cycles * np.arange(32) / 32) for cycles in (3, 12))
    rows = np.stack([slow, fast, slow + 2 * fast + 5, 0 * slow + 0.3])
    images = np.broadcast_to(rows[:, None, :, None], (4, 32, 32, 3))
    np.testing.assert_allclose(high_frequency_energy(images), [0, 1, 0.8, 0], atol=1e-12)


def test_aliasing_leaves_more_high_frequencies_in_photographs():
    crops = load_source("photos-skimage").test[0][:64]
    energy = {m: high_frequency_energy(resize(crops, 32, 32, m)).mean() for m in METHODS}
    for method in ("bilinear", "bicubic", "box", "lanczos"):
        assert energy[f"{method}-aliased"] > 1.2 * energy[method]


@pytest.mark.parametrize("method", ["nearest", "lanczos-aliased"])
def test_a_folder_is_resized_from_its_original_resolution(tmp_path, save_image, method):
    originals = RANDOM.integers(0, 256, (5, 150, 200, 1), np.uint8)
    for index, image in enumerate(originals):
        save_image(image, tmp_path / f"{index}.png")
    setting = load_setting("digits", str(tmp_path), resize=method)
    expected = {image.tobytes() for image in resize(originals, 8, 8, method)}
    assert {image.tobytes() for image in setting.test_images[setting.is_ood]} == expected


def test_image_size_applies_to_both_sides(digits):
    setting = load_setting("digits:0-4", "digits:5-9", image_size=16, resize="nearest")
    for part in ("train_images", "test_images"):
        doubled = getattr(digits, part).repeat(2, axis=1).repeat(2, axis=2)
        np.testing.assert_array_equal(getattr(setting, part), doubled)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"resize": "bilinar"}, "Did you mean 'bilinear'"), ({"image_size": 10**5}, "at most 1024")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        load_setting("digits:0-4", "digits:5-9", **options)
