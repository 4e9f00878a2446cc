"""One collection gives one table, wherever its labels are kept and whatever lies beside it."""

import json
import shutil
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets import ImageFolder

from ood_lib import KNN, InputError, load, load_setting
from ood_lib.images import reading
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.training.model import resolve

PHOTO = load_sample_image("china.jpg")
IMAGES = np.array([PHOTO[200:216, 20 * at : 20 * at + 16] for at in range(24)])
LABELS, SPLITS = ["cat", "dog", "sea lion"] * 8, ["train"] * 18 + ["test"] * 6


def save(folder, pattern, images=IMAGES, labels=LABELS, splits=SPLITS):
    names = [
        pattern.format(i=f"{index:03}", label=labels[index], split=splits[index])
        for index in range(len(images))
    ]
    for name, image in zip(names, images, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return names


def content(table):
    """Each picture's label."""
    found = {
        np.asarray(table.open(row, 99)).tobytes(): table.labels[row] for row in range(len(table))
    }
    assert len(found) == len(table)
    return found


def expected(rows, labels=LABELS):
    return {IMAGES[row].tobytes(): labels[row] for row in rows}


def held_in(container, folder, labels, splits):
    images = IMAGES[: len(labels)]
    if container in ("folder", "zip"):
        save(folder / "set", "{split}/{label}/{i}.png", images, labels, splits)
        return (
            shutil.make_archive(folder / "a", "zip", folder / "set")
            if container == "zip"
            else folder / "set"
        )
    names = save(folder, "images/{i}.png", images, labels, splits)
    frame = pd.DataFrame({"file_name": names, "Label": labels, "split": splits})
    records = [
        {"img": x, "target": y, "phase": s} for x, y, s in zip(images, labels, splits, strict=True)
    ]
    parts = {split: frame.index[frame.split == split] for split in sorted(set(splits))}
    match container:
        case "csv" | "csv beside":
            frame.to_csv(folder / "metadata.csv", index=False)
            return folder / "metadata.csv" if container == "csv" else folder
        case "ids":
            frame.assign(file_name=[name[7:10] for name in names]).rename(
                columns={"file_name": "id"}
            ).to_csv(folder / "a.csv", index=False)
            return folder / "a.csv"
        case "json lines in a zip":
            (folder / "metadata.jsonl").write_text(
                "\n".join(map(json.dumps, frame.to_dict("records")))
            )
            return shutil.make_archive(folder.with_suffix(".a"), "zip", folder)
        case "text lists beside":
            for split, rows in parts.items():
                lines = (f"{names[row]} {labels[row]}\n" for row in rows)
                (folder / f"{split}.txt").write_text("".join(lines))
            return folder
        case "npz":
            np.savez(folder / "a.npz", imgs=images, targets=labels, split=splits)
            return folder / "a.npz"
        case "npz by split":
            arrays = {f"{split}X": images[rows] for split, rows in parts.items()}
            arrays |= {f"{split}Y": np.array(labels)[rows] for split, rows in parts.items()}
            np.savez(folder / "a.npz", **arrays)
            return folder / "a.npz"
        case "frame":
            return frame.assign(file_name=[folder / name for name in names])[::-1]
        case "splits of records":
            return {split: [records[row] for row in rows] for split, rows in parts.items()}
        case "loader":
            return DataLoader(records, 5, shuffle=True)
    return {"records": records, "columns": pd.DataFrame(records).to_dict("list")}[container]


CONTAINERS = ["folder", "zip", "csv", "csv beside", "ids", "json lines in a zip", "npz", "frame"]
CONTAINERS += [
    "text lists beside",
    "npz by split",
    "splits of records",
    "loader",
    "records",
    "columns",
]
WORDS = st.sampled_from(["cat", "Löwe", "sea lion", "猫", "7", "unknown", "Unlabeled", "-1"])
ROWS = st.lists(st.tuples(WORDS, st.sampled_from(["train", "val", "test"])), max_size=12)


@settings(max_examples=12)
@given(ROWS)
def test_every_container_gives_the_same_table(tmp_path_factory, drawn):
    rows = [("cat", "train"), ("dog", "train"), ("cat", "test"), *drawn]
    labels, splits = map(list, zip(*rows, strict=True))
    blank = ("unknown", "Unlabeled", "-1")
    known = [
        at for at, (label, split) in enumerate(rows) if split == "train" and label not in blank
    ]
    for container in CONTAINERS:
        source = held_in(container, tmp_path_factory.mktemp("set"), labels, splits)
        table = read_table(source, "train")
        assert content(table) == expected(known, labels), container
        assert f"{len(known)} images in" in table.understood
        assert (table.skipped, "other splits" in table.understood) == ({}, True), container
        new = read_table(source, "new", known=table)
        assert content(new).keys() == expected(range(len(rows)), labels).keys(), container


def test_fit_and_load_setting_keep_to_the_same_rows(tmp_path):
    labels = ["cat", "dog", "unknown"] * 8
    for source in (held_in(kind, tmp_path / kind, labels, SPLITS) for kind in ("frame", "csv")):
        with pytest.warns(UserWarning, match="other splits|without a label"):
            detector = KNN(k=1).fit(source)
        assert detector.classes_.tolist() == ["cat", "dog"]
        assert np.flatnonzero(detector.ood_score(IMAGES) < 0.05).tolist() == [
            r for r in range(18) if r % 3 < 2
        ]
    setting = load_setting(str(source), f"{source}:unknown")
    assert (setting.train_labels.tolist(), setting.is_ood.sum()) == (["cat", "dog"] * 6, 2)


@pytest.mark.parametrize(
    ("labels", "kept"),
    [
        ([0, 1, -1, 2], [0, 1, 2]),
        ([1, -1, 1, -1], [1, -1, 1, -1]),
        ([0.0, np.nan, 1.0, None], [0, 1]),
        (pd.array(["a", None, "N/A", "none"]), ["a", "none"]),
        (["+", "?", "Un-labelled", "other"], ["+", "other"]),
        ([-1] * 4, [""] * 4),
    ],
)
def test_a_label_that_means_unknown_is_no_class(labels, kept):
    assert read_table(IMAGES[:4], "train", labels=labels).labels.tolist() == kept


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"species": LABELS}, "no column named label, but species"),
        ({"label": LABELS, "is_train": np.arange(24) < 9}, "is_train.* splits"),
        ({"label": LABELS, "split": np.arange(24) % 3}, "has the split"),
        ({"label": LABELS, "stage": ["train", "later"] * 12}, "has the split 'later'"),
    ],
)
def test_a_column_that_may_matter_stops_the_known_side_only(columns, message):
    frame = pd.DataFrame({"image": list(IMAGES), **columns})
    with pytest.raises(InputError, match=message):
        read_table(frame, "train")
    assert len(read_table(frame, "new", known=read_table(IMAGES, "train"))) == 24


@pytest.mark.parametrize(
    ("place", "line"),
    [
        ("a.txt", "images/set/{i}.png {label}"),
        ("a.txt", "images/set/{i}.png\t{label}"),
        ("a.csv", "{label},images/set/{i}.png"),
        ("a.txt", "/set/{i}.png   {label}"),
        ("a.lst", "{i} {label}"),
        ("lists/set/a.txt", "set/{i}.png {label}"),
    ],
)
def test_a_list_without_a_header(tmp_path, place, line):
    save(tmp_path, "images/set/{i}.png")
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    lines = (line.format(i=f"{at:03}", label=label) for at, label in enumerate(LABELS))
    (tmp_path / place).write_text("\n".join(lines))
    assert content(read_table(tmp_path / place, "train")) == expected(range(24))


def test_an_id_that_fits_two_files_is_settled_by_the_split_or_refused(tmp_path):
    save(tmp_path, "train_images/{i}.png", IMAGES[:3]), save(tmp_path, "test/{i}.png", IMAGES[3:6])
    (tmp_path / "train.csv").write_text("image_id,label\n000,cat\n001,dog\n002,sea lion\n")
    assert content(read_table(tmp_path / "train.csv", "train")) == expected(range(3))
    assert content(read_table(tmp_path, "train")) == expected(range(3))
    with pytest.raises(InputError, match="000 may be test/000.png or train_images/000.png"):
        read_table(shutil.copy(tmp_path / "train.csv", tmp_path / "all.csv"), "train")


def test_labels_beside_the_images_are_used_or_stop_the_run(tmp_path):
    names = save(tmp_path, "{label}/{i}.png")
    pd.DataFrame({"path": names, "label": np.arange(24) % 3}).to_csv(tmp_path / "a.csv")
    assert content(read_table(tmp_path, "train")) == expected(range(24))
    pd.DataFrame({"path": names, "label": np.arange(24) % 2}).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="subfolders and a.csv give different labels"):
        read_table(tmp_path, "train")
    pd.DataFrame({"path": names, "label": LABELS}).to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="two labels in a.csv, b.csv"):
        read_table(tmp_path, "train")
    (tmp_path / "cat/labels.json").write_text(json.dumps(dict.fromkeys(names, 1)))
    with pytest.raises(InputError, match="labels.json may hold the labels"):
        read_table(tmp_path / "cat", "train")


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{i}_mask.png",
        "{label}/{i}-seg.jpg",
        "{label}/mask_{i}.png",
        "masks/{label}/{i}.png",
        "{label}/GT/{i}.png",
        "SegmentationClass/{i}.png",
        "{label}/{i}.png",
        "annotations/frame{i}.png",
        "{label}/{i}_1stHO.png",
    ],
)
def test_masks_and_annotations_are_counted_and_left_out(tmp_path, pattern):
    save(tmp_path, "{label}/{i}.bmp")
    save(tmp_path, pattern, np.uint8(IMAGES[..., 0] > np.quantile(IMAGES, 0.9)) * 255)
    for at, label in enumerate(LABELS):
        (tmp_path / label / f"{at:03}.xml").write_text("<annotation/>")
    table = read_table(tmp_path, "train")
    assert (content(table), table.skipped) == (expected(range(24)), {})
    assert all(text in table.understood for text in ("24 masks", "24 annotation files"))


def test_a_class_named_mask_stays(tmp_path):
    save(tmp_path, "mask/{i}.png", IMAGES[:12]), save(tmp_path, "bare/{i}.png", IMAGES[12:])
    assert read_table(tmp_path, "train").labels.tolist() == ["bare"] * 12 + ["mask"] * 12


@pytest.mark.parametrize(
    "places", [("", "pets/"), ("pets/", "pets (1)/"), ("pets/", "pets/pets/"), ("a/", "download/")]
)
def test_a_second_unpacked_copy_is_left_out(tmp_path, places):
    for place in places:
        save(tmp_path, place + "{split}/{label}/{i}.png")
    table = read_table(tmp_path, "train")
    assert content(table) == expected(range(18))
    assert f"{places[1]}, a copy of" in table.understood


@pytest.mark.parametrize(
    ("encoding", "zip_encoding", "words"),
    [
        ("cp1251", "cp866", ["кошка", "собака", "птица"]),
        ("shift_jis", "shift_jis", ["不良品", "良品", "汚れ"]),
        ("gb18030", "gb18030", ["正常", "缺陷", "划痕"]),
        ("cp1252", "cp850", ["Größe", "Löwe", "Bär"]),
        ("utf-8", "utf-8", ["猫", "é", "кот"]),
    ],
)
def test_names_in_other_encodings(tmp_path, monkeypatch, encoding, zip_encoding, words):
    names = save(tmp_path, "{label}/{i}.png", labels=words * 8)
    lines = (f"{name},{name.split('/')[0]}\n" for name in names)
    (tmp_path / "a.csv").write_text("path,label\n" + "".join(lines), encoding)
    assert content(read_table(tmp_path / "a.csv", "train")) == expected(range(24), words * 8)
    with monkeypatch.context() as patch, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        patch.setattr(
            zipfile.ZipInfo, "_encodeFilenameFlags", lambda z: (z.filename.encode(zip_encoding), 0)
        )
        for name in names:
            archive.write(tmp_path / name, name)
    assert content(read_table(tmp_path / "a.zip", "train")) == expected(range(24), words * 8)


@pytest.mark.parametrize(
    ("name", "words"),
    [("a.nii.gz", "NIfTI.*nibabel"), ("a.MP4", "video.*ffmpeg"), ("a.parquet", "read_parquet")],
)
def test_another_format_is_named_with_a_way_to_convert_it(tmp_path, name, words):
    (tmp_path / name).write_bytes(b"1234")
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=words):
            read_table(source, "train")


VECTORS = np.random.default_rng(0).normal(size=(24, 6)).astype(np.float32)
FRAME = pd.DataFrame(VECTORS, columns=[*"abcd", "ndvi_index", "f"])


@pytest.mark.parametrize(
    "extra",
    [
        {"Unnamed: 0": range(24)},
        {"PatientID": np.arange(24) // 2 * 7},
        {"n": range(24, 0, -1)},
        {"fold": np.arange(24) % 5},
        {"is_ood": np.arange(24) > 20},
        {"name": [f"v{at}" for at in range(24)]},
    ],
)
def test_only_features_are_features_and_they_are_matched_by_name(tmp_path, extra):
    frame = FRAME.assign(**extra, Class=np.arange(24) % 3)
    known = read_table(frame, "train")
    np.testing.assert_array_equal(known.vectors, VECTORS)
    assert (known.labels[:4].tolist(), next(iter(extra)) in known.understood) == (
        [0, 1, 2, 0],
        True,
    )
    stored = ImageTable.from_header(json.loads(json.dumps(known.to_header())))
    reordered = frame[frame.columns[::-1]]
    np.testing.assert_array_equal(read_table(reordered, "new", known=stored).vectors, VECTORS)
    KNN().fit(frame).save(tmp_path / "saved")
    scores = KNN().fit(VECTORS).ood_score(VECTORS)
    np.testing.assert_array_equal(load(tmp_path / "saved").ood_score(reordered), scores)
    with pytest.raises(InputError, match="lacks the columns b"):
        read_table(frame.drop(columns="b"), "new", known=known)


@pytest.mark.parametrize("shape", [(6, 1, 1), (1, 1, 6), (1, 6), (6, 1)])
@pytest.mark.parametrize("container", [np.array, list, torch.tensor])
def test_vectors_with_spare_axes(shape, container):
    source = container(VECTORS.reshape(24, *shape))
    known = read_table(source, "train")
    for table in (known, read_table(source, "new", known=known)):
        np.testing.assert_array_equal(table.vectors, VECTORS)
    scores = KNN().fit(VECTORS).ood_score(VECTORS)
    np.testing.assert_array_equal(KNN().fit(source).ood_score(source), scores)


def test_a_dataset_is_read_once():
    class Counting(Dataset):
        def __len__(self):
            return 24

        def __getitem__(self, index):
            fetched.append(index)
            return IMAGES[index], index % 3

    for read in (lambda source: read_table(source, "train"), KNN().fit):
        fetched = []
        read(Counting())
        assert fetched == list(range(24))


@pytest.mark.parametrize(
    "pattern", [r"(a|a|aa)*\1b", "a{99999999999999999999}", "((a{9999}){9999}){9999}", "(" * 5000]
)
def test_a_pattern_cannot_hang_or_overflow(monkeypatch, pattern):
    monkeypatch.setattr(reading, "SECONDS_FOR_A_PATTERN", 0.1)
    start = time.process_time()
    with pytest.raises(InputError, match="^groups "):
        reading.find_groups(["a" * 80 + ".pngb"] * 50, pattern)
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "Give images"),
        ({"cat": IMAGES[:9], "dog": IMAGES[9:]}, "may be cat or dog"),
        ((IMAGES, np.eye(3)[np.arange(24) % 3]), "not one-hot"),
        (FRAME.assign(digit=np.arange(24) % 3), "digit .* If it holds labels"),
        (FRAME.assign(a=pd.array([1.5, None] * 12)), "NaN"),
    ],
)
def test_input_that_cannot_be_read_in_one_way(source, message):
    with pytest.raises(InputError, match=message):
        read_table(source, "train")


def test_groups_follow_their_rows():
    table = read_table(IMAGES[:4], "train", labels=[0, -1, 1, 1], groups=[7, 8, 9, None])
    assert (table.names, table.groups.tolist()) == (["0", "2", "3"], ["7", "9", ""])


@pytest.mark.parametrize(("model", "side"), [("mlp", 64), ("dinov2-small@98", 98)])
def test_photos_are_read_at_the_size_that_the_model_takes(tmp_path, model, side):
    save(tmp_path, "{label}/{i}.png", [PHOTO[at : at + 120, :120] for at in range(9)])
    setting = load_setting(f"{tmp_path}:cat", f"{tmp_path}:dog", model_side=resolve(model).size)
    assert setting.train_images.shape[1:] == setting.test_images.shape[1:] == (side, side, 3)
    assert f"{side} x {side} pixels" in setting.note


def test_slips_in_a_typed_list_make_no_classes(tmp_path):
    cells = ["cat", "cat", "Cat.", "A", "a", "1", "1.0", "1.000"]
    lines = map("{},{}\n".format, save(tmp_path, "{i}.png"), cells)
    (tmp_path / "a.csv").write_text("path,label\n" + "".join(lines))
    labels = read_table(tmp_path / "a.csv", "train").labels
    assert labels.tolist() == ["cat", "cat", "cat", "A", "a", "1", "1", "1.000"]


def test_vectors_in_an_array_file_win_over_the_paths_that_name_them(tmp_path):
    arrays = {"paths": [f"{at}.png" for at in range(24)], "features": VECTORS, "labels": LABELS}
    for prefix in ("", "train_"):
        np.savez(tmp_path / "a.npz", **{prefix + key: value for key, value in arrays.items()})
        np.testing.assert_array_equal(read_table(tmp_path / "a.npz", "train").vectors, VECTORS)


@pytest.mark.parametrize("cell", ["/home/ann/set/img/{:03}.png", r"C:\set\img\{:03}.png", "{}"])
def test_a_list_from_another_machine_or_without_leading_zeros(tmp_path, cell):
    save(tmp_path, "img/{i}.png")
    frame = pd.DataFrame({"path": map(cell.format, range(25)), "label": [*LABELS, "cat"]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    table = read_table(tmp_path, "train")
    assert content(table) == expected(range(24))
    assert "1 listed image not in the folder" in table.understood


def test_a_list_of_the_test_images_alone_leaves_the_others_known(tmp_path):
    names = save(tmp_path, "{label}/{i}.png")
    (tmp_path / "test.txt").write_text("\n".join(names[18:]))
    (tmp_path / "LICENSE.txt").write_text("\n".join(f"{name} by Ann" for name in names))
    assert content(read_table(tmp_path, "train")) == expected(range(18))
    (tmp_path / "train.txt").write_text("\n".join(names))
    with pytest.raises(InputError, match="two splits in test.txt, train.txt"):
        read_table(tmp_path, "train")


@pytest.mark.parametrize("name", ["labels.txt", "labels.npy", "coco/instances.json"])
def test_a_file_that_looks_like_labels_stops_a_run_without_any(tmp_path, name):
    names = save(tmp_path, "{i}.png")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(json.dumps({"images": names}) if "/" in name else "cat\ndog")
    with pytest.raises(InputError, match=f"{name} may hold the labels"):
        read_table(tmp_path, "train")


def test_a_column_of_masks_is_not_taken_for_the_images(tmp_path):
    masks = np.uint8(IMAGES[..., 0] > 99)
    columns = {"mask": save(tmp_path, "m{i}.png", masks), "scan": save(tmp_path, "{i}.png")}
    pd.DataFrame(columns | {"label": LABELS}).to_csv(tmp_path / "a.csv", index=False)
    for source in (tmp_path / "a.csv", {"masks": masks, "scans": IMAGES, "label": LABELS}):
        assert content(read_table(source, "train")) == expected(range(24))


def test_a_datasets_class_named_unknown_is_no_class(tmp_path):
    save(tmp_path, "{label}/{i}.png", labels=["cat", "dog", "unlabeled"] * 8)
    assert read_table(ImageFolder(tmp_path), "train").labels.tolist() == [0] * 8 + [1] * 8
