import io
import pickle
import shutil

import numpy as np
import pytest
import torchvision
from PIL import Image

from ood_lib import InputError, load_setting
from ood_lib.data import catalogue, settings
from ood_lib.data.outliers import load_outliers
from ood_lib.data.sources import load_source
from ood_lib.images.resizing import resize
from ood_lib.study.inventory import inventory

pytestmark = pytest.mark.filterwarnings("ignore:.*partial copy")
RANDOM = np.random.default_rng(0)
LARGE = RANDOM.integers(0, 256, (12, 80, 100, 3), np.uint8)
SMALL = RANDOM.integers(0, 256, (12, 32, 32, 3), np.uint8)
LABELS = np.arange(12) % 2


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("OOD_LIB_DATA", str(tmp_path))
    monkeypatch.setattr(catalogue, "DEBIAN_FOLDER", tmp_path / "debian")
    for downloader in ("Places365", "DTD", "CIFAR100"):
        monkeypatch.delattr(torchvision.datasets, downloader)
    np.savez(tmp_path / "known.npz", images=255 - SMALL, labels=LABELS)
    return tmp_path


@pytest.fixture
def write(data, save_image):
    """Without loss, whatever the suffix, so that pixels can be compared."""

    def write_images(pattern, images=LARGE):
        for index, image in enumerate(images):
            save_image(image, data / pattern.format(i=index, c=index % 2), format="PNG")

    return write_images


def unknown_side(name):
    setting = load_setting("known.npz", name, resize="nearest")
    return {image.tobytes() for image in setting.test_images[setting.is_ood]}


def shrunk(images):
    return {image.tobytes() for image in resize(images, 32, 32, "nearest")}


@pytest.mark.parametrize(
    ("name", "pattern", "rows"),
    [
        ("tiny-imagenet-odin", "Imagenet_resize/Imagenet_resize/{i}.jpg", slice(None)),
        ("lsun-odin", "LSUN_resize/LSUN_resize/{i}.jpg", slice(None)),
        ("lsun", "lsun/test/{i}.webp", slice(None)),
        ("lsun:room1", "lsun/room{c}/a/b/{i}.webp", slice(1, None, 2)),
        ("textures:banded1", "dtd/dtd/images/banded{c}/{i}.jpg", slice(1, None, 2)),
        ("textures:0", "dtd/images/banded{c}/{i}.jpg", slice(0, None, 2)),
        ("imagenet:n01", "imagenet/val/n0{c}/{i}.JPEG", slice(1, None, 2)),
    ],
)
def test_image_folders(data, write, name, pattern, rows):
    write(pattern)
    (data / pattern.format(i=0, c=0)).with_name(".directory").write_text("as in DTD")
    assert unknown_side(name) == shrunk(LARGE[rows])


def test_objectnet_loses_its_red_border(write):
    framed = np.zeros((12, 84, 104, 3), np.uint8) + np.uint8([255, 0, 0])
    framed[:, 2:-2, 2:-2] = LARGE
    write("objectnet-1.0/images/chair{c}/{i}.png", framed)
    assert unknown_side("objectnet") == shrunk(LARGE)
    with pytest.raises(InputError, match="test images only"):
        load_setting("objectnet", "digits")


def test_of_a_large_set_only_what_is_drawn_is_read(write, monkeypatch):
    write("imagenet/train/n0{c}/{i}.JPEG", RANDOM.integers(0, 256, (120, 9, 9, 3), np.uint8))
    write("imagenet/val/n0{c}/{i}.JPEG")
    options = {"train_size": 4, "test_size": 6, "ood_ratio": 0.5, "image_size": 32}
    read, original = [], Image.open
    with monkeypatch.context() as patch:
        patch.setattr(settings, "READ_WHOLE_UP_TO", 0)
        patch.setattr(Image, "open", lambda f, **k: read.append(f) or original(f, **k))
        setting = load_setting("imagenet", "digits", **options)
    assert len(read) == 4 + 100 + 3  # training images, spares for repeats, and test images
    assert setting.train_images.shape == (4, 32, 32, 3)
    assert sorted(setting.train_labels) == [0, 0, 1, 1]
    whole = load_setting("imagenet", "digits", **options)
    np.testing.assert_array_equal(setting.test_images, whole.test_images)
    np.testing.assert_array_equal(setting.test_labels, whole.test_labels)


@pytest.mark.parametrize("packed", ["npz", "pickle"])
def test_downsampled_imagenet(data, packed):
    for name, rows in (("train_data_batch_1", slice(8)), ("val_data", slice(8, 12))):
        images = SMALL[rows].transpose(0, 3, 1, 2).reshape(-1, 3072)
        batch = {"data": images, "labels": (LABELS[rows] + 1).tolist()}
        folder = data / (
            f"Imagenet32_{name.split('_')[0]}_npz" if packed == "npz" else "imagenet32"
        )
        folder.mkdir(exist_ok=True)
        if packed == "npz":
            np.savez(folder / name, **batch)
        else:
            (folder / name).write_bytes(pickle.dumps(batch, 3))
    source = load_source("imagenet")
    np.testing.assert_array_equal(source.train[0], SMALL[:8])
    np.testing.assert_array_equal(source.test[1], LABELS[8:])
    assert "32-pixel" in source.note


def test_tiny_imagenet_takes_its_labels_from_the_annotations(data, write):
    write("tiny-imagenet-200/train/n0{c}/images/{i}.JPEG", SMALL)
    (data / "tiny-imagenet-200/train/n00/n00_boxes.txt").write_text("0.JPEG\t0\t0\t63\t63\n")
    write("tiny-imagenet-200/val/images/val_{i}.JPEG")
    lines = [f"val_{i}.JPEG\tn0{int(i < 3)}\t0\t32\t44\t62\n" for i in range(12)]
    (data / "tiny-imagenet-200/val/val_annotations.txt").write_text("".join(lines))
    assert unknown_side("tiny-imagenet:n01") == shrunk(LARGE[:3])

    write("Imagenet_resize/Imagenet_resize/{i}.jpg")
    with pytest.raises(InputError, match="only an oracle"):
        load_outliers(
            "tiny-imagenet", load_setting("digits", "tiny-imagenet-odin"), count=1, seed=0
        )


def test_places365_in_torchvisions_layout(data, write):
    write("val_256/Places365_val_{i:08}.jpg")
    lines = [f"Places365_val_{i:08}.jpg {int(i < 3)}\n" for i in range(20)]
    (data / "places365_val.txt").write_text("".join(lines))
    (data / "categories_places365.txt").write_text("/a/airfield 0\n/a/arena/hockey 1")
    with pytest.warns(UserWarning, match="partial copy: 12 of 36,500 test images"):
        assert unknown_side("places365:arena-hockey") == shrunk(LARGE[:3])


def test_lsun_as_lmdb(data):
    lmdb = pytest.importorskip("lmdb")
    (data / "lsun").mkdir()
    with lmdb.open(str(data / "lsun/test_lmdb")) as database, database.begin(write=True) as writer:
        for index, image in enumerate(LARGE):
            Image.fromarray(image).save(file := io.BytesIO(), "WEBP", lossless=True)
            writer.put(f"{index:040x}".encode(), file.getvalue())
    assert unknown_side("lsun") == shrunk(LARGE)
    file = data / "lsun/test_lmdb/data.mdb"
    file.write_bytes(file.read_bytes()[:100_000])
    with pytest.raises(InputError, match="truncated"):
        unknown_side("lsun")


def test_cifar10_1(data):
    np.save(data / "cifar10.1_v6_data.npy", SMALL)
    np.save(data / "cifar10.1_v6_labels.npy", LABELS.astype(np.int32))
    assert unknown_side("cifar10.1:automobile") == shrunk(SMALL[1::2])


def test_sc_ood_lists_split_by_sc_label(data, write):
    write("scood/images/tin/test/{i}.JPEG")
    lists = data / "scood/imglist/benchmark_cifar10"
    lists.mkdir(parents=True)
    lines = [f"tin/test/{i}.JPEG { {'label': -1, 'sc_label': max(2 - i, -1)} }" for i in range(12)]
    (lists / "test_tin.txt").write_text("\n".join(lines))
    assert unknown_side("tiny-imagenet:joint") == shrunk(LARGE[:3])
    assert unknown_side("tiny-imagenet:disjoint") == shrunk(LARGE[3:])
    (lists / "test_cifar100.txt").write_text("\n".join(lines[3:]))
    with pytest.raises(InputError, match="no images for cifar100:joint"):
        unknown_side("cifar100:joint")


@pytest.mark.parametrize(
    "name", ["cifar10.1", "imagenet", "objectnet", "tiny-imagenet", "lsun-odin", "textures:joint"]
)
def test_an_absent_set_says_where_to_get_it(name):
    with pytest.raises(InputError, match=r"Get it from \S+\.\w+.*OOD_LIB_DATA"):
        load_setting("digits", name)


def test_a_damaged_image_of_a_known_set_is_named(data, write):
    write("lsun/test/{i}.jpg")
    (data / "lsun/test/3.jpg").write_bytes(b"")
    with pytest.raises(InputError, match="3.jpg: empty file"):
        unknown_side("lsun")


def test_the_listing_tells_what_is_there(write):
    write("imagenet/val/n0{c}/{i}.JPEG")
    write("LSUN_resize/LSUN_resize/{i}.jpg")
    listed = next(iter(inventory().values()))
    assert "checked on first use" in listed["imagenet"]
    assert "12 of 10,000" in listed["lsun-odin"]
    assert listed["objectnet"] == "absent (get it from objectnet.dev)"
    assert listed["textures"] == "absent (downloaded on first use)"


def test_cifar100s_relatives_are_called_model_labelled(data):
    related, unrelated = catalogue.RELATED_TO_CIFAR10, catalogue.UNRELATED_TO_CIFAR10
    assert not set(related) & set(unrelated)
    names = np.array(sorted([*related, *unrelated, "whale"]))
    images = RANDOM.integers(0, 256, (len(names), 32, 32, 3), np.uint8)
    arrays = {"train_images": images, "test_images": images, "class_names": names}
    labels = np.arange(len(names))
    np.savez(data / "cifar100.npz", **arrays, train_labels=labels, test_labels=labels)
    assert unknown_side("cifar100:related") == shrunk(images[np.isin(names, related)])
    assert "model-labelled" in load_setting("digits", "cifar100:unrelated").note


def test_medmnist_with_several_findings_an_image(data):
    findings = np.zeros((12, 14), np.uint8)
    findings[:4, 1] = findings[3:6, 7] = 1
    arrays = {f"{split}_labels": findings for split in ("train", "val", "test")}
    grey = {f"{s}_images": SMALL[..., c] for c, s in enumerate(("train", "val", "test"))}
    np.savez_compressed(data / "chestmnist.npz", **arrays, **grey)
    setting = load_setting("chestmnist.npz:none,cardiomegaly", "chestmnist.npz:pneumothorax")
    assert setting.train_labels.tolist() == [1] * 3 + [14] * 6
    assert setting.test_labels[setting.is_ood].tolist() == [7, 7]


CSV = "path,label,split\n" + "".join(
    f"bilder/ä {i}.png,{('cat', 'löwe')[i % 2]},{'train' if i < 8 else 'test'}\n" for i in range(12)
)


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        ("sep=;\n" + CSV.replace(",", ";").replace("/", "\\") + ";;\n").encode("cp1252"),
        CSV.replace(",", "\t").encode("utf-16"),
        (
            "Scans, May\n\n" + CSV.replace("path,label", "File Name,Class").replace(",", ", ")
        ).encode(),
        CSV.replace("split", "split,age; sex|side").encode(),
        CSV.replace(",", ";").replace("split", "split;size, in cm").encode(),
        (CSV + "bilder/unused.png,cat,val\n").encode(),
    ],
)
def test_a_csv_as_spreadsheets_save_it(data, write, content):
    write("study/bilder/ä {i}.png", SMALL)
    (data / "study/list.csv").write_bytes(content)
    source = load_source(str(data / "study/list.csv"))
    np.testing.assert_array_equal(source.train[0], SMALL[:8])
    assert source.test[1].tolist() == ["cat", "löwe"] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,age,sex\na.png,1,f\na.png,1,m\n", "no column named label"),
        ("path,label\na,b.png,cat\n", "a,b.png,cat.* more cells"),
        ("path,label,split\na.png,cat,tarin\n", "'tarin'"),
        ("path,label\n", "lists no images"),
        ("path,label\na.png,cat\x1a", "control character"),
        ("path,label\ngone.png,cat\n", "relative to its folder"),
    ],
)
def test_bad_csv(data, write, content, message):
    write("a.png", SMALL[:1])
    (data / "list.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        load_source(str(data / "list.csv"))


def test_a_csv_with_numbers_for_labels_and_a_missing_file(data, write):
    write("{i}.png", SMALL)
    spellings = ["0", "1", "0.0", "1.00E+00"] * 3
    rows = "".join(f"{index}.png,{label}\n" for index, label in enumerate(spellings))
    (data / "list.csv").write_text(f"path,label\n{rows}Total,12\n")
    with pytest.warns(UserWarning, match="Skipped 1 file.*Total"):
        assert unknown_side("list.csv:1") == shrunk(SMALL[1::2])


@pytest.mark.parametrize("zipped", [False, True])
def test_a_collection_loses_its_repeats(data, write, zipped):
    smooth = resize(SMALL[:, :4, :4], 80, 100, "bicubic")
    write("mri/kind{c}/{i}.jpg", smooth)
    write("mri/kind{c}/same{i}.jpg", smooth[:2])
    write("mri/kind{c}/smaller{i}.jpg", resize(smooth[:3], 72, 90, "lanczos"))
    if zipped:
        shutil.make_archive(data / "mri", "zip", data, "mri")
        shutil.rmtree(data / "mri")
    setting = load_setting("mri:kind0", "mri:kind1", image_size=32, resize="nearest")
    assert setting.note.split("; ") == [
        "mri is a partial copy: 17 of 2,870 images",
        "5 repeat(s) removed from mri",
        "the files are read at 32 x 32 pixels",
    ]
    assert unknown_side("mri") == shrunk(smooth)
    assert next(iter(inventory().values()))["mri"].startswith("found")


def test_a_folder_in_the_working_directory_keeps_a_collections_name(data, write, monkeypatch):
    with pytest.raises(InputError, match=r"flower_photos.*flowers\.zip"):
        load_source("flowers")
    write("flowers/{c}/{i}.jpg", LARGE[:6])
    write("work/flowers/{c}/{i}.jpg", LARGE[6:])
    monkeypatch.chdir(data / "work")
    assert unknown_side("flowers") == shrunk(LARGE[6:])
