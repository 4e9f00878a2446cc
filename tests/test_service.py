"""A saved detector inside a service: uploads, threads, odd files and a disk that it may not use."""

import io
import shutil
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from ood_lib import CalibratedDetector, InputError, detect
from ood_lib.features.backbones import Backbone
from ood_lib.images.decode import pixels
from ood_lib.screening import gate


@pytest.fixture(scope="module")
def root(tmp_path_factory, digits, save_image):
    root = tmp_path_factory.mktemp("service")
    for index, (image, label) in enumerate(
        zip(digits.train_images, digits.train_labels, strict=True)
    ):
        save_image(image, root / f"train/{label}/{index}.png")
    for index, image in enumerate(digits.test_images[~digits.is_ood][:100]):
        save_image(image, root / f"new/{index:04}.png")
    detect(root / "train", root / "new", model="pixels").detector.save(root / "detector")
    return root


@pytest.fixture
def detector(root):
    return CalibratedDetector.load(root / "detector")


def test_an_upload_scores_as_its_file_and_is_not_kept(root, detector, tmp_path, empty_cache):
    large = Image.open(root / "new/0000.png").resize((900, 600), Image.Resampling.BICUBIC)
    large.save(path := tmp_path / "upload.jpg")  # which is decoded at a fraction of its size
    cache, content = empty_cache(), path.read_bytes()
    (peeked := io.BytesIO(content)).read(4)
    with path.open("rb") as opened:
        forms = content, bytearray(content), peeked, opened, [content], [io.BytesIO(content)]
        scores = [detector.score(form, fpr=0.05).scores.item() for form in forms]
    detector.score(large, fpr=0.05)
    assert not list(cache.glob("features/pixels*"))
    assert set(scores) == {detector.score(path, fpr=0.05).scores.item()}


def test_a_cache_that_cannot_be_written_costs_no_answer(root, detector, monkeypatch):
    scores = detector.score(root / "new").scores
    monkeypatch.setenv("OOD_LIB_CACHE", str(root / "detector/below-a-file"))
    with pytest.warns(UserWarning, match="not cached"):
        np.testing.assert_array_equal(detector.score(root / "new").scores, scores)


def test_a_backbone_that_cannot_run_fails_the_load(root, monkeypatch):
    def without_weights(*_):
        raise InputError("no weights")

    monkeypatch.setattr(Backbone, "encode", without_weights)
    with pytest.raises(InputError, match="no weights"):
        CalibratedDetector.load(root / "detector")


def test_threads_leave_the_warning_filters_as_they_were(root, detector):
    uploads = [file.read_bytes() for file in sorted((root / "new").iterdir())[:40]]
    alone = detector.score(uploads[0], fpr=0.05).scores.item()
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda upload: detector.score(upload, fpr=0.05), uploads))
    assert warnings.filters == before
    assert results[0].scores.item() == pytest.approx(alone)


def animation():
    frames = [Image.new("L", (8, 8), level) for level in (0, 255)]
    frames[0].save(content := io.BytesIO(), "gif", save_all=True, append_images=frames[1:])
    return content.getvalue()


@pytest.mark.filterwarnings("ignore:.*more frames")
@pytest.mark.parametrize(
    ("name", "content", "is_clear"),
    [
        ("README.txt", b"Taken on Monday.", True),
        ("cut.png", b"\x89PNG\r\n", False),
        ("clip.mp4", b"a video", False),
        ("moving.gif", animation(), False),
    ],
)
def test_what_was_not_scored_never_passes(root, tmp_path, name, content, is_clear):
    new = shutil.copytree(root / "new", tmp_path / "new")
    (new / name).write_bytes(content)
    result = detect(root / "train", new, model="pixels")
    assert (result.outcome == "clear") == is_clear
    assert bool(result._facts.unread) != is_clear


def test_a_blank_image_that_is_named_as_a_mask_is_scored(root, detector, tmp_path):
    new = shutil.copytree(root / "new", tmp_path / "new")
    for name, level in (("shipping_label.png", 255), ("0003_b.png", 0)):
        Image.new("L", (8, 8), level).save(new / name)
    assert np.isfinite(detector.score(new, fpr=0.05).scores).sum() == 102


@pytest.mark.parametrize("mode", ["RGB", "P", "LA"])
def test_a_huge_image_is_never_copied_whole(tmp_path, mode):
    small = Image.linear_gradient("L").resize((50, 40)).convert(mode)
    small.resize((5000, 4000), Image.Resampling.NEAREST).save(path := tmp_path / "a.png")
    tracemalloc.start()
    found = pixels(path, 20, 25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # of 60 MB for one copy
    expected = np.asarray(small.convert("RGB").resize((25, 20)), float)
    assert np.abs(found - expected).max() < 3


def test_a_saved_detector_gives_a_batch_the_flags_of_detect(digits, tmp_path):
    known = digits.train_images, digits.train_labels
    groups = np.arange(len(digits.train_labels)) // 2, None
    first, later = digits.test_images[:50], digits.test_images[50:200]
    detect(known, first, groups=groups, model="pixels", seed=3).detector.save(tmp_path / "saved")
    found = CalibratedDetector.load(tmp_path / "saved").score(later, fdr=0.1)
    expected = detect(known, later, groups=groups, model="pixels", seed=3)
    pd.testing.assert_frame_equal(found.table, expected.table)
    assert (found.verdict, found.flagged.sum() > 50) == (expected.verdict, True)


def test_at_an_fpr_an_image_gets_the_same_answer_in_any_company(digits, detector):
    zeros = digits.test_images[digits.test_labels == 0][:40]
    images = np.concatenate([zeros, zeros // 2 + 100, digits.test_images[:40]])
    together = detector.score(images, fpr=0.05)
    alone = [detector.score(image[None], fpr=0.05) for image in images[::6]]
    assert together.p_values[::6] == pytest.approx([each.p_values.item() for each in alone])
    outcomes = np.where(together.flagged[::6], "flagged", "passed").tolist()
    assert [each.outcome for each in alone] == outcomes
    assert len(set(outcomes)) == 2
    assert detector.score(images[:1], fpr=0.001).outcome == "undecided"  # as none could be flagged


def test_an_image_alone_scores_no_less_than_its_distance_to_the_nearest_known_one_says():
    random, labels = np.random.default_rng(0), np.arange(200) % 4
    known = random.normal(size=(4, 30))[labels] + random.normal(size=(200, 30))
    later = np.r_[known[:50] + 0.3, random.normal(size=(50, 30)), -known[:50]]
    scores = detect(known, later[:1], labels=labels).detector.score(later, fpr=0.05).scores
    search = NearestNeighbors(n_neighbors=1).fit(normalize(known))
    own, distances = search.kneighbors()[0], search.kneighbors(normalize(later))[0][:, 0]
    floor = (distances - own.mean()) / max(own.std(), gate.LEAST_DEVIATION) - gate.HEAD_START
    assert (scores >= floor - 1e-3).all()
    assert np.isclose(scores, floor, atol=1e-3).any()


def test_the_sensitivity_for_single_images_does_not_depend_on_their_company(digits, detector):
    zeros = digits.test_images[digits.test_labels == 0]
    assert detector.score(zeros[:1], fpr=0.05).sensitivity > 0.5
    assert (
        detector.score(zeros, fpr=0.05).sensitivity
        == detector.score(zeros[:1], fpr=0.05).sensitivity
    )
