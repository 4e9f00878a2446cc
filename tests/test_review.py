"""review.csv as people type it, and as the widget writes it."""

import os
import shutil

import numpy as np
import pytest

from ood_lib import InputError
from ood_lib.images.reading import read_table
from ood_lib.images.review import read_confirmed, read_review, write_review

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 6, 6), np.uint8)
KNOWN = read_table(IMAGES[:3], "train", labels=["Sea_lion", "two", "B-"])


@pytest.fixture
def batch(tmp_path, save_image):
    for index in range(4):
        save_image(IMAGES[index], tmp_path / f"days/monday/{index}.png")
    return read_table(tmp_path / "days/monday", "new", known=KNOWN)


def typed(folder, cells, prefix="days/monday/"):
    rows = "".join(f"{prefix}{index}.png,{cell}\n" for index, cell in enumerate(cells))
    (folder / "review.csv").write_text(f"path,label\n{rows}", "utf-8")
    return folder / "review.csv"


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Two", " two. ", "sea lion", "b-"], ["two", "two", "Sea_lion", "B-"]),
        (["Junk.", "unknown", "?", "B+"], ["B+"]),
        (["Fox.", "fox", "\u201cFOX\u201d", ""], ["Fox"] * 3),
        (["'fox'", "fox;", "7.0", "7"], ["fox", "fox", "7", "7"]),
        (['"fox', "fox", "two", "fox"], ["fox", "fox", "two", "fox"]),
        (['"fox', "fox", 'two"', "fox"], ["fox", "fox", "two", "fox"]),
    ],
)
def test_labels_as_people_type_them(tmp_path, batch, cells, labels):
    assert read_confirmed(typed(tmp_path, cells), KNOWN).labels.tolist() == labels


def test_labels_keep_the_type_of_the_known_ones(tmp_path, batch):
    numbered, bare = read_table(IMAGES[:2], "train", labels=[3, 4]), read_table(IMAGES, "train")
    assert read_confirmed(typed(tmp_path, ["4", "3."]), numbered).labels.tolist() == [4, 3]
    assert read_confirmed(typed(tmp_path, ["Known", "fox"]), bare).labels.tolist() == ["", "fox"]
    assert read_confirmed(typed(tmp_path, ["junk"]), bare) is None


def test_the_names_in_the_report_are_found_unless_two_days_share_them(tmp_path, batch, save_image):
    file = typed(tmp_path, ["fox"], prefix="")
    assert read_confirmed(file, KNOWN, [batch]).address(0) == batch.address(0)
    tuesday = save_image(IMAGES[5], tmp_path / "days/tuesday/9.png").parent
    batches = [read_table(tuesday, "new", known=KNOWN)]
    save_image(IMAGES[4], tmp_path / "days/train/0.png")
    assert read_confirmed(file, KNOWN, batches).address(0) == batch.address(0)
    save_image(IMAGES[6], tuesday / "0.png")
    with pytest.raises(InputError, match="may be .*monday/0.png or .*tuesday/0.png"):
        read_confirmed(file, KNOWN, batches)


@pytest.mark.parametrize("by_widget", [True, False])
def test_a_replaced_picture_is_left_out(tmp_path, batch, save_image, by_widget):
    file = typed(tmp_path, ["fox", "fox"])
    if by_widget:
        write_review(file, {batch.address(row): "fox" for row in (0, 1)})
    replaced = save_image(IMAGES[7], batch.file(0))
    os.utime(replaced, (0, 0 if by_widget else file.stat().st_mtime + 5))
    confirmed = read_confirmed(file, KNOWN, [batch])
    assert confirmed.names == [batch.address(1)]
    assert "changed after the review" in confirmed.warnings[0]


def test_writing_keeps_all_that_was_there(tmp_path, batch):
    rows = ["May", "note;path;label", "ask;days/monday/0.png;", "später;gone.png;fox", "to do;;"]
    (real := tmp_path / "real.csv").write_text("\n".join(rows), "cp1252")
    real.chmod(0o640)
    (file := tmp_path / "review.csv").symlink_to(real)
    write_review(file, {batch.address(0): "two", batch.address(1): "=1"})
    lines = [line.split(";")[:3] for line in real.read_text("utf-8-sig").splitlines()]
    rows[2] += "two"
    assert list(map(";".join, lines)) == [*rows, ";days/monday/1.png;'=1"]
    assert (file.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert read_review(file)[batch.address(1)].label == "=1"


def test_marking_a_group_spares_single_marks_of_an_earlier_run(tmp_path, batch):
    file, addresses = typed(tmp_path, ["typed"]), [batch.address(row) for row in range(4)]
    write_review(file, dict.fromkeys(addresses, "fox"), as_group=True)
    write_review(file, {addresses[1]: "junk"})
    file.write_text(file.read_text().replace("2.png,fox", "2.png,edited"))
    write_review(file, dict.fromkeys(addresses, "wolf"), as_group=True)
    assert [mark.label for mark in read_review(file).values()] == [
        "typed",
        "junk",
        "edited",
        "wolf",
    ]


@pytest.mark.parametrize("kind", ["zip", "ids"])
def test_the_reports_names_of_an_archive_or_a_list(tmp_path, batch, kind):
    (source := tmp_path / "days/ids.csv").write_text("id\n0\n1\n")
    if kind == "zip":
        source = shutil.make_archive(tmp_path / "zips/a", "zip", tmp_path / "days")
    table = read_table(source, "new", known=KNOWN)
    (tmp_path / "review.csv").write_text(f"path,label\n{table.names[1]},fox\n")
    assert read_confirmed(tmp_path / "review.csv", KNOWN, [table]).address(0) == table.address(1)
