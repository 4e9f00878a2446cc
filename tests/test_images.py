"""The same images in any container, type, range and axis order: the same scores, or a message."""

import io
import itertools
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from ood_lib import KNN, CalibratedDetector, Detector, InputError, detect, load
from ood_lib.features.extraction import extract_features
from ood_lib.features.finding import frozen
from ood_lib.images.decode import pixels
from ood_lib.images.reading import read_table
from ood_lib.images.review import read_review
from ood_lib.images.table import ImageTable

COLOUR = np.random.default_rng(0).integers(0, 256, (30, 8, 10, 3), np.uint8)
COLOUR[:, 0], COLOUR[:, 1] = 0, 255  # so that a range of no usual kind can be told
GREY, LABELS = COLOUR[..., :1], np.arange(30) % 2
CPU, MODELS = torch.device("cpu"), st.sampled_from([None, "pixels"])

USUAL = {
    "uint8": lambda x: x.astype(np.uint8),
    "int64": lambda x: x,
    "0-255": lambda x: x.astype(np.float32),
    "0-1": lambda x: x / 255,
    "16 bits": lambda x: np.uint16(x * 257),
}
UNUSUAL = {
    "12 bits": lambda x: np.uint16(np.rint(x * 4095 / 255)),
    "10 bits": lambda x: np.uint16(x * 4 + x // 64),
    "thermal": lambda x: np.uint16(x * 3 + 29_000),
    "signed": lambda x: np.int16(x * 8 - 1000),
    "32 bits": lambda x: np.int32(x * 2**20),
    "normalised": lambda x: np.float32((x / 255 - 0.45) / 0.22),
    "tiny": lambda x: x * 1e-6,
}
VALUES = USUAL | UNUSUAL
AXES = {
    "last": lambda x: x,
    "first": lambda x: x.transpose(0, 3, 1, 2),
    "none if grey": lambda x: x[..., 0] if x.shape[3] == 1 else x,
}


def rows(images):
    return [{"label": label, "image": image} for image, label in zip(images, LABELS, strict=False)]


IN_MEMORY = {
    "array": lambda x: x,
    "tensor": torch.tensor,
    "list": list,
    "generator": lambda x: (image for image in x),
    "pair": lambda x: (x, LABELS[: len(x), None]),
    "pairs": lambda x: list(zip(x, LABELS, strict=False)),
    "dicts": rows,
    "columns": lambda x: {"pixel_values": x, "labels": LABELS[: len(x)]},
    "frame": lambda x: pd.DataFrame(rows(x), index=range(len(x), 0, -1)),
    "loader": lambda x: DataLoader(rows(x.copy()), 7, shuffle=True, drop_last=True),
}
ON_DISK = ("folder", "zip", "csv", "paths", "stack", "npz")


def write(kind, images, folder):
    if kind == "npz":
        np.savez(folder / "a.npz", images=images, labels=LABELS[: len(images)])
        return folder / "a.npz"
    paths = [folder / "images" / f"{index:02}.tif" for index in range(len(images))]
    paths[0].parent.mkdir()
    shade = "rgb" if images.shape[3] == 3 else "minisblack"
    for image, path in zip(images, paths, strict=True):
        is_stack = kind == "stack"
        target = paths[0] if is_stack else path
        tifffile.imwrite(target, image.squeeze(), photometric=shade, append=is_stack)
    if kind == "zip":
        return shutil.make_archive(folder / "a", "zip", folder / "images")
    if kind == "csv":
        (folder / "a.csv").write_text("\n".join(["path", *(f"images/{p.name}" for p in paths)]))
        return folder / "a.csv"
    return pd.Series(paths) if kind == "paths" else folder / "images"


def forms(containers):
    return st.tuples(st.sampled_from(list(containers)), st.sampled_from(list(AXES)))


@st.composite
def two_ranges(draw):
    known = draw(st.sampled_from(list(VALUES)))
    return known, draw(st.just(known) | st.sampled_from(list(VALUES)))


def held(images, values, form, new_folder):
    container, axes = form
    stored = VALUES[values](images.astype(np.int64))
    if container in ON_DISK:
        return write(container, stored, new_folder("images"))
    return IN_MEMORY[container](AXES[axes](stored))


def pictures_of(collection):
    return np.array([pixels(picture, 8, 10) for picture in collection.pictures])


class Nearest(Detector):
    needs_labels = False

    def _fit(self, inputs, targets, batch):
        self.known_ = inputs.flatten(1)

    def _score(self, inputs):
        return torch.cdist(inputs.flatten(1).double(), self.known_.double()).amin(1)


def told(call):
    """The result or None, and what the user was told."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return call(), " ".join(str(each.message) for each in caught)
        except InputError as error:
            return None, str(error)


@settings(max_examples=100)
@given(st.sampled_from([1, 3]), two_ranges(), *[forms([*IN_MEMORY, *ON_DISK])] * 2)
def test_detect_sees_the_same_pictures(tmp_path_factory, channels, ranges, known_form, new_form):
    images, folder = COLOUR[..., :channels], tmp_path_factory.mktemp
    known = read_table(held(images[:12], ranges[0], known_form, folder), "train")
    expected = np.broadcast_to(images, COLOUR.shape)
    np.testing.assert_array_equal(pictures_of(known), expected[:12])
    source = held(images[12:18], ranges[1], new_form, folder)
    new, refusal = told(lambda: read_table(source, "new", known=known))
    is_doubted = "same way" in refusal + "".join(new.warnings if new else [])
    assert not (is_doubted and ranges[0] == ranges[1])
    if not is_doubted or set(ranges) <= set(USUAL):
        np.testing.assert_array_equal(pictures_of(new), expected[12:18])


@settings(max_examples=100)
@given(st.sampled_from([1, 3]), two_ranges(), *[forms(IN_MEMORY)] * 2, MODELS)
def test_a_detector_gives_the_same_scores(channels, ranges, known_form, new_form, model):
    def scores(known, new):
        found = Nearest(model).fit(known).ood_score(new)
        return found / found.mean()  # values of no usual range reach a network as they are

    images = COLOUR[..., :channels]
    known = held(images[:20], ranges[0], known_form, None)
    found, message = told(lambda: scores(known, held(images[20:], ranges[1], new_form, None)))
    assert not ("same way" in message and ranges[0] == ranges[1])
    if "same way" not in message or set(ranges) <= set(USUAL):
        np.testing.assert_allclose(found, scores(images[:20], images[20:]), rtol=2e-3)


def test_8_bit_images_keep_the_fingerprints_of_the_first_release(tmp_path, save_image):
    path = save_image(COLOUR[0], tmp_path / "a.ppm")
    pictures = [*read_table(path, "train").pictures, *read_table(COLOUR[:1], "train").pictures]
    features = extract_features(pictures, frozen("pixels"), CPU)
    assert [each[:12] for each in features.fingerprints] == ["e188f089666a"] * 2


@pytest.mark.parametrize("stray", [1.5, 300, -7, 1e30])
def test_a_stray_pixel_changes_its_own_image_only(stray):
    images = COLOUR / 255
    images[0, 4, 4, 0] = stray
    np.testing.assert_array_equal(pictures_of(read_table(images, "train"))[1:], COLOUR[1:])
    detector = KNN().fit(COLOUR[::-1] // 2)
    np.testing.assert_allclose(detector.ood_score(images)[1:], detector.ood_score(COLOUR)[1:], 1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saved_detector_reads_a_dark_image_by_the_known_scale(tmp_path, save_image):
    bright, dark = np.uint16(GREY) * 16, GREY[:1] // 8
    file = save_image(np.uint16(dark[0]) * 16, tmp_path / "dark.png")
    detect(bright, bright[:9] // 2, model="pixels").detector.save(tmp_path / "calibrated")
    calibrated = CalibratedDetector.load(tmp_path / "calibrated")
    assert calibrated.score(file).scores == pytest.approx(calibrated.score(dark).scores)
    Nearest("pixels").fit(bright).save(tmp_path / "plain")
    expected = Nearest("pixels").fit(GREY).ood_score(dark)
    assert load(tmp_path / "plain").ood_score([file]) == pytest.approx(expected)


def test_noise_beyond_the_known_range_reaches_a_network_unchanged():
    noise = np.random.default_rng(0).normal(0.5, 1, GREY.shape)
    distances = np.linalg.norm((noise[:, None] - GREY / 255).reshape(30, 30, -1), axis=2)
    with pytest.warns(UserWarning, match="normalised with another range"):
        scores = KNN().fit(GREY).ood_score(noise)
    np.testing.assert_allclose(scores, np.sort(distances)[:, :8].mean(axis=1), rtol=1e-4)


@pytest.mark.parametrize("shape", [GREY.shape, (30, 80)])
def test_another_normalisation_is_warned_of(shape):
    unit = GREY.reshape(shape) / 255
    ways = [unit, unit * 2 - 1, (unit - 0.45) / 0.22]
    for (first, known), (second, new) in itertools.product(enumerate(ways), repeat=2):
        if len(shape) > 2 or 0 in (first, second):  # other vectors may be features of any range
            _, message = told(lambda: KNN().fit(known[:20]).ood_score(new[20:]))  # noqa: B023
            assert ("same way" in message) == (first != second)


def test_one_bright_normalised_image_is_not_doubted():
    bright = (GREY[:1] // 2 + 128) / 127.5 - 1
    assert told(lambda: KNN().fit(GREY / 127.5 - 1).ood_score(bright))[1] == ""


def test_three_axes():
    colour, grey = (read_table(images, "train") for images in (COLOUR, GREY))
    np.testing.assert_array_equal(read_table(COLOUR[0], "new", known=colour).pictures, COLOUR[:1])
    assert len(KNN().fit(COLOUR).ood_score(COLOUR[0])) == 1
    with pytest.raises(InputError, match=r"single image as \[image\]"):
        read_table(COLOUR[0].transpose(2, 0, 1), "new", known=colour)
    three = read_table(GREY[:3, ..., 0], "new", known=grey)
    assert (len(three.names), "read as grey" in three.warnings[0]) == (3, True)
    assert "last axis" in read_table(GREY[:, :, :8, 0].transpose(1, 2, 0), "train").warnings[0]
    with pytest.warns(UserWarning, match="not as a single image"):
        KNN().fit(COLOUR[0])


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize("container", [np.array, list])
@pytest.mark.parametrize("shape", [(30, 240), COLOUR.shape])
def test_a_bad_value_is_reported_where_the_user_put_it(bad, container, shape):
    images = COLOUR.reshape(shape) / 255
    new = images.copy()
    new[2].flat[5] = bad
    with pytest.raises(InputError, match="^new holds NaN.* index 2\\b"):
        detect(images, container(new), model="pixels" if len(shape) > 2 else None)


def test_a_backbone_takes_files_of_any_size_and_encoded_rows(tmp_path, save_image):
    images = [image[:, : 5 + index % 5] for index, image in enumerate(COLOUR)]
    paths = [save_image(image, tmp_path / f"{index}.png") for index, image in enumerate(images)]
    encoded = [{"image": {"bytes": path.read_bytes(), "path": "gone.png"}} for path in paths]
    opened = [Image.open(io.BytesIO(path.read_bytes())) for path in paths]
    expected = Nearest("pixels").fit(images).ood_score(COLOUR)
    for source in (pd.DataFrame({"Path": paths}), pd.DataFrame(encoded), opened):
        np.testing.assert_array_equal(Nearest("pixels").fit(source).ood_score(COLOUR), expected)
    with pytest.raises(InputError, match=r"images\[1\], .*gone.png: no such file"):
        Nearest("pixels").fit([paths[0], tmp_path / "gone.png"])


def test_new_images_need_no_usable_labels():
    with_masks = [(image, image[..., 0] > 9) for image in COLOUR]
    assert len(read_table(with_masks, "new", known=read_table(COLOUR, "train")).names) == 30
    with pytest.raises(InputError, match="one label an image"):
        read_table(with_masks, "train")


@pytest.mark.parametrize("kind", ["folder", "zip", "stack"])
def test_an_address_leads_back_to_its_picture(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(tmp_path))
    source = str(write(kind, np.uint16(GREY[:4]) * 16, tmp_path)).replace(str(tmp_path), "~")
    known = ImageTable.from_header(read_table(source, "train").to_header())
    np.testing.assert_array_equal(pictures_of(known)[..., :1], GREY[:4])
    relative = known.address(2).removeprefix(f"{tmp_path}/").replace("/", "\\")
    (tmp_path / "review.csv").write_text(f"path;label\n{relative};rust\nother.png;\n")
    addresses, labels = zip(*read_review("~/review.csv").items(), strict=True)
    assert (known.find(addresses), labels[0].label) == ([2], "rust")
