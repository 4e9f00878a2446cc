"""Noise in the published layouts of the papers' data sets, at a hundredth of their sizes."""

import io
import pickle
import struct

import lmdb
import numpy as np
import scipy.io
from PIL import Image

from ood_lib.data.catalogue import KNOWN_SETS
from ood_lib.data.corruptions import CORRUPTIONS, PUBLISHED_FOLDERS

SHRINK = 100
RANDOM = np.random.default_rng(0)


def noise(count, *shape):
    return RANDOM.integers(256, size=(count, *shape), dtype=np.uint8)


def splits(name, classes, *shape):
    """The training and the test split, each as images and labels."""
    counts = (size // SHRINK for size in KNOWN_SETS[name].sizes)
    return [(noise(count, *shape), np.arange(count) % classes) for count in counts]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def encoded(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_images(root, names, side=40):
    for name, image in zip(names, noise(len(names), side, side, 3), strict=True):
        write(root / name, encoded(image))


def write_idx(folder, name, prefixes, classes, first=0):
    for prefix, (images, labels) in zip(prefixes, splits(name, classes, 28, 28), strict=True):
        for kind, array in (("images-idx3", images), ("labels-idx1", np.uint8(labels + first))):
            header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
            write(folder / f"{prefix}-{kind}-ubyte", header + array.tobytes())


def write_batch(path, images, labels, key="labels"):
    write(path, pickle.dumps({"data": images.reshape(len(images), -1), key: labels.tolist()}))


def write_cifar(root):
    (images, labels), test = splits("cifar10", 10, 3, 32, 32)
    for number, rows in enumerate(np.split(np.arange(len(images)), 5), start=1):
        write_batch(root / f"cifar-10-batches-py/data_batch_{number}", images[rows], labels[rows])
    write_batch(root / "cifar-10-batches-py/test_batch", *test)
    write(root / "cifar-10-batches-py/batches.meta", pickle.dumps({"label_names": [*"abcdefghij"]}))
    for split, part in zip(("train", "test"), splits("cifar100", 100, 3, 32, 32), strict=True):
        write_batch(root / "cifar-100-python" / split, *part, "fine_labels")
    names = {"fine_label_names": [f"kind{number}" for number in range(100)]}
    write(root / "cifar-100-python/meta", pickle.dumps(names))
    for name, classes in (("cifar10", 10), ("cifar100", 100)):
        (folder := root / PUBLISHED_FOLDERS[name]).mkdir()
        np.save(folder / "labels.npy", np.tile(np.arange(100) % classes, 5))
        for corruption in CORRUPTIONS:
            np.save(folder / f"{corruption}.npy", noise(500, 32, 32, 3))
    _, (images, labels) = splits("cifar10.1", 10, 32, 32, 3)
    np.save(root / "cifar10.1_v6_data.npy", images)
    np.save(root / "cifar10.1_v6_labels.npy", labels)


def write_photos(root):
    # A hundredth of the classes too, where a class would otherwise have under one test image.
    for name, part in zip(
        ("train_data_batch_1", "val_data"), splits("imagenet", 10, 3072), strict=True
    ):
        write_batch(root / "imagenet32" / name, part[0], part[1] + 1)
    write_images(root, [f"objectnet-1.0/images/c{i % 3}/{i}.png" for i in range(500)])
    write_images(root, [f"tiny-imagenet-200/train/n{i % 2}/images/{i}.JPEG" for i in range(1000)])
    write_images(root, [f"tiny-imagenet-200/val/images/val_{i}.JPEG" for i in range(100)])
    lines = (f"val_{i}.JPEG\tn{i % 2}\t0\t0\t9\t9\n" for i in range(100))
    write(root / "tiny-imagenet-200/val/val_annotations.txt", "".join(lines))
    for folder in ("Imagenet_resize", "LSUN_resize"):
        write_images(root, [f"{folder}/{folder}/{i}.jpg" for i in range(100)], side=32)
    (root / "lsun").mkdir()
    with lmdb.open(str(root / "lsun/test_lmdb")) as database, database.begin(write=True) as writer:
        for index, image in enumerate(noise(100, 40, 40, 3)):
            writer.put(f"{index:040x}".encode(), encoded(image))
    write_images(root, [f"val_256/{i}.jpg" for i in range(365)])
    write(root / "places365_val.txt", "".join(f"{i}.jpg {i % 2}\n" for i in range(365)))
    write(root / "categories_places365.txt", "/a/airfield 0\n/a/arena 1")
    write_images(root, [f"dtd/dtd/images/c{i % 2}/{i}.jpg" for i in range(56)])
    for name in ("tin", "places365"):
        files = [f"{name}/test/{i}.jpg" for i in range(100)]
        write_images(root / "scood/images", files)
        lines = (f"{file} { {'sc_label': -1 if i % 10 else 3} }" for i, file in enumerate(files))
        write(root / f"scood/imglist/benchmark_cifar10/test_{name}.txt", "\n".join(lines))
    classes = (
        "backpack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"
    )
    for camera, count in (("amazon", 96), ("webcam", 30)):  # which are small as they are
        names = [
            f"office/{camera}/{kind}/{i}.jpg" for kind in classes.split() for i in range(count)
        ]
        write_images(root, names, side=16)


def write_medical(root):
    """The unknown lists are short, and have no split."""
    counts = {"known": 100, "other-domain": 60, "faulty": 20, "unseen": 20}
    for collection in ("nih", "padchest", "drd"):
        for name, count in counts.items():
            files = [f"{name}/{i}.jpg" for i in range(count)]
            write_images(folder := root / "medical" / collection, files)
            lines = (f"{file},{'ab'[i % 2]}\n" for i, file in enumerate(files))
            write(folder / f"{name}.csv", "path,label\n" + "".join(lines))


def write_all(root):
    write_idx(root / "MNIST/raw", "mnist", ("train", "t10k"), 10)
    write_idx(root / "FashionMNIST/raw", "fashion-mnist", ("train", "t10k"), 10)
    prefixes = "emnist-letters-train", "emnist-letters-test"
    write_idx(root / "EMNIST/raw", "emnist-letters", prefixes, 26, first=1)
    for split, (images, labels) in zip(
        ("train", "test"), splits("svhn", 10, 32, 32, 3), strict=True
    ):
        content = {"X": images.transpose(1, 2, 3, 0), "y": labels[:, None] + 1}
        scipy.io.savemat(root / f"{split}_32x32.mat", content)
    write_cifar(root)
    write_photos(root)
    write_medical(root)
