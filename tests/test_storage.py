import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ood_lib import KNN, RETO, CalibratedDetector, InputError, detect, history, load
from ood_lib.support.storage import read_bundle, replace_files, write_atomically, write_bundle

# Files as released versions wrote them, fitted on random vectors. Add to them; never rewrite one.
STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["scores"])
def test_released_detectors_still_give_their_scores(name):
    scores = load(STORED / f"{name}.safetensors").ood_score(EXPECTED["inputs"])
    np.testing.assert_allclose(scores, EXPECTED["scores"][name], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", EXPECTED["calibrated"])
def test_released_calibrated_detectors_still_give_their_p_values(name):
    table = CalibratedDetector.load(STORED / f"{name}.safetensors").score(EXPECTED["inputs"]).table
    for column, values in EXPECTED["calibrated"][name].items():
        np.testing.assert_allclose(table[column], values, atol=1e-3)


SECOND = json.loads((STORED / "expected-v2.json").read_text())


@pytest.mark.parametrize("name", SECOND["scores"])
def test_what_detect_saved_in_version_2_gives_its_scores_also_when_saved_again(name, tmp_path):
    inputs = np.uint8(SECOND["images"])[..., None] if "patches" in name else SECOND["vectors"]
    detector = CalibratedDetector.load(STORED / f"{name}.safetensors")
    detector.save(tmp_path / "again")
    for each in (detector, CalibratedDetector.load(tmp_path / "again")):
        table = each.score(inputs).table
        for column, values in SECOND["scores"][name].items():
            np.testing.assert_allclose(table[column], values, rtol=1e-3, atol=1e-3)


def test_a_released_output_folder_opens_and_may_be_written_again(tmp_path):
    folder = shutil.copytree(STORED / "detect-v1", tmp_path / "monday")
    found = history([folder])
    assert found.runs["flagged"].item() == found.causes.sum(axis=None) == SECOND["flagged"]
    with pytest.warns(UserWarning, match="may have been edited"):
        detect(*np.random.default_rng(0).normal(size=(2, 50, 4)), out=folder)
    assert history([folder]).runs["scored"].item() == 50


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "table.csv", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="Free some space"):
        write_atomically(tmp_path / "table.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_files_that_cannot_be_loaded_say_why(tmp_path):
    path = tmp_path / "detector"
    with pytest.raises(InputError, match="no file"):
        load(path)
    KNN().fit(np.eye(4)).save(path)
    with pytest.raises(InputError, match="holds a knn detector"):
        RETO.load(path)
    whole = path.read_bytes()
    for content in (b"", whole[:-5], whole[:-1] + b"\x55"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            load(path)
    write_bundle(path, "detector", 99, {}, {})
    with pytest.raises(InputError, match="version 99.*Upgrade"):
        load(path)


def test_800000_names_stay_out_of_the_limited_header_of_safetensors(tmp_path):
    header = {"names": [f"cats/{number}.png" for number in range(800_000)]}
    write_bundle(tmp_path / "file", "detector", 1, header, {"vectors": np.ones(2)})
    assert int.from_bytes((tmp_path / "file").read_bytes()[:8], "little") < 1000
    stored, arrays = read_bundle(tmp_path / "file", "detector", 1)
    assert (stored == header, list(arrays)) == (True, ["vectors"])


@pytest.mark.parametrize(("owner", "step", "calls"), [(os, "fsync", 2), (Path, "replace", 4)])
def test_files_are_replaced_together_or_not_at_all(tmp_path, monkeypatch, owner, step, calls):
    def fail_at_the_last_call(*arguments):
        if next(count) == calls:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setenv("HOME", str(tmp_path))
    replace_files("~/out", {"a": "old", "b": "old"})
    real, count = getattr(owner, step), itertools.count(1)
    monkeypatch.setattr(owner, step, fail_at_the_last_call)
    with pytest.raises(InputError, match="Free some space"):
        replace_files("~/out", {"a": "new", "b": "new"})
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old", "old"]


def test_no_moment_shows_old_and_new_files_together_or_the_first_without_the_rest(
    tmp_path, monkeypatch
):
    def look(*arguments):
        real(*arguments)
        moments.append({path.name: path.read_text() for path in tmp_path.glob("[!.]*")})

    replace_files(tmp_path, dict.fromkeys("abc", "old"))
    real, moments = Path.replace, []
    monkeypatch.setattr(Path, "replace", look)
    replace_files(tmp_path, dict.fromkeys("abc", "new"))
    assert len(moments) == 6
    for files in moments:
        assert len(set(files.values())) <= 1
        assert "a" not in files or len(files) == 3
