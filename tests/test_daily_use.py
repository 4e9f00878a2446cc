"""What follows the flags: kinds, the review, the next day's run, scripts and the history."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from ood_lib import detect, history, load_setting, widgets
from ood_lib.images.review import read_review, write_review
from ood_lib.study.demo import found_from_a_notebook

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ODD_NAME = '=<b>seven</b>, "7"'


@pytest.fixture(scope="module")
def week(tmp_path_factory, save_image):
    """Known digits, and four days: clean, with sevens, with sevens again, and with fives too."""
    root, digits = tmp_path_factory.mktemp("week"), load_setting("digits:0,2,4,6", "digits:5,7")
    images = np.r_[digits.train_images, digits.test_images]
    labels = np.r_[digits.train_labels, digits.test_labels]
    order = np.random.default_rng(0).permutation(len(labels))
    known, sevens, fives = (order[np.isin(labels[order], some)] for some in ([0, 2, 4, 6], 7, 5))
    for number, row in enumerate(known[:400]):  # the digits' own order is that of their writers
        save_image(images[row], root / f"train/{labels[row]}/{number}.png")
    for day in range(4):
        rows = [
            known[400 + 70 * day :][:70],
            sevens[20 * day - 20 :][: 20 * (day > 0)],
            fives[: 24 * (day == 3)],
        ]
        for row in np.concatenate(rows):
            save_image(images[row], root / f"day{day}/{labels[row]}-{row}.png")
    return root


def digit_of(result):
    return result.table["path"].str[0].astype(int).to_numpy()


def rows_of(file):
    with open(file, newline="", encoding="utf-8") as text:
        return list(csv.DictReader(text))


def test_kinds_follow_the_unknown_classes_and_copies_follow_their_original(week, tmp_path):
    new = shutil.copytree(week / "day3", tmp_path / "new")
    seven = next(new.glob("7-*"))
    shutil.copy(seven, new / "7-zcopy.png")
    result = detect(week / "train", new, model="pixels", out=tmp_path)
    digits, kinds = digit_of(result), result.kinds
    assert ((kinds >= 0) == result.flagged).all()
    is_true = result.flagged & np.isin(digits, [5, 7])
    assert (kinds.max(), is_true.sum()) == (1, pytest.approx(45, abs=4))
    assert adjusted_rand_score(digits[is_true], kinds[is_true]) > 0.9

    listed = {row["path"]: row for row in rows_of(tmp_path / "kinds.csv")}
    assert {path: int(row["kind"]) for path, row in listed.items()} == dict(
        zip(result.table["path"][result.flagged], kinds[result.flagged], strict=True)
    )
    assert listed["7-zcopy.png"] | {"path": seven.name} == listed[seven.name]
    assert (week / "train" / listed[seven.name]["nearest_known"]).is_file()
    shown = (tmp_path / "report.html").read_text().count('<figure class="flagged">')
    assert shown == len(listed) - 1  # a copy is shown once


@pytest.mark.parametrize("sizes", [[60], [30, 30, 30], [70, 8]])
def test_the_number_of_kinds(sizes):
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    truth = np.repeat(4 + np.arange(len(sizes)), sizes)
    centres = 2 * random.normal(size=(7, 30))
    known, batch = (centres[each] + random.normal(size=(len(each), 30)) for each in (labels, truth))
    kinds = detect(known, batch, labels=labels).kinds
    assert (np.bincount(kinds).tolist(), adjusted_rand_score(truth, kinds)) == (sizes, 1)


def test_a_review_makes_a_kind_known_and_the_next_kind_is_still_found(week, tmp_path):
    result, file = detect(week / "train", week / "day1", model="pixels"), tmp_path / "review.csv"
    file.write_text("path,label\nelsewhere.png,junk\n")
    review = widgets.review(result, file)
    review.mark_all.click()
    assert "has no name" in review.problem.value

    review.cards[1].children[1].click()
    spared = week / "day1" / result.table["path"][review.chosen]
    review.label.value = "junk"
    review.mark_one.click()
    review.label.index, review.name.value = 0, ODD_NAME
    for kind in range(result.kinds.max() + 1):
        review.group.index = kind
        review.mark_all.click()
    marks = {address: mark.label for address, mark in read_review(file).items()}
    assert marks.pop(str(spared)) == marks.pop(str(tmp_path / "elsewhere.png")) == "junk"
    assert list(marks.values()) == [ODD_NAME] * (result.flagged.sum() - 1)
    assert rows_of(file)[-1]["label"] == f"'{ODD_NAME}"
    assert "<b>seven" not in review.cards[0].children[0].value
    assert widgets.review(result, file).marks.keys() == read_review(file).keys()

    review.group.value, first = review.group.options[-1], review.chosen
    review.next.click()
    assert "Page 2 of" in review.place.value
    assert result.scores[review.chosen] < result.scores[first]

    later = detect(week / "train", week / "day3", model="pixels", confirmed=file)
    digits = digit_of(later)
    assert later.flagged[digits == 7].mean() <= 0.1 < 0.8 <= later.flagged[digits == 5].mean()
    assert np.mean(later.table["predicted_class"][digits == 7] == ODD_NAME) > 0.9


def test_confirmed_images_of_a_known_class_teach_but_do_not_calibrate(week, tmp_path):
    first, second, gone = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "gone.png"
    fours = sorted((week / "day0").glob("4-*"))[:5]
    first.write_text("path,label\n" + "".join(f"{file},4\n" for file in [*fours, gone]))
    second.write_text(f"path,label\n{fours[0]},Junk\n")
    result = detect(week / "train", week / "day1", model="pixels", confirmed=[first, second])
    assert len(result.known_images) == 404
    assert len(result._facts.calibration.scores) == 400
    assert any("gone.png" in text for text in result.warnings)


def test_confirmed_images_do_as_well_as_copied_ones(week, tmp_path):
    sevens, copied = sorted(week.glob("day1/7-*")), shutil.copytree(week / "train", tmp_path / "t")
    (tmp_path / "review.csv").write_text("path,label\n" + "".join(f"{f},7\n" for f in sevens))
    (copied / "7").mkdir()
    for file in sevens:
        shutil.copy(file, copied / "7")
    options = {"new": week / "day3", "model": "pixels"}
    by_review = detect(week / "train", confirmed=tmp_path / "review.csv", **options)
    assert np.sum(by_review.flagged != detect(copied, **options).flagged) <= 2
    assert by_review.flagged[digit_of(by_review) == 5].sum() >= 21

    options["new"] = week / "day1"  # the day of the review, once more
    again = detect(week / "train", confirmed=tmp_path / "review.csv", **options)
    assert (again.flagged.any(), again.sensitivity) == (False, pytest.approx(1, abs=0.05))


@pytest.mark.parametrize(
    ("day", "rate", "outcome", "code"),
    [(0, 0.1, "clear", 0), (1, 0.1, "flagged", 3), (1, 0.001, "undecided", 4)],
)
def test_a_script_reads_the_outcome(cli, week, tmp_path, monkeypatch, day, rate, outcome, code):
    monkeypatch.setenv("HOME", str(tmp_path))
    command = ("detect", week / "train", week / f"day{day}", "--model", "pixels", "--fdr", rate)
    status, printed, errors = cli(*command, "--out=~/out", "--json", "--exit-code")
    summary = json.loads(printed)
    assert (status, summary["outcome"], summary["rate"]) == (code, outcome, rate)
    assert summary == json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["verdict"] in errors
    assert sorted(map(Path, summary["paths"].values())) == sorted((tmp_path / "out").iterdir())
    rows = rows_of(tmp_path / "out/scores.csv")
    flagged = sum(row["flagged"] == "true" for row in rows)
    assert [summary[key] for key in ("flagged", "scored", "skipped")] == [flagged, len(rows), 0]
    assert cli(*command, "--out", tmp_path / "out")[0] == 0


def test_the_history_counts_each_days_flags_by_cause(cli, week, tmp_path):
    folders = [tmp_path / name for name in ("mon", "tue", "$wed$", "thu")]
    results = [
        detect(week / "train", week / f"day{day}", model="pixels", out=folder)
        for day, folder in enumerate(folders)
    ]
    for file in folders[0].glob("*.json"):  # as release 0.1.0 left a folder
        file.unlink()
    found = history([*folders, folders[1]])
    assert found.runs["flagged_share"].tolist() == [result.flagged.mean() for result in results]
    assert found.causes["kind"].tolist()[1:] == [sum(r.causes == "kind") for r in results[1:]]
    assert found.causes.sum(axis=1).tolist() == [result.flagged.sum() for result in results]
    assert found.classes.loc["mon", "4"] == np.mean(results[0].table["predicted_class"] == "4")
    status, printed, _ = cli("history", *folders, "--out", tmp_path / "history.png")
    assert (status, (tmp_path / "history.png").read_bytes()[1:4]) == (0, b"PNG")
    assert "$wed$" in printed


def test_a_history_opens_after_a_german_spreadsheet_saved_the_scores(week, tmp_path):
    result = detect(week / "train", week / "day1", model="pixels", out=tmp_path)
    table = result.table.assign(flagged=np.where(result.flagged, "WAHR", "FALSCH"))
    table.to_csv(tmp_path / "scores.csv", sep=";", decimal=",", index=False)
    assert history([tmp_path]).runs["flagged"].item() == result.flagged.sum() > 0
    (tmp_path / "kinds.csv").unlink()  # as in the first release
    assert history([tmp_path]).runs["flagged"].item() == result.flagged.sum()


def test_the_notebook_takes_one_file_by_a_path_from_the_folder_above(week, run_cells, monkeypatch):
    (week / "notebooks").mkdir()
    monkeypatch.chdir(week / "notebooks")
    one = f"day1/{next((week / 'day1').glob('7-*')).name}"
    assert found_from_a_notebook(one) == week / one
    variables = run_cells("your-own-images", train_dir="train", new_dir=one, model="pixels")
    assert variables["summary"]["files"].to_dict() == {"flagged": 1}


def test_three_days_with_reviews_and_reruns_keep_their_findings(week, run_cells, tmp_path):
    days = [
        shutil.copytree(week / f"day{day}", tmp_path / f"{9 - day}/images") for day in (1, 2, 3)
    ]

    def play(new, train=week / "train"):
        return run_cells("your-own-images", train_dir=str(train), new_dir=str(new), model="pixels")

    monday = play(days[0])
    flags = monday["result"].flagged
    sevens = {str(file): "7" for file in days[0].glob("7-*")}
    write_review(monday["today"] / "review.csv", sevens)
    tuesday, wednesday = (play(day)["result"] for day in days[1:])
    assert tuesday.flagged[digit_of(tuesday) == 7].mean() < 0.2 < 0.8 < flags[-20:].mean()
    assert wednesday.flagged[digit_of(wednesday) == 5].mean() > 0.8

    again = play(days[0])
    assert (again["today"], again["result"].flagged.tolist()) == (monday["today"], flags.tolist())
    runs = history(sorted(file.parent for file in again["project"].glob("*/scores.csv"))).runs
    assert runs["flagged"].tolist() == [sum(f) for f in (flags, tuesday.flagged, wednesday.flagged)]
    other = play(days[1], shutil.copytree(week / "train", tmp_path / "other/train"))["result"]
    assert other.flagged[digit_of(other) == 7].mean() > 0.8


@pytest.mark.parametrize("label", ["reject", "Rejected.", "not a digit", "not_an_image", "junk"])
def test_a_rejected_image_never_becomes_known(week, tmp_path, label):
    rows = "".join(f"{file},{label}\n" for file in week.glob("day1/7-*"))
    (review := tmp_path / "review.csv").write_text(f"path,label\n{rows}")
    result = detect(week / "train", week / "day2", model="pixels", confirmed=review)
    assert len(result.known_images) == 400


@pytest.mark.parametrize("name", ["scores.csv", "kinds.csv"])
def test_what_someone_typed_into_a_table_outlives_the_next_run(week, tmp_path, name):
    for _ in range(2):
        detect(week / "train", week / "day1", model="pixels", out=tmp_path)
    assert not (tmp_path / "edited").exists()
    typed = (tmp_path / name).read_bytes().replace(b"\r\n7-", b",seven\r\n7-")
    (tmp_path / name).write_bytes(typed)
    with pytest.warns(UserWarning, match="is kept as"):
        detect(week / "train", week / "day1", model="pixels", out=tmp_path)
    assert [file.read_bytes() for file in tmp_path.glob("edited/*/*")] == [typed]


def test_no_command_replaces_a_file_that_is_not_ours(cli, week, tmp_path):
    photo = shutil.copy(next(week.glob("day0/*")), tmp_path / "photo.png")
    before, command = photo.read_bytes(), ("detect", week / "train", week / "day1")
    command += ("--model", "pixels", "--out", tmp_path / "out", "--save")
    for last in (command, ("history", tmp_path / "out", "--out")):
        ours = tmp_path / f"{last[0]}.png"
        assert [cli(*last, file)[0] for file in (ours, ours, photo)] == [0, 0, 2]
    assert photo.read_bytes() == before
