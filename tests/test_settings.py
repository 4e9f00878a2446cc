import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_lib import InputError, load_setting
from ood_lib.data import caching
from ood_lib.data.sources import load_source
from ood_lib.data.splits import hold_out


def test_a_class_split_includes_both_ends(digits):
    assert set(digits.train_labels) == set(digits.test_labels[~digits.is_ood]) == set(range(5))
    assert set(digits.test_labels[digits.is_ood]) == set(range(5, 10))


def test_size_and_share_are_exact_and_seeded():
    first, again, other = (
        load_setting("digits:0,2", "digits:7-9", test_size=100, ood_ratio=0.07, seed=seed)
        for seed in (1, 1, 2)
    )
    assert (len(first.is_ood), first.is_ood.sum()) == (100, 7)
    np.testing.assert_array_equal(first.test_images, again.test_images)
    assert not np.array_equal(first.test_images, other.test_images)


def test_a_share_alone_takes_the_largest_batch(digits):
    setting = load_setting("digits:0-4", "digits:5-9", ood_ratio=0.1)
    assert (~setting.is_ood).sum() == (~digits.is_ood).sum()
    assert setting.is_ood.mean() == pytest.approx(0.1, abs=0.002)


def test_repeated_images_never_cross_into_training(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 4, 4), np.uint8)
    file, labels = tmp_path / "repeats.npz", np.array(["cat", "dog", "t-shirt"] * 10)
    train = {"x_train": np.tile(images, (2, 1, 1)), "y_train": np.tile(labels, 2)}
    np.savez(file, **train, x_test=images[:9], y_test=labels[:9])
    setting = load_setting(f"{file}:cat,t-shirt", f"{file}:dog")
    contents = [image.tobytes() for image in (*setting.train_images, *setting.test_images)]
    assert len(contents) == len(set(contents)) == 14 + 9


def test_another_data_set_is_brought_to_the_known_shape(tmp_path):
    red = np.zeros((7, 20, 30, 3), np.uint8) + np.uint8([255, 0, 0])
    np.savez(tmp_path / "red.npz", images=red)
    setting = load_setting("digits", str(tmp_path / "red.npz"))
    assert setting.test_images[setting.is_ood].shape == (7, 8, 8, 1)
    assert set(setting.test_images[setting.is_ood].flat) == {round(0.299 * 255)}


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80), st.floats(0.05, 0.95))
def test_hold_out_is_a_partition_that_keeps_every_class(labels, share):
    labels = np.array(labels)
    kept, held = hold_out(labels, share, seed=0)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)


@pytest.mark.parametrize(
    ("known", "unknown", "options", "message"),
    [
        ("fashion_mnist", "digits", {}, "Did you mean 'fashion-mnist'"),
        ("digits:0-5", "digits:5-9", {}, "overlap: 5 in both"),
        ("digits:0-4", "digits", {}, "overlap"),
        ("digits:0-4", "digits:5-12", {}, "Unknown class '12'"),
        ("digits:4-0", "digits:5", {}, "backwards"),
        ("digits:", "digits:5", {}, "Unknown class ''"),
        ("gone.npz", "digits", {}, "gone.npz is missing"),
        ("digits:0-4", "digits:5-9", {"test_size": 10**6}, "at most 719"),
        ("digits:0-4", "digits:5-9", {"ood_ratio": 5}, "between 0 and 1"),
        ("digits:0-4", "digits:5-9", {"test_size": 9, "ood_ratio": 0.01}, "lacks"),
    ],
)
def test_bad_settings(known, unknown, options, message):
    with pytest.raises(InputError, match=message):
        load_setting(known, unknown, **options)


def test_a_caller_cannot_spoil_the_next_setting():
    def arrays():
        setting = load_setting("digits:0-4", "photos", test_size=50)
        return setting.train_images, setting.train_labels, setting.test_images

    first = arrays()
    kept = [array.copy() for array in first]
    for array in first:
        array[...] = 0
    for array, expected in zip(arrays(), kept, strict=True):
        np.testing.assert_array_equal(array, expected)
    with pytest.raises(ValueError, match="read-only"):
        load_source("digits").train[0][0] = 0


def test_a_file_is_read_again_only_when_it_has_changed(tmp_path):
    file = tmp_path / "own.npz"
    for value in (1, 2):
        np.savez(file, images=np.full((5, 4, 4), value, np.uint8))
        os.utime(file, (value, value))
        assert load_source(str(file)).test[0] is load_source(str(file)).test[0]
        setting = load_setting("digits", str(file))
        assert set(setting.test_images[setting.is_ood].flat) == {value}


def test_the_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(caching, "MEMORY_BYTES", 250)
    monkeypatch.setattr(caching, "_kept", {})
    built = []
    for key in "abacab":
        caching.in_memory(key, lambda key=key: built.append(key) or np.zeros(100, np.uint8))
    assert "".join(built) == "abcb"


def test_a_class_without_training_images_is_not_known_and_a_known_image_is_not_unknown(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 4, 4), np.uint8)
    known = {"x_train": images[:20], "y_train": ["a", "b"] * 10}
    np.savez(tmp_path / "known.npz", **known, x_test=images[20:29], y_test=["a", "b", "dented"] * 3)
    np.savez(tmp_path / "other.npz", images=images[[0, 1, 20, *range(30, 40)]])
    setting = load_setting(f"{tmp_path}/known.npz", f"{tmp_path}/other.npz")
    assert (len(setting.train_images), (~setting.is_ood).sum(), setting.is_ood.sum()) == (20, 6, 10)
    assert "dented" in setting.note
    assert "3 unknown image(s)" in setting.note
    assert load_setting(f"{tmp_path}/known.npz", f"{tmp_path}/known.npz:dented").is_ood.sum() == 3
    with pytest.raises(InputError, match="class dented"):
        load_setting(f"{tmp_path}/known.npz:a,dented", f"{tmp_path}/other.npz")


def test_a_changed_setting_checks_itself(digits):
    with pytest.raises(InputError, match="class 4 of digits:0-4"):
        replace(digits, train_labels=digits.train_labels % 4)
    with pytest.raises(InputError, match="also among the unknown"):
        replace(digits, test_images=digits.train_images[np.arange(len(digits.is_ood)) % 9])
    with pytest.raises(InputError, match="one label"):
        replace(digits, train_images=digits.train_images[:9])
