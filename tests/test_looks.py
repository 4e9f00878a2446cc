"""A new camera is told from a new kind."""

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.datasets import load_sample_image

from ood_lib import detect, load_setting
from ood_lib.images.reading import read_table
from ood_lib.metrics import auroc
from ood_lib.screening.changes import describe_changes


@pytest.fixture(scope="module")
def digits():
    data = load_setting("digits:0-5", "digits:7,8")
    known = data.test_images[~data.is_ood], data.test_labels[~data.is_ood]
    return (data.train_images, data.train_labels), known, data.test_images[data.is_ood]


def foggy(images):
    return (0.7 * images + 70).astype(np.uint8)


@pytest.mark.parametrize("detector", [None, "knn"])
def test_a_look_and_a_kind_in_one_batch_are_counted_apart(digits, detector, tmp_path):
    train, (known, _), unknown = digits
    batch = np.r_[known[:120], foggy(known[120:180]), unknown[:30]]
    result = detect(train, batch, model="pixels", detector=detector, out=tmp_path)
    plain, look, kind = np.split(result.causes, [120, 180])
    assert np.mean(plain == "") > 0.9
    assert np.mean(look != "") > 0.75
    assert np.mean(look[look != ""] == "look") > 0.9
    assert "look" not in kind
    assert ((result.causes != "") == result.flagged).all()
    assert "known classes in a new look" in result.verdict
    assert "brighter" in result.verdict
    if detector is None:  # kNN is too weak to flag the kind
        assert np.mean(kind == "kind") > 0.8
    assert (result.summary()["rate"], "No error rate" in result.verdict) == (None, True)
    assert result.summary()["causes"]["look"] == np.sum(result.causes == "look")
    assert (tmp_path / "kinds.csv").read_text().count(",look") == np.sum(result.causes == "look")


def test_a_new_kind_ranks_above_known_classes_when_all_have_the_new_look(digits):
    train, (known, _), unknown = digits
    result = detect(train, foggy(np.r_[known[:150], unknown[:20]]), model="pixels")
    assert auroc(np.arange(170) >= 150, result.scores) > 0.95
    assert (result.summary()["rate"], "at most" in result.verdict) == (None, False)


def test_two_new_kinds_are_no_look(digits):
    train, (known, _), unknown = digits
    assert "look" not in detect(train, np.r_[known[:120], unknown[:80]], model="pixels").causes


def test_strangers_among_many_small_classes_are_found_and_are_no_look():
    random, labels = np.random.default_rng(0), np.arange(1000) // 2
    centres = random.normal(size=(550, 64))
    known, batch = (
        centres[rows] + 0.3 * random.normal(size=(len(rows), 64))
        for rows in (labels, np.arange(250, 550))
    )
    result = detect(known, batch, labels=labels)
    assert result.flagged[-50:].all()
    assert "look" not in result.causes


def test_after_a_review_of_ten_images_the_look_is_known(digits):
    train, (known, labels), unknown = digits
    batch = np.r_[known[:100], foggy(known[100:160]), unknown[:30]]
    confirmed = foggy(known[160:170]), labels[160:170]
    result = detect(train, batch, model="pixels", confirmed=confirmed)
    assert result.flagged[100:160].mean() < 0.1 < 0.7 < result.flagged[160:].mean()
    assert result.summary()["rate"] is None


def compressed(image):
    image.save(content := io.BytesIO(), "jpeg", quality=10)
    return Image.open(content)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda image: image, None),
        (lambda image: image.filter(ImageFilter.GaussianBlur(1.5)), "blurrier"),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.6), "darker"),
        (lambda image: ImageEnhance.Color(image).enhance(0.1), "paler in colour"),
        (lambda image: image.resize((64, 64)), "lower in resolution"),
        (compressed, "more compressed"),
    ],
)
def test_what_changed_is_named(change, word):
    photo = Image.fromarray(load_sample_image("flower.jpg"))
    crops = [photo.crop((left, 131, left + 128, 259)) for left in range(163, 363, 20)]
    changes = describe_changes(
        read_table(list(map(change, crops)), "new"), read_table(crops, "old")
    )
    assert word in changes if word else changes == []


@pytest.mark.parametrize("seed", range(6))
def test_new_kinds_beside_two_known_classes_are_no_look(seed):
    first, second, *others = np.random.default_rng(seed).permutation(10)[:4]
    data = load_setting(
        f"digits:{first},{second}", f"digits:{others[0]},{others[1]}", test_size=100
    )
    result = detect((data.train_images, data.train_labels), data.test_images, model="pixels")
    assert "look" not in result.causes
    assert auroc(data.is_ood, result.scores) > 0.9
