import errno
import os
import shutil
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy

from ood_lib import RETO, InputError, detect, load_setting
from ood_lib.features.cache import Entry, FeatureCache
from ood_lib.study.demo import write_demo_folders
from ood_lib.support.cache import KINDS, usage
from ood_lib.support.storage import digest, read_bundle, write_atomically, write_bundle

ENTRY = Entry("pixels", np.arange(4096, dtype=np.float32))


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def leave_partial(folder, age):
    path = folder / f".{digest(age)}.partial"
    path.write_bytes(b"half")
    os.utime(path, (time.time() - age,) * 2)
    return path


def test_clearing_deletes_all_that_ood_lib_wrote_and_nothing_else(cli, empty_cache, tmp_path):
    cache = empty_cache()
    data = load_setting("digits:0-1", "digits:2", train_size=20, test_size=6)
    RETO(members=2, epochs=1).fit(data.train_images, data.train_labels, unlabeled=data.test_images)
    FeatureCache("pixels@32-float32").put({"key": ENTRY})
    train, _ = write_demo_folders(data)
    for kind in ("scores", "data"):
        write_bundle(cache / kind / f"{digest(kind)}-v1.safetensors", kind, 1, {}, {})
    (cache / "models" / f"{digest('damaged')}-v1.safetensors").write_bytes(b"cut sh")
    leave_partial(cache / "models", age=3600)
    ours = {kind: files_in(cache / kind) for kind in KINDS}

    theirs = {cache / name for name in ("notes.txt", "data/cifar10.npz", "features/my-v1.sqlite")}
    theirs |= {cache / "models/final.safetensors", cache / "demo/a.png", train / "holiday.png"}
    for path in theirs:
        path.write_text("mine")
    theirs.add(weights := cache / "models" / f"{digest('theirs')}.safetensors")
    safetensors.numpy.save_file({"weight": np.ones(3)}, weights)
    theirs.add(leave_partial(cache / "scores", age=0))  # still being written
    (tmp_path / "elsewhere/new").mkdir(parents=True)
    (linked := tmp_path / "elsewhere/new/00000-known.png").write_text("mine")
    (cache / "demo" / digest("link")).symlink_to(tmp_path / "elsewhere")

    for kind, files in ours.items():
        assert files
        assert usage(kind) == (len(files), sum(path.stat().st_size for path in files))
    status, printed, _ = cli("cache")
    shown = {line.split()[0]: int(line.split()[1]) for line in printed.splitlines()[1:]}
    assert (status, shown) == (0, {kind: len(files) for kind, files in ours.items()})
    assert cli("cache", "clear", "models")[0] == 0
    assert files_in(cache) == theirs.union(*(ours[kind] for kind in KINDS if kind != "models"))
    assert cli("cache", "clear")[0] == 0
    assert files_in(cache) == theirs
    assert linked.exists()
    assert not (train.parent / "new").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_is_left_of_real_work(cli, empty_cache):
    cache = empty_cache()
    train, new = write_demo_folders(load_setting("digits:0-1", "digits:2", test_size=20))
    detect(train, new, model="pixels")
    FeatureCache("any other name").put({"key": ENTRY})
    options = ["--detector", "msp", "--model", "mlp", "--test-size", "20"]
    assert cli("evaluate", "--id", train, "--ood", "digits:2+fog@1", *options)[0] == 0
    used = {path.relative_to(cache).parts[0] for path in files_in(cache)}
    assert used >= {"demo", "features", "data", "models"}
    assert cli("cache", "clear")[0] == 0
    assert files_in(cache) == set()


def test_settings_of_the_fine_tuning_do_not_train_the_classifier_anew(digits, empty_cache):
    cache = empty_cache()
    for fine_tuning in ({}, {"recipe": {"fine_tune_weight_decay": 0.01}}, {"learning_rate": 0.1}):
        detector = RETO("mlp", 2, init="pretrained", pretrain_epochs=1, epochs=1, **fine_tuning)
        detector.fit(digits.train_images, digits.train_labels, unlabeled=digits.test_images)
    trained = [file.name for file in (cache / "models").glob("*.safetensors")]
    members = [name for name in trained if "batch" in name]
    assert (len(trained) - len(members), len(members)) == (1, 3 * 2)


@pytest.mark.filterwarnings("ignore:Rebuilding")
def test_no_flipped_bit_fails_or_changes_the_features(empty_cache):
    empty_cache()
    entries = {digest(n): Entry(digest(-n), np.full(2, n, np.float32)) for n in (1, 2)}
    features = FeatureCache("net")
    features.put(entries)
    sound = np.frombuffer(features.path.read_bytes(), np.uint8)
    random = np.random.default_rng(0)
    for place in [*range(16, 24), *random.choice(np.flatnonzero(sound), 100, replace=False)]:
        damaged = sound.copy()
        damaged[place] ^= 1 << random.integers(8)
        features.path.write_bytes(damaged.tobytes())
        found = features.get(entries)
        features.put({key: entries[key] for key in entries.keys() - found.keys()})
        for key, entry in found.items():
            np.testing.assert_equal(entry, entries[key])


def test_an_absent_cache_is_empty_and_a_wrong_kind_is_refused(cli, empty_cache):
    cache = empty_cache()
    assert cli("cache")[0] == cli("cache", "clear")[0] == 0
    assert not cache.exists()
    assert "Did you mean 'models'" in cli("cache", "clear", "model")[2]
    assert cli("cache", "clear", "..")[0] == cli("cache", "clear", "")[0] == 2


def test_a_write_removes_what_killed_writers_left(tmp_path):
    leave_partial(tmp_path, age=3600)
    kept = {leave_partial(tmp_path, age=5), tmp_path / ".download.partial"}
    (tmp_path / ".download.partial").touch()
    os.utime(tmp_path / ".download.partial", (0, 0))
    write_atomically(tmp_path / "table.csv", "")
    assert files_in(tmp_path) == kept | {tmp_path / "table.csv"}


SHARER = """
import sys, numpy as np
from ood_lib.features.cache import Entry, FeatureCache
from ood_lib.support.storage import cache_dir, read_bundle, write_bundle
me, path = int(sys.argv[1]), cache_dir() / "models" / "shared"
print(flush=True), input()
for step in range(40):
    entry = Entry("", np.full(999, step, np.float32))
    FeatureCache("net").put({f"{me}-{step}": entry, "both": entry})
    write_bundle(path, "checkpoint", 1, {}, {"weights": np.full(99_999, me)})
    assert len(set(read_bundle(path, "checkpoint", 1)[1]["weights"])) == 1
"""


def test_two_processes_share_a_cache(empty_cache):
    cache = empty_cache()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    both = [subprocess.Popen([sys.executable, "-Werror", "-c", SHARER, n], **pipes) for n in "01"]
    for process in both:
        process.stdout.readline()
    for process in both:
        process.stdin.write(b"\n")
    assert [process.wait() for process in both] == [0, 0]
    found = FeatureCache("net").get(f"{me}-{step}" for me in "01" for step in range(40))
    assert sorted(entry.vector[0] for entry in found.values()) == sorted([*range(40)] * 2)
    assert read_bundle(cache / "models/shared", "checkpoint", 1)


def test_features_outlive_a_cache_that_is_deleted_under_them(empty_cache):
    empty_cache()
    features = FeatureCache("net")
    features.put({"old": ENTRY})
    shutil.rmtree(features.path.parent)
    features.put({"key": ENTRY})
    assert list(features.get(["key"])) == ["key"]


def test_a_full_feature_cache_is_explained_and_loses_nothing(empty_cache, monkeypatch):
    def connect_to_a_full_disk(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")  # no more than it has
        return database

    features = FeatureCache("net")
    features.put({"old": ENTRY})
    monkeypatch.setattr(sqlite3, "connect", connect_to_a_full_disk)
    with pytest.warns(UserWarning, match="disk is full. Free some space"):
        features.put({"new": ENTRY})
    assert list(features.get(["old", "new"])) == ["old"]


def test_the_oldest_features_make_room(empty_cache, monkeypatch):
    empty_cache()
    monkeypatch.setenv("OOD_LIB_CACHE_GB", "0.004")
    features, entry = FeatureCache("net"), Entry("print", np.ones(2500, np.float32))
    for step in range(50):
        features.put({f"{step}-{row}": entry for row in range(20)})
    assert features.path.stat().st_size < 1.5e6
    assert list(features.get(["0-0", "49-0"])) == ["49-0"]


def test_a_spent_quota_is_a_full_disk(tmp_path, monkeypatch):
    def over_quota(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", over_quota)
    with pytest.raises(InputError, match="quota exceeded. Free some space"):
        write_atomically(tmp_path / "table.csv", "new")
