import csv
import io
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from ood_lib import CalibratedDetector, InputError, detect, load, load_setting
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.study.demo import write_demo_folders
from ood_lib.study.draws import FeatureBank
from ood_lib.study.error_rates import flag_rates

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # read from the results
SPLIT = "digits:0,2,4,6,8", "digits:1,3,5,7,9"


@pytest.fixture(scope="module")
def setting():
    return load_setting(*SPLIT, test_size=200, ood_ratio=0.3, seed=3)


@pytest.fixture
def folders(setting, tmp_path):
    return [shutil.copytree(made, tmp_path / made.name) for made in write_demo_folders(setting)]


def from_arrays(setting, **options):
    train = setting.train_images, setting.train_labels
    return detect(train, setting.test_images, **{"model": "pixels"} | options)


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_command_finds_the_unknown_images(cli, folders, tmp_path):
    status, printed, _ = cli("detect", *folders, "--out", tmp_path / "out", "--model", "pixels")
    assert status == 0
    text = (tmp_path / "out/scores.csv").read_text()
    assert text.startswith("path,score,p_value,flagged,predicted_class,status\n")
    rows = read_rows(tmp_path / "out/scores.csv")
    flagged = [path for path, row in rows.items() if row["flagged"] == "true"]
    assert sorted(rows) == sorted(os.listdir(folders[1]))
    assert sum("unknown" in path for path in flagged) >= max(50, 0.8 * len(flagged))
    assert f"{len(flagged)} of the 200" in printed
    page = Page(tmp_path / "out/report.html")
    assert all(path in page.text for path in flagged)
    assert len(page.sources) > 2 * len(flagged)
    assert all(source.startswith("data:image/") for source in page.sources)


def test_arrays_in_any_form_and_one_seed_give_one_result(setting):
    result = from_arrays(setting)
    floats = setting.train_images.transpose(0, 3, 1, 2) / 255
    pictures = [Image.fromarray(image[..., 0]) for image in setting.test_images]
    again = detect(floats, pictures, labels=list(setting.train_labels), model="pixels")
    assert again.table.equals(result.table)
    assert not from_arrays(setting, seed=1).table.equals(result.table)
    known = ~setting.is_ood
    assert np.mean(result.table["predicted_class"][known] == setting.test_labels[known]) > 0.95
    assert result.unknown_share == pytest.approx(0.3, abs=0.12)
    assert result.warnings == []


def test_the_promised_rates_hold_for_the_batch_and_for_later_images():
    bank = FeatureBank.load(*SPLIT, "pixels", 520, 400)
    now, later = [], []
    for seed in range(40):
        draw = bank.draw(500, 400, 0.25, seed, pooled=True)
        result = detect(draw.train, draw.batch[:200], labels=draw.labels, seed=seed)
        now.append(flag_rates(result.flagged, draw.is_ood[:200]))
        flagged = result.detector.score(draw.batch[200:], fpr=0.1).flagged
        later.append(flag_rates(flagged, draw.is_ood[200:]))
    assert np.mean([rates["false_discoveries"] for rates in now]) < 0.1
    assert np.mean([rates["found"] for rates in now]) > 0.8
    assert np.mean([rates["false_positives"] for rates in later]) == pytest.approx(0.1, abs=0.025)


def test_calibration_images_are_in_the_pool_and_the_reserve_nowhere(monkeypatch):
    seen, fit = {}, KernelRETO.fit

    def spy(self, images, labels, unlabeled):
        seen.update(train=set(images[:, 0]), pool=list(unlabeled[:, 0]))
        return fit(self, images, labels, unlabeled)

    monkeypatch.setattr(KernelRETO, "fit", spy)
    vectors = np.c_[np.arange(130), np.random.default_rng(0).normal(size=(130, 3))]
    detect(np.tile(vectors[:100], (2, 1)), vectors[90:])
    calibration = [number for number in seen["pool"] if number < 100]
    assert (len(seen["train"]), len(calibration), len(seen["pool"])) == (50, 40, 70)
    assert len(seen["train"] | set(calibration)) == 90
    assert calibration not in (seen["pool"][:40], seen["pool"][-40:])


def test_a_messy_folder_gives_the_result_of_a_clean_one(folders, tmp_path, save_image):
    train, new = folders
    clean = detect(train, new, model="pixels").table.set_index("path")
    names = sorted(os.listdir(new))
    for folder in (train, train / "class-0", new):
        (folder / ".DS_Store").write_bytes(b"\0")
        (folder / "._a.png").write_bytes(b"\0")
    (train / "README.txt").write_text("notes")
    (new / "cut.png").write_bytes((new / names[0]).read_bytes()[:60])
    (new / "gone.png").symlink_to("nowhere")
    sixteen_bits = np.asarray(Image.open(new / names[1]), np.uint16) * 257
    save_image(sixteen_bits, new / names[1], format="TIFF")
    save_image(Image.open(new / names[2]), new / "sub/копия.BMP")
    twin = sorted((train / "class-4").iterdir())[0]
    shutil.copy(twin, new / "twin.png")
    shutil.copy(twin, train / "class-4/zz copy.png")

    for _ in range(2):  # the second run meets the first one's report inside the folder
        detect(train, new, model="pixels", out=new / "report")
    messy = detect(train, new, model="pixels", out=new / "report").table.set_index("path")
    assert messy.loc[clean.index].equals(clean)
    assert messy.drop(clean.index)["status"].str.split(" \\(").str[0].to_dict() == {
        "cut.png": "skipped: truncated or damaged",
        "gone.png": "skipped: broken link",
        "sub/копия.BMP": f"duplicate of {names[2]}",
        "twin.png": f"duplicate of training image class-4/{twin.name}",
    }
    assert messy.loc["sub/копия.BMP", "p_value"] == messy.loc[names[2], "p_value"]
    assert not messy.loc["twin.png", "flagged"]
    text = Page(new / "report/report.html").text
    assert all(word in text for word in ("cut.png", "broken link", "README.txt"))


def test_resaved_training_photos_count_once(tmp_path, save_image):
    photo = Image.fromarray(load_sample_image("china.jpg"))
    for index in range(12):
        crop = photo.crop((30 * index, 50, 30 * index + 300, 350))
        save_image(crop, tmp_path / f"train/{index}.png")
        save_image(crop.resize((200, 200)), tmp_path / f"train/{index} small.jpg", quality=92)
    result = detect(tmp_path / "train", [photo], model="pixels")
    assert result._evidence.facts["Known images"].startswith("12 in 1 class, after leaving out 12")


def test_names_stay_text(folders, tmp_path):
    train, new = folders
    (train / "class-0").rename(train / "=1+1")
    names = ["=cmd.png", "@a.png", "-b.png", '<script>"x", y.png', "line\nbreak.png"]
    for name, file in zip(
        [*names, os.fsdecode(b"latin\xe9.png")], sorted(new.glob("*unknown*")), strict=False
    ):
        file.rename(new / name)
    (new / "<iframe>.txt").write_text("x")
    detect(train, new, model="pixels", out=tmp_path / "out").detector.save(tmp_path / "saved")
    rows = read_rows(tmp_path / "out/scores.csv")
    assert len(rows) == 201
    assert {"./=cmd.png", "./@a.png", "./-b.png", *names[3:]} < set(rows)
    assert "'=1+1" in {row["predicted_class"] for row in rows.values()}
    page = Page(tmp_path / "out/report.html")
    assert not page.tags & {"script", "iframe"}
    assert "<iframe>.txt" in page.text


@pytest.mark.parametrize("layout", ["no labels", "one class", "a class of three", "loose files"])
def test_training_folders_of_any_shape(folders, setting, layout):
    train, new = folders
    for index, file in enumerate(sorted(train.glob("*/*.png"))):
        target = {
            "no labels": train,
            "one class": train / "all",
            "a class of three": train / "rare" if index < 3 else file.parent,
            "loose files": train if index < 3 else file.parent,
        }[layout]
        target.mkdir(exist_ok=True)
        file.rename(target / file.name)
    result = detect(train, new, model="pixels")
    assert result.flagged[setting.is_ood].mean() > 0.6
    expected = {"a class of three": None, "loose files": "outside the class folders"}
    warning = expected.get(layout, "needs no labels")
    assert [warning in text for text in result.warnings] == ([True] if warning else [])


def test_too_few_images_still_give_a_ranking(setting, tmp_path):
    train = setting.train_images[:8], setting.train_labels[:8] % 4
    result = detect(train, setting.test_images[:20], model="pixels", out=tmp_path)
    assert not result.flagged.any()
    assert np.isfinite(result.scores).all()
    page = Page(tmp_path / "report.html")
    assert "Too few calibration images: with 3, nothing can be flagged" in page.text
    assert len(page.sources) > 20


def test_a_shifted_batch_is_warned_of(setting):
    known = setting.test_images[~setting.is_ood]
    train = setting.train_images, setting.train_labels
    with pytest.warns(UserWarning, match="looks shifted"):
        result = detect(train, np.roll(known, 1, axis=2), model="pixels")
    assert "looks shifted" in result.warnings[0]


def test_a_batch_of_training_images_has_no_flags(folders, tmp_path):
    result = detect(folders[0], folders[0], model="pixels", out=tmp_path / "out")
    assert set(result.p_values) == {1}


@pytest.mark.parametrize("model", ["pixels", "mlp"])
def test_a_saved_detector_scores_later_images(cli, folders, tmp_path, save_image, model):
    digits, saved = load_setting(*SPLIT), tmp_path / "detector"
    cli("detect", *folders, "--out", tmp_path / "out", "--model", model, "--save", saved)
    shutil.rmtree(folders[0])
    result = CalibratedDetector.load(saved).score(
        digits.test_images, fpr=0.1, out=tmp_path / "later"
    )
    assert result.flagged[digits.is_ood].mean() > 0.7
    assert result.flagged[~digits.is_ood].mean() < 0.25
    index = np.argmax(result.scores)
    file = save_image(digits.test_images[index], tmp_path / "one.png")
    status, printed, errors = cli("score", saved, file)
    (row,) = csv.DictReader(io.StringIO(printed))
    assert (status, row["path"], row["flagged"]) == (0, "one.png", "true")
    assert float(row["p_value"]) == pytest.approx(result.p_values[index])
    assert "The new image is flagged" in errors
    with pytest.raises(InputError, match="CalibratedDetector.load"):
        load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fdr": 10}, "between 0 and 1"),
        ({"fdr": 0.1, "fpr": 0.1}, "one of them"),
        ({"model": "dinov2"}, "Did you mean 'dinov2-small'"),
        ({"new": "nowhere"}, "no folder"),
        ({"new": np.zeros((0, 8, 8))}, "new is empty"),
        ({"new": np.zeros((8, 8))}, "single image"),
        ({"new": np.full((2, 8, 8), -2.0)}, "without normalising"),
        ({"new": __file__}, "None of the 1 new files"),
        ({"train": np.zeros((9, 8, 8))}, "1 distinct"),
        ({"labels": [1, 2]}, "but 2 labels"),
        ({"out": __file__}, "Cannot write"),
    ],
)
def test_bad_input(setting, change, message):
    arguments = {"train": setting.train_images, "new": setting.test_images, "model": "pixels"}
    with pytest.raises(InputError, match=message):
        detect(**arguments | change)
