import numpy as np
import pytest
from scipy import ndimage
from skimage.color import hsv2rgb, rgb2hsv

from ood_lib import InputError, load_setting
from ood_lib.data.corruptions import CORRUPTIONS, corrupt
from ood_lib.data.names import parse_name
from ood_lib.data.photos import photo_crops

PHOTOS = photo_crops(24, (32, 32, 3), seed=0)
FLAT = np.full((24, 32, 32, 3), 102, np.uint8)  # 0.4


def change(images, corruption, severity):
    return np.abs(corrupt(images, corruption, severity).astype(int) - images).mean()


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_each_is_seeded_and_works_at_any_size(corruption, digits):
    for images in (PHOTOS, digits.test_images[:20], PHOTOS[:, :9, :21]):
        before = images.copy()
        first, again = (corrupt(images, corruption, 5, seed=1) for _ in range(2))
        assert (first.shape, first.dtype) == (images.shape, np.uint8)
        np.testing.assert_array_equal(first, again)
        np.testing.assert_array_equal(images, before)
        assert change(images, corruption, 5) > 1


# The published constants of elastic_transform trade one distortion for another.
@pytest.mark.parametrize("corruption", sorted(set(CORRUPTIONS) - {"elastic_transform"}))
def test_severity_5_is_worse_than_1(corruption):
    assert change(PHOTOS, corruption, 5) > change(PHOTOS, corruption, 1) > 0


def test_noise_has_the_published_strength():
    assert corrupt(FLAT, "gaussian_noise", 3).std() / 255 == pytest.approx(0.08, rel=0.02)
    assert corrupt(FLAT, "shot_noise", 5).var() / 255**2 == pytest.approx(0.4 / 50, rel=0.03)
    impulses = corrupt(FLAT, "impulse_noise", 5)
    assert [np.mean(impulses == v) for v in (0, 255)] == pytest.approx([0.035] * 2, rel=0.1)


def test_brightness_against_scikit_image():
    hsv = rgb2hsv(PHOTOS)
    hsv[..., 2] = np.minimum(hsv[..., 2] + 0.2, 1)
    np.testing.assert_allclose(corrupt(PHOTOS, "brightness", 4), 255 * hsv2rgb(hsv), atol=0.51)


def test_contrast_and_the_worst_defocus_in_closed_form():
    spread = corrupt(PHOTOS, "contrast", 2).std(axis=(1, 2))
    np.testing.assert_allclose(spread, PHOTOS.std(axis=(1, 2)) / 2, atol=0.3)
    box = ndimage.uniform_filter(PHOTOS.astype(float), (1, 3, 3, 1), mode="mirror")
    np.testing.assert_allclose(corrupt(PHOTOS, "defocus_blur", 5), box, atol=0.51)


def test_zoom_blur_against_scipy():
    image = PHOTOS[0, ..., 0].astype(float)
    zooms = [
        ndimage.affine_transform(image, np.eye(2) / zoom, 15.5 * (1 - 1 / zoom), order=1)
        for zoom in (1, *np.linspace(1, 1.15, 16))
    ]
    ours = corrupt(PHOTOS, "zoom_blur", 3)[0, ..., 0]
    np.testing.assert_allclose(ours, np.mean(zooms, axis=0), atol=0.51)


@pytest.mark.parametrize(
    "corruption", [name for name in CORRUPTIONS if "blur" in name or "elastic" in name]
)
def test_moving_pixels_leaves_a_flat_image_alone(corruption):
    assert change(FLAT, corruption, 5) == 0


@pytest.mark.parametrize("corruption", ["snow", "frost", "fog", "motion_blur", "elastic_transform"])
def test_each_image_has_its_own_draw(corruption):
    corrupted = corrupt(PHOTOS[[0] * 6], corruption, 5)
    assert len({image.tobytes() for image in corrupted}) >= 4


def test_a_generated_corruption_says_so_and_keeps_the_training_set():
    first, second = (
        load_setting("digits", f"digits+{name}", test_size=200)
        for name in ("contrast@5", "gaussian-noise@2")
    )
    assert "generated" in first.note
    np.testing.assert_array_equal(first.train_images, second.train_images)
    spread = np.ptp(first.test_images, axis=(1, 2, 3))
    assert spread[first.is_ood].max() <= 0.15 * 255 + 1 < spread[~first.is_ood].min()


def test_the_published_files_are_used_where_present(tmp_path, monkeypatch):
    monkeypatch.setenv("OOD_LIB_DATA", str(tmp_path))
    labels = np.arange(12) % 3
    splits = {"train_images": PHOTOS[:12], "test_images": PHOTOS[12:]}
    np.savez(tmp_path / "cifar10.npz", **splits, train_labels=labels, test_labels=labels)
    (tmp_path / "CIFAR-10-C").mkdir()
    snow = np.arange(60, dtype=np.uint8)[:, None, None, None] + 0 * PHOTOS[0]
    np.save(tmp_path / "CIFAR-10-C/snow.npy", snow)
    np.save(tmp_path / "CIFAR-10-C/labels.npy", np.tile(labels[::-1], 5).astype(np.uint8))
    with pytest.warns(UserWarning, match="partial"):
        read, made = (load_setting("cifar10", f"cifar10:0+{c}@2") for c in ("snow", "fog"))
    assert sorted(read.test_images[read.is_ood][:, 0, 0, 0]) == [14, 17, 20, 23]
    assert ("generated" in read.note, "generated" in made.note) == (False, True)

    file = tmp_path / "CIFAR-10-C/snow.npy"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.warns(UserWarning, match="partial"), pytest.raises(InputError, match="truncated"):
        load_setting("cifar10", "cifar10+snow@2")


def test_a_damaged_cache_is_rebuilt(empty_cache):
    cache = empty_cache()
    first = load_setting("digits", "digits+snow@3", test_size=50)
    [file] = (cache / "data").iterdir()
    file.write_bytes(file.read_bytes()[:-9] + b"scribbled")
    with pytest.warns(UserWarning, match="damaged"):
        again = load_setting("digits", "digits+snow@3", test_size=50)
    np.testing.assert_array_equal(first.test_images, again.test_images)


def test_a_plus_may_belong_to_a_path_or_a_class():
    assert parse_name("a+b/c.npz:rh+,a+b").classes == ("rh+", "a+b")
    name = parse_name("a+b/c.npz:0-4+glass-blur@2")
    assert (name.source, name.corruption, name.severity) == ("a+b/c.npz", "glass_blur", 2)


@pytest.mark.parametrize(
    ("known", "unknown", "message"),
    [
        ("digits", "digits+snwo@1", "Did you mean 'snow'"),
        ("digits", "digits+snow@6", "1, 2, 3, 4 or 5"),
        ("digits", "digits+snow", "lacks a severity"),
        ("digits", "digits+snow@1:0-4", "out of order"),
        ("digits+snow@1", "digits+snow@1", "overlap"),
    ],
)
def test_bad_names(known, unknown, message):
    with pytest.raises(InputError, match=message):
        load_setting(known, unknown)
