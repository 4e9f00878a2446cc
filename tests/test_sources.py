import gzip
import hashlib
import os
import pickle
import struct
import urllib.request

import numpy as np
import pytest
import scipy.io
import torchvision

from ood_lib import InputError, load_setting
from ood_lib.data import catalogue, sources
from ood_lib.data.download import download
from ood_lib.data.sources import load_source

pytestmark = pytest.mark.filterwarnings("ignore:.*partial copy")
RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (10, 28, 28), np.uint8)
COLOUR = RANDOM.integers(0, 256, (10, 32, 32, 3), np.uint8)
LABELS = np.arange(10)


def no_download(*_, **__):
    raise InputError("Tests download nothing.")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("OOD_LIB_DATA", str(tmp_path))
    monkeypatch.setattr(catalogue, "DEBIAN_FOLDER", tmp_path / "debian")
    monkeypatch.setattr(sources, "download", no_download)
    return tmp_path


def write_idx(folder, prefixes, labels=LABELS, zipped=False):
    folder.mkdir(parents=True)
    for prefix in prefixes:
        for name, array in (("images-idx3", GREY), ("labels-idx1", labels.astype(np.uint8))):
            content = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
            content += array.tobytes()
            path = folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)


def write_cifar(folder, batches, label_key, meta, names_key):
    folder.mkdir()
    rows = COLOUR.transpose(0, 3, 1, 2).reshape(10, -1)
    for name in batches:
        (folder / name).write_bytes(pickle.dumps({"data": rows, label_key: LABELS.tolist()}, 4))
    (folder / meta).write_bytes(pickle.dumps({names_key: list("abcdefghij")}, 4))


def write_mnist(data):
    write_idx(data / "MNIST/raw", ["train", "t10k"])


def write_cifar10(data):
    batches = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    write_cifar(data / "cifar-10-batches-py", batches, "labels", "batches.meta", "label_names")


def write_svhn(data):
    for split in ("train", "test"):
        content = {"X": COLOUR.transpose(1, 2, 3, 0), "y": LABELS[:, None] + 1}
        scipy.io.savemat(data / f"{split}_32x32.mat", content)


def write_npz(data):
    np.savez(data / "cifar10.npz", train_images=COLOUR, train_labels=LABELS)


def test_mnist_reads_as_in_torchvision(data):
    write_mnist(data)
    theirs, ours = torchvision.datasets.MNIST(data), load_source("mnist")
    np.testing.assert_array_equal(ours.train[0][..., 0], theirs.data)
    np.testing.assert_array_equal(ours.train[1], theirs.targets)


def test_debians_gzipped_copy_is_found(data):
    write_idx(data / "debian/fashion-mnist", ["train", "t10k"], zipped=True)
    np.testing.assert_array_equal(load_source("fashion-mnist").test[0][..., 0], GREY)


def test_emnist_letters_are_turned_upright(data):
    write_idx(data / "EMNIST/raw", ["emnist-letters-train", "emnist-letters-test"], LABELS + 1)
    source = load_source("emnist-letters")
    np.testing.assert_array_equal(source.train[0][0, ..., 0], GREY[0].T)
    assert source.class_names[source.train[1][0]] == "a"


def test_cifar(data):
    write_cifar10(data)
    write_cifar(
        data / "cifar-100-python", ["train", "test"], "fine_labels", "meta", "fine_label_names"
    )
    for name, batches in (("cifar10", 5), ("cifar100", 1)):
        source = load_source(name)
        np.testing.assert_array_equal(source.train[0], np.concatenate([COLOUR] * batches))
        assert source.class_names[2] == "c"


def test_svhn_calls_ten_zero(data):
    write_svhn(data)
    images, labels = load_source("svhn").test
    np.testing.assert_array_equal(images, COLOUR)
    assert labels.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]


def test_a_partial_copy_is_reported_with_its_size(data):
    write_mnist(data)
    with pytest.warns(UserWarning, match="10 of 60,000 training images"):
        assert "partial" in load_source("mnist").note


@pytest.mark.parametrize(
    ("write", "name", "file"),
    [
        (write_mnist, "mnist", "MNIST/raw/train-images-idx3-ubyte"),
        (write_cifar10, "cifar10", "cifar-10-batches-py/data_batch_3"),
        (write_svhn, "svhn", "test_32x32.mat"),
        (write_npz, "cifar10", "cifar10.npz"),
    ],
)
@pytest.mark.parametrize("kept", [0, 3000])
def test_a_truncated_file_is_named(data, write, name, file, kept):
    write(data)
    (data / file).write_bytes((data / file).read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{file.split('/')[-1]}.*truncated"):
        load_source(name)


def test_a_missing_file_is_named(data):
    write_mnist(data)
    (data / "MNIST/raw/t10k-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="t10k-labels-idx1-ubyte is missing"):
        load_source("mnist")


def test_a_pickle_cannot_run_code(data):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(data / "ran"),)

    write_cifar10(data)
    (data / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="asks to run"):
        load_source("cifar10")
    assert not (data / "ran").exists()


def test_an_absent_set_is_downloaded_or_the_failure_explained(data, monkeypatch):
    def offline(root, download):
        raise RuntimeError("no network")

    monkeypatch.setattr(sources, "download", download)
    monkeypatch.setattr(torchvision.datasets, "MNIST", offline)
    with pytest.raises(InputError, match="download failed.*OOD_LIB_DATA"):
        load_source("mnist")
    monkeypatch.setattr(torchvision.datasets, "MNIST", lambda root, download: write_mnist(root))
    assert len(load_source("mnist").train[0]) == 10


@pytest.fixture
def mirror(tmp_path_factory, monkeypatch):
    """torchvision's own downloader, pointed at a local folder."""
    folder = tmp_path_factory.mktemp("mirror") / "mnist"
    write_idx(folder, ["train", "t10k"], zipped=True)
    files = [(p.name, hashlib.md5(p.read_bytes()).hexdigest()) for p in sorted(folder.iterdir())]
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"{folder.as_uri()}/"])
    monkeypatch.setattr(torchvision.datasets.MNIST, "resources", files)
    monkeypatch.setattr(torchvision.datasets.utils, "_urlretrieve", urllib.request.urlretrieve)
    monkeypatch.setattr(sources, "download", download)
    return [folder / name for name, _ in files]


def test_an_interrupted_download_is_continued(data, mirror):
    whole = mirror[-1].read_bytes()
    mirror[-1].write_bytes(whole[:20])
    with pytest.raises(InputError, match="download failed. Run again"):
        load_source("mnist")
    assert catalogue.KNOWN_SETS["mnist"].locate() is None
    (data / ".mnist.download/MNIST/raw" / mirror[-1].stem).write_bytes(b"half unpacked")
    mirror[-1].write_bytes(whole)
    for fetched in mirror[:-1]:
        fetched.unlink()
    np.testing.assert_array_equal(load_source("mnist").train[1], LABELS)
    assert not (data / ".mnist.download").exists()


def test_a_copy_that_was_cut_short_is_mended_and_its_sound_files_stay(data, mirror):
    write_idx(data / "MNIST/raw", ["train"], LABELS[::-1])
    (data / "MNIST/raw/train-images-idx3-ubyte").write_bytes(b"\0\0\x08\3")
    source = load_source("mnist")
    np.testing.assert_array_equal(source.train[0][..., 0], GREY)
    np.testing.assert_array_equal([source.train[1], source.test[1]], [LABELS[::-1], LABELS])


@pytest.mark.parametrize("resize", [None, "box"])
def test_both_sides_of_a_setting_are_read_by_the_known_scale(data, save_image, monkeypatch, resize):
    for index, image in enumerate(GREY.astype(np.uint16)):
        split = "Training" if index < 6 else "Testing"
        save_image(image * 16, data / f"known+1/{split}/{index % 2}/{index}.png")
        save_image(image * 4, data / f"dark/{index}.png")
    monkeypatch.setenv("HOME", str(data))
    with pytest.warns(UserWarning, match="known images have 16-bit values from 0 to 4095"):
        setting = load_setting("~/known+1", "~/dark", resize=resize)
    assert setting.train_labels.tolist() == list("000111")
    np.testing.assert_array_equal(setting.train_images[..., 0], GREY[[0, 2, 4, 1, 3, 5]])
    assert setting.test_images[setting.is_ood].max() == 63


@pytest.mark.filterwarnings("ignore:.*no usual range")
@pytest.mark.parametrize(
    "arrays",
    [
        {"train_images": COLOUR, "train_labels": LABELS[:, None], "test_images": COLOUR},
        {"x_train": COLOUR / 255, "y_train": LABELS, "x_test": COLOUR / 255, "y_test": LABELS},
        {"X_train": COLOUR.transpose(0, 3, 1, 2), "Y_train": LABELS, "X_test": COLOUR},
        {"x_train": (COLOUR - 120.0) / 60, "y_train": LABELS, "x_test": (COLOUR - 120.0) / 60},
    ],
)
def test_npz_layouts_give_the_same_images(data, arrays):
    np.savez(data / "own.npz", **arrays)
    images, labels = load_source(str(data / "own.npz")).train
    np.testing.assert_array_equal(images, COLOUR)
    np.testing.assert_array_equal(labels, LABELS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": COLOUR, "kinds": LABELS % 2}, "no column named label, but kinds"),
        ({"images": COLOUR, "labels": LABELS[:3]}, "10 images but 3 labels"),
        ({"images": COLOUR, "labels": LABELS.astype(object)}, "Python objects"),
    ],
)
def test_bad_npz(data, arrays, message):
    np.savez(data / "own.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_source(str(data / "own.npz"))


def test_a_folder_takes_its_commonest_size_and_stays_grey(data, save_image):
    for index, image in enumerate(GREY):
        save_image(image[: 28 if index else 9], data / f"own/{'ab'[index % 2]}/{index}.png")
    (data / "own/a/notes.txt").write_text("not an image")
    with pytest.warns(UserWarning, match="notes.txt"):
        source = load_source(str(data / "own"))
    assert source.train[0].shape == (6, 28, 28, 1)
    assert sorted(source.test[1]) == ["a", "a", "b", "b"]
