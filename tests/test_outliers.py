import numpy as np
import pytest

from ood_lib import InputError, load_setting
from ood_lib.data.outliers import load_outliers
from ood_lib.data.photos import photo_crops
from ood_lib.data.sources import load_source

NOISE = np.random.default_rng(0).integers(0, 256, (40, 24, 24, 1), np.uint8)


def contents(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize("shape", [(8, 8, 1), (32, 48, 3), (500, 500, 3)])
def test_photo_crops_are_varied_and_seeded(shape):
    first, again, other = (photo_crops(8, shape, seed) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == ((8, *shape), np.uint8)
    np.testing.assert_array_equal(first, again)
    assert len(contents(first) | contents(other)) == 16


def test_the_photo_sources_say_what_they_are():
    assert "crops of 2 photographs" in load_setting("digits", "photos", test_size=10).note
    source = load_source("photos-skimage")
    assert "crops of 8 photographs" in source.note
    assert source.test[0].shape == (2400, 128, 128, 3)
    assert (source.test[0][::10] @ [0.299, 0.587, 0.114]).std(axis=(1, 2)).min() > 11
    assert not contents(source.train[0]) & contents(source.test[0])


def test_the_default_is_crops_in_the_settings_shape(digits):
    outliers = load_outliers(None, digits, count=30, seed=3)
    np.testing.assert_array_equal(outliers, photo_crops(30, (8, 8, 1), 3))


def test_outliers_come_from_the_training_split():
    setting = load_setting("digits:0-4", "digits:5-7")
    images, labels = load_source("digits").train
    every = load_outliers("digits:8,9", setting, count=10**6, seed=0)
    assert contents(every) == contents(images[labels >= 8])
    few, other = (load_outliers("digits:8,9", setting, count=20, seed=seed) for seed in (0, 1))
    assert len(few) == 20
    assert contents(few) != contents(other)


@pytest.mark.parametrize(
    ("unknown", "outliers", "message"),
    [
        ("digits:5-9", "digits:9", "only an oracle"),
        ("digits:5-9", "digits:9+fog@1", "only an oracle"),
        ("digits:0-4+snow@5", "digits:0-4+snow@2", "only an oracle"),
        ("digits:5-7", "digits:4,8", "known classes.*: 4"),
        ("digits:0-4+snow@5", "digits:0", "known classes"),
        ("photos", None, "default outliers"),
    ],
)
def test_only_an_oracle_may_see_the_tests_distribution(unknown, outliers, message):
    setting = load_setting("digits:0-4", unknown, test_size=100)
    with pytest.raises(InputError, match=message):
        load_outliers(outliers, setting, count=10, seed=0)
    seen = load_outliers(outliers, setting, count=10, seed=0, oracle=True)
    assert len(contents(seen) - contents(setting.test_images)) == 10


def test_another_corruption_is_allowed_but_no_twin_of_a_test_image(tmp_path):
    file, labels = tmp_path / "leaky.npz", np.arange(40) % 2
    np.savez(file, x_train=NOISE, y_train=labels, x_test=NOISE[:10], y_test=labels[:10])
    setting = load_setting(f"{file}:0", f"{file}:1+fog@5")
    assert len(load_outliers(f"{file}:0+snow@1", setting, count=99, seed=0)) == 15
    assert len(load_outliers(f"{file}:1+fog@2", setting, count=99, seed=0, oracle=True)) == 15


@pytest.mark.parametrize("resize", [None, "nearest"])
def test_an_oracle_gets_what_the_test_set_left_of_a_folder(tmp_path, save_image, resize):
    for index, image in enumerate(NOISE):
        save_image(image, tmp_path / f"{index}.png")
    whole = load_setting("digits", str(tmp_path), resize=resize)
    with pytest.raises(InputError, match="test_size"):
        load_outliers(str(tmp_path), whole, count=5, seed=0, oracle=True)
    part = load_setting("digits", str(tmp_path), test_size=30, ood_ratio=0.5, resize=resize)
    rest = load_outliers(str(tmp_path), part, count=99, seed=0, oracle=True)
    assert contents(rest) == contents(whole.test_images[whole.is_ood]) - contents(part.test_images)
    boxed = load_outliers(str(tmp_path), part, count=99, seed=0, oracle=True, resize="box")
    assert len(boxed) == len(rest) == 25
    assert not contents(boxed) & contents(rest)
