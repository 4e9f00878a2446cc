import csv
import io
import os
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image
from torch import nn

from ood_lib import (
    KNN,
    CalibratedDetector,
    InputError,
    calibrate,
    detect,
    frozen,
    load,
    load_setting,
    make_detector,
)
from ood_lib.detectors.registry import DETECTORS, settings_of
from ood_lib.metrics import auroc
from ood_lib.study.demo import write_demo_folders
from ood_lib.training import recipes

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
        self.tags, self.sources, self.links, self.text = set(), [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name == "src"]
        self.links += [value for name, value in attributes if name == "href"]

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
    assert page.links == []  # a link to a file is dead in JupyterLab and over HTTP


def test_arrays_in_any_form_and_one_seed_give_one_result(setting):
    result = from_arrays(setting)
    floats = setting.train_images.transpose(0, 3, 1, 2) / 255
    pictures = [Image.fromarray(image[..., 0]) for image in setting.test_images]
    again = detect(floats, pictures, labels=list(setting.train_labels), model="pixels")
    assert again.table.equals(result.table)
    other_seed = from_arrays(setting, seed=1)
    assert not other_seed.table.equals(result.table)
    assert np.sum(other_seed.flagged != result.flagged) <= 4
    known = ~setting.is_ood
    assert np.mean(result.table["predicted_class"][known] == setting.test_labels[known]) > 0.95
    assert result.warnings == []


def test_a_split_hides_its_calibration_images_in_the_batch_and_the_reserve_nowhere():
    seen = {}

    class Spy(KNN):
        needs_batch = True

        def _fit(self, inputs, targets, batch):
            seen.update(train=set(inputs[:, 0].tolist()), pool=batch[:, 0].tolist())
            super()._fit(inputs, targets, batch)

    vectors = np.c_[np.arange(130), 50 * np.random.default_rng(0).normal(size=(130, 30))]
    detect(np.tile(vectors[:100], (2, 1)), vectors[90:], detector=Spy())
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
    assert "count once, which leaves 12." in result._repr_html_()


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
    assert "iframe" not in page.tags
    assert (tmp_path / "out/report.html").read_text().count("<script") <= 1  # that of the review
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
    assert len(result.known_images) == len(setting.train_images) - 3 * (layout == "loose files")


def test_too_few_images_still_give_a_ranking(setting, tmp_path):
    train = setting.train_images[:8], setting.train_labels[:8] % 4
    result = detect(train, setting.test_images[:20], model="pixels", out=tmp_path)
    assert not result.flagged.any()
    assert np.isfinite(result.scores).all()
    page = Page(tmp_path / "report.html")
    assert result.outcome == "undecided"
    assert "More known images" in page.text
    assert len(page.sources) > 20


def test_the_default_backbone_finds_another_subject_in_real_photos(tmp_path, save_image):
    random = np.random.default_rng(0)
    photos = {name: Image.fromarray(getattr(data, name)()) for name in ("cat", "coffee", "rocket")}
    sizes = {"train/cat": 30, "train/coffee": 30, "new/cat": 8, "new/coffee": 8, "new/rocket": 8}
    for folder, count in sizes.items():
        photo = photos[folder.split("/")[1]]
        for _ in range(count):
            left, top = random.uniform(size=2) * (np.array(photo.size) - 130)
            crop = photo.crop((left, top, left + 130, top + 130))
            save_image(crop, tmp_path / folder / f"{random.integers(10**6)}.jpg")
    try:
        result = detect(tmp_path / "train", tmp_path / "new", fpr=0.1)
    except InputError as error:
        if "Cannot fetch" in str(error):
            pytest.skip("DINOv2 cannot be fetched")
        raise
    is_rocket = result.table["path"].str.startswith("rocket").to_numpy()
    assert result.flagged[is_rocket].sum() >= 6
    assert result.flagged[~is_rocket].sum() <= 3
    subjects = result.table["path"].str.split("/").str[0]
    assert (result.table["predicted_class"] == subjects)[~is_rocket].all()


@pytest.mark.parametrize(("side", "has_texture"), [(32, False), (64, True)])
def test_texture_is_read_only_from_images_that_have_one(side, has_texture):
    images = np.random.default_rng(0).integers(256, size=(8, side, side, 3), dtype=np.uint8)
    try:
        known = detect(images[:6], images[6:], labels=[0, 1] * 3)._facts.known
    except InputError as error:
        if "Cannot fetch" in str(error):
            pytest.skip("DINOv2 cannot be fetched")
        raise
    assert known.vectors.shape[1] == (7 * 384 if has_texture else 384)


def test_sixty_black_frames_count_once_and_are_still_news(setting):
    batch = np.r_[setting.test_images[~setting.is_ood], np.zeros((60, 8, 8, 1), np.uint8)]
    result = detect((setting.train_images, setting.train_labels), batch, model="pixels")
    assert result.flagged[-60:].all()  # as they lie beyond all known images
    assert "60 images are copies of" in result.verdict
    result = detect((setting.train_images, setting.train_labels), batch, model="pixels", fdr=0.01)
    assert (result.outcome, result.set_apart[-60:].all()) == ("undecided", True)
    assert result.table["status"].iloc[-60] == "set apart"


@pytest.mark.parametrize("name", ["scores.csv", "report.html", "kinds.csv", "summary.json"])
def test_out_never_replaces_a_file_of_the_users(setting, tmp_path, name):
    (tmp_path / name).write_text("student,mark\n17,80\n")
    with pytest.raises(InputError, match="not written by ood_lib"):
        from_arrays(setting, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["student,mark\n17,80\n"]


def test_out_never_hides_a_class(folders):
    with pytest.raises(InputError, match="perhaps a class"):
        detect(*folders, model="pixels", out=folders[0] / "class-4")


def test_a_saved_detector_does_not_depend_on_the_days_batch(setting):
    train = setting.train_images, setting.train_labels
    batches = setting.test_images[~setting.is_ood][:50], setting.test_images[:100]
    one, other = (detect(train, batch, model="pixels").detector for batch in batches)
    later = setting.test_images[100:]
    pd.testing.assert_frame_equal(one.score(later).table, other.score(later).table)


def test_copies_of_training_images_and_unreadable_files_are_no_all_clear(folders, tmp_path):
    train = folders[0]
    copies = detect(train, sorted(train.glob("*/*"))[:30], model="pixels", out=tmp_path / "out")
    assert (copies.outcome, set(copies.p_values)) == ("undecided", {1})
    assert "Not tested: 30 files" in copies.verdict

    for file in folders[1].glob("*unknown*"):
        file.write_text("no image")
    unread = copies.detector.score(folders[1])
    assert unread.outcome == "undecided"
    assert "Skipped: 60 files" in unread.verdict


@pytest.mark.parametrize("odd", [0, 8])
def test_one_collection_alone_gives_its_odd_images(setting, odd):
    images = np.r_[setting.test_images[setting.is_ood][:odd], setting.train_images]
    labels = np.r_[setting.train_labels[:odd], setting.train_labels]
    result = detect(images, images.copy(), labels=labels, model="pixels")
    assert set(result.table["status"]) == {"ok"}
    assert result.flagged[odd:].mean() < 0.03
    if odd:
        assert auroc(np.arange(len(images)) < odd, result.scores) > 0.97
        assert result.flagged[:odd].sum() >= odd / 2
        assert "No error rate is stated" in result.verdict


@pytest.mark.parametrize("name", sorted(set(DETECTORS) - {"mahalanobis-oracle"}))
def test_any_detector_decides(setting, name, tmp_path):
    short = {"max_steps": 3, "epochs": 1} if "max_steps" in settings_of(name) else {}
    train = setting.train_images[:80], setting.train_labels[:80]
    detector, batch = make_detector(name, **short), setting.test_images[:30]
    result = detect(train, batch, detector=detector, model="pixels", fpr=0.2)
    assert result.flagged.tolist() == (result.p_values <= 0.2).tolist()
    assert not hasattr(detector, "format_")
    result.detector.save(tmp_path / "saved")
    later = (
        d.score(batch).table for d in (result.detector, CalibratedDetector.load(tmp_path / "saved"))
    )
    pd.testing.assert_frame_equal(*later, atol=1e-4)


def test_a_detector_by_its_name_and_a_backbone_of_ones_own(setting, tmp_path):
    assert from_arrays(setting, detector="feature-knn").flagged[setting.is_ood].mean() > 0.6
    extractor = nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten())
    result = from_arrays(setting, model=frozen(extractor, 8))
    assert result.flagged[setting.is_ood].mean() > 0.8
    result.detector.save(tmp_path / "saved")
    with pytest.raises(InputError, match="model=module"):
        CalibratedDetector.load(tmp_path / "saved")
    later = CalibratedDetector.load(tmp_path / "saved", model=extractor)
    assert later.score(setting.test_images, fpr=0.1).flagged[setting.is_ood].mean() > 0.8


@pytest.mark.parametrize("form", ["pixels", "standardised", "vectors", "backbone"])
def test_calibrate_counts_the_fitted_detectors_own_scores(setting, form, tmp_path):
    def prepared(images):
        changed = {"standardised": images / 70 - 1.3, "vectors": images.reshape(-1, 64) / 9}
        return changed.get(form, images)

    train, held, new = map(prepared, (*np.split(setting.train_images, [300]), setting.test_images))
    labels = np.char.add("class ", setting.train_labels[:300].astype(str))
    model = "pixels" if form == "backbone" else "mlp"
    detector = make_detector("energy", model=model, epochs=3).fit(train, labels)
    calibrate(detector, held).save(tmp_path / "saved")
    result = CalibratedDetector.load(tmp_path / "saved").score(new, fpr=0.05)
    known, scores = detector.ood_score(held), detector.ood_score(new)
    np.testing.assert_allclose(result.scores, scores, atol=1e-5)
    counted = (1 + (known >= scores[:, None]).sum(axis=1)) / (1 + len(known))
    np.testing.assert_allclose(result.p_values, counted, atol=0.02)
    assert result.table["predicted_class"].tolist() == detector.predict(new).tolist()


def test_patches_find_a_speck_and_show_where_it_is(tmp_path):
    random = np.random.default_rng(0)
    stripes = np.sin(np.arange(32) / 2 + random.uniform(0, 7, (240, 1, 1)))
    parts = 128 + 60 * stripes + random.normal(0, 12, (240, 32, 32))
    parts[-20:, 9:11, 21:23] += 80
    parts, is_defective = parts.clip(0, 255).astype(np.uint8), np.arange(90) >= 70
    whole, result = (
        detect(parts[:150], parts[150:], model="pixels@32", look=look, out=tmp_path)
        for look in ("whole", "patches")
    )
    assert auroc(is_defective, result.scores) >= max(0.98, auroc(is_defective, whole.scores))
    assert result.flagged[is_defective].mean() > 0.7 > 3 * result.flagged[~is_defective].mean()
    worst = int(result.scores.argmax())
    hottest = np.unravel_index(result.heatmap(worst).argmax(), (32, 32))
    assert hottest == pytest.approx((10, 22), abs=1)
    assert whole.heatmap(worst) is None
    assert len(Page(tmp_path / "report.html").sources) >= 3 * result.flagged.sum()
    result.detector.save(tmp_path / "saved")
    later = CalibratedDetector.load(tmp_path / "saved").score(parts[150:])
    np.testing.assert_allclose(later.scores, result.scores, atol=1e-4)


@pytest.mark.parametrize("model", ["pixels", "mlp"])
def test_a_saved_detector_scores_later_images(
    cli, folders, tmp_path, save_image, model, monkeypatch
):
    monkeypatch.setattr(recipes, "FEWEST_STEPS", 1)
    monkeypatch.setitem(recipes.RECIPES, "mlp", replace(recipes.ADAM, epochs=15))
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
    assert float(row["p_value"]) == pytest.approx(result.p_values[index], abs=0.005)
    assert "The new image is flagged" in errors
    assert "at most 10% of known images get such a flag" in errors  # and no share of the flags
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
        ({"new": __file__}, "not an image"),
        ({"train": np.zeros((9, 8, 8))}, "under 4 distinct"),
        ({"labels": [1, 2]}, "but 2 labels"),
        ({"out": __file__}, "Cannot write"),
        ({"detector": "enrgy"}, "Did you mean 'energy'"),
        ({"look": "patch"}, "Did you mean 'patches'"),
        ({"look": "patches", "detector": "msp"}, "no detector or network"),
        ({"groups": "("}, "not a regular expression"),
        ({"groups": "patient"}, "matches no name"),
        ({"groups": [1, 2, 3]}, "or a pair"),
        ({"confirmed": "nowhere.csv"}, "no file"),
    ],
)
def test_bad_input(setting, change, message):
    arguments = {"train": setting.train_images, "new": setting.test_images, "model": "pixels"}
    with pytest.raises(InputError, match=message):
        detect(**arguments | change)


def test_different_pictures_of_a_tight_kind_are_no_copies_but_frames_of_one_are():
    """The model sees only the mean colour, by which all the red pictures are one."""
    random = np.random.default_rng(0)

    def pictures(colours):
        detail = random.integers(-40, 41, (len(colours), 8, 8, 1)).repeat(4, 1).repeat(4, 2)
        return (colours[:, None, None] + detail - detail.mean((1, 2), keepdims=True)).astype(
            np.uint8
        )

    known, red = (
        pictures(random.integers(80, 180, (150, 3))),
        pictures(np.tile([210, 45, 45], (10, 1))),
    )
    burst = [np.roll(red[0], step, axis=1) for step in (-2, -1, 1, 2)]
    model = frozen(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), 32)
    groups = detect(known, [*red, *burst], model=model)._facts.batch.tested.groups
    assert sorted(np.bincount(groups)) == [1] * 9 + [5]
