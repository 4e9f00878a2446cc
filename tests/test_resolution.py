import html
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from ood_lib import CalibratedDetector, detect
from ood_lib.images.resizing import resize
from ood_lib.screening import resolution

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # read from the results
PHOTO = load_sample_image("china.jpg")


def crops(count, seed, side=96):
    corners = np.random.default_rng(seed).integers((150, 0), (330, 540), size=(count, 2))
    return np.stack([PHOTO[y : y + side, x : x + side] for y, x in corners])


def shrunk(images, method="bicubic", side=32):
    return resize(images, side, side, method)


ORIGINALS = crops(80, seed=1)
TRAIN, CLEAN = shrunk(crops(120, seed=0)), shrunk(ORIGINALS)


def artefact(result):
    return "".join(text for text in result.warnings if "artefact" in text)


@pytest.fixture(scope="module")
def detector():
    return detect(TRAIN, CLEAN, model="pixels").detector


@pytest.mark.parametrize("changed", [80, 40])
@pytest.mark.parametrize(
    ("images", "words"),
    [
        (shrunk(ORIGINALS, "nearest"), "fine detail"),
        (shrunk(ORIGINALS, "bilinear-aliased"), "fine detail"),
        (shrunk(shrunk(ORIGINALS, side=16), "nearest"), "fine detail"),
        *((shrunk(shrunk(ORIGINALS, side=side)), "fine detail") for side in (8, 10, 12, 16, 24)),
        (shrunk(ORIGINALS, side=48), "another resolution (48 \N{MULTIPLICATION SIGN} 48 pixels)"),
    ],
)
def test_a_batch_resized_in_another_way_is_warned_of(detector, images, words, changed):
    assert words in artefact(detector.score([*images[:changed], *CLEAN[changed:]]))


def test_aliased_training_images_are_warned_of():
    result = detect(shrunk(crops(120, seed=0), "nearest"), CLEAN, model="pixels")
    assert "fine detail" in artefact(result)


def test_other_content_is_not_warned_of(detector, digits):
    blank = np.arange(80, dtype=np.uint8)[:, None, None, None] + np.zeros_like(CLEAN)
    for batch in (CLEAN, CLEAN[:1], 255 - CLEAN // 2, blank, shrunk(ORIGINALS, "lanczos")):
        assert not artefact(detector.score(batch))
    result = detect(digits.train_images, digits.test_images[digits.is_ood], model="pixels")
    assert not artefact(result)


def test_sizes_may_vary_on_both_sides_and_photos_may_stand_upright():
    def assorted(seed, smallest, largest):
        sides = np.random.default_rng(seed).integers(smallest, largest, 100)
        return [
            crop[:side, : side // 2] for crop, side in zip(crops(100, seed), sides, strict=True)
        ]

    upright = [image.transpose(1, 0, 2) for image in assorted(1, 48, 96)]
    result = detect(assorted(0, 48, 96), upright, model="pixels")
    assert not artefact(result)
    assert "another resolution (such as" in artefact(result.detector.score(assorted(1, 20, 60)))


def test_a_large_jpeg_has_its_stored_size_and_the_measures_of_its_pixels(tmp_path, save_image):
    mosaic = np.tile(PHOTO, (3, 3, 1))
    jpeg = save_image(mosaic, tmp_path / "large.jpg", quality=90)
    from_file, decoded = map(resolution.measure, (jpeg, np.asarray(Image.open(jpeg))))
    assert list(from_file[:2]) == [1920, 1281]
    np.testing.assert_allclose(from_file, decoded, atol=0.065)


def test_the_command_the_report_and_a_saved_detector_warn(cli, tmp_path, save_image):
    for folder, images in (("train", TRAIN), ("new", shrunk(ORIGINALS, "nearest"))):
        for index, image in enumerate(images):
            save_image(image, tmp_path / folder / f"{index}.png")
    train, new, out, saved = (tmp_path / name for name in ("train", "new", "out", "saved"))
    with pytest.warns(UserWarning, match="artefact"):
        cli("detect", train, new, "--out", out, "--model", "pixels", "--save", saved)
    shutil.rmtree(train)
    later = CalibratedDetector.load(saved)
    warning = artefact(later.score(new))
    assert "without antialiasing" in warning
    assert warning in html.unescape((out / "report.html").read_text("utf-8"))
    assert "the new image has another resolution" in artefact(later.score(ORIGINALS[:1]))


def test_only_a_sample_is_measured_only_once_and_no_flag_changes(monkeypatch, empty_cache):
    measured, measure = [], resolution.measure
    monkeypatch.setattr(resolution, "measure", lambda image: measured.append(1) or measure(image))
    monkeypatch.setattr(resolution, "SAMPLE_SIZE", 30)
    aliased = shrunk(ORIGINALS, "nearest")
    first, second = (detect(TRAIN, aliased, model="pixels") for _ in range(2))
    assert len(measured) == 60
    assert artefact(first) == artefact(second) != ""
    monkeypatch.setattr(resolution, "SAMPLE_SIZE", 0)
    unchecked = detect(TRAIN, aliased, model="pixels")
    assert not artefact(unchecked)
    assert unchecked.table.equals(first.table)
