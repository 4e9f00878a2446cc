"""Dry runs, missing data, the cache's limit, and settings that run side by side."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from ood_lib import InputError
from ood_lib.detectors.registry import DETECTORS
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import experiments_of, measure
from ood_lib.study.planning import dry_run
from ood_lib.study.record import Run
from ood_lib.support.cache import usage
from ood_lib.support.variables import JOBS
from ood_lib.training import checkpoints, loop

DIGITS = Experiment("digits:0-4", "digits:5-9", "mlp", members=2, epochs=1, fine_tune_epochs=1)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dry_run_counts_the_trainings_that_then_happen(empty_cache):
    cache, names = empty_cache(), [*DETECTORS.keys() - {"kernel-reto"}, "reto-pretrained"]
    shared = DIGITS.changed({"detectors": names, "seeds": [0, 1], "max_steps": 1, "test_size": 40})
    experiments = experiments_of(shared, {"ood_data": ["digits:5-7", "digits:8-9"]})
    before = dry_run(experiments, {})
    assert (before["cached"], before["missing"], cache.exists()) == (0, [], False)
    Run("mine", experiments).rows(experiments)
    assert before["trainings"] == usage("models").files
    after = dry_run(experiments, {})
    assert (after["cached"], after["bytes"]) == (before["trainings"], 0)
    longer = DIGITS.changed(
        {"detectors": ["reto-pretrained"], "max_steps": 1, "fine_tune_epochs": 2}
    )
    assert [dry_run([longer], {})[name] for name in ("trainings", "cached")] == [3, 1]


def test_the_command_names_missing_data_and_writes_nothing(cli, tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text("model: wrn-28-10\nmembers: 2\ndetectors: [reto-pretrained, msp]\n")
    settings = "[{id_data: svhn, ood_data: [cifar10.1, mine/odd.csv]}]"
    status, printed, _ = cli(
        "run", "benchmark", "--params", file, "-p", "settings", settings, "--dry-run"
    )
    assert status == 0
    for words in ("5 training(s), of which 0", "modestyachts", "first use", "odd.csv", "0.73 GB"):
        assert words in printed
    assert list(tmp_path.iterdir()) == [file]


def test_missing_data_cost_only_what_needs_them():
    shared = DIGITS.changed({"detectors": ["knn", "dpn"], "outliers": "tiny-imagenet"})
    experiments = experiments_of(shared, {"ood_data": ["cifar10.1", "digits:5-9"]})
    run = Run("mine", experiments)
    with pytest.warns(UserWarning, match="modestyachts|stanford"):
        results = run.rows(experiments)
    assert results[["ood_data", "detector"]].to_numpy().tolist() == [["digits:5-9", "knn"]]
    run.save(results, results)
    note = json.loads((run.folder / "run.json").read_text())["data_note"]
    assert note == "left out for lack of cifar10.1, tiny-imagenet"
    with pytest.raises(InputError, match="modestyachts"):
        run.rows(experiments[:1])
    with pytest.raises(InputError, match="Did you mean 'digits'"):
        run.rows([*experiments, shared.changed({"ood_data": "digitz"})])


def test_a_full_cache_drops_the_members_and_keeps_their_scores(empty_cache, monkeypatch):
    cache, experiment = empty_cache(), DIGITS.changed({"detectors": ["reto-pretrained", "msp"]})
    monkeypatch.setenv("OOD_LIB_CACHE_GB", "0.0004")  # three of these networks
    (theirs := cache / "models/mine.safetensors").parent.mkdir(parents=True)
    theirs.write_bytes(bytes(10**6))
    first = [measure(experiment, seed).scores for seed in (0, 1)]
    assert theirs.exists()
    assert 0 < usage("models").size <= 400_000
    assert dry_run([experiment.changed({"seeds": [0, 1]})], {})["cached"] == 6
    monkeypatch.setattr(loop, "_train_epoch", lambda *_: pytest.fail("it trains"))
    np.testing.assert_equal([measure(experiment, seed).scores for seed in (0, 1)], first)


def test_a_slow_save_is_made_more_rarely(monkeypatch, empty_cache):
    now, saves = [0.0], []

    def save(*_):
        saves.append(now[0])
        now[0] += 2

    monkeypatch.setattr(checkpoints.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(checkpoints, "write_bundle", save)
    network = checkpoints.nn.Linear(1, 1)
    checkpoint, optimizer = (
        checkpoints.Checkpoint("key"),
        checkpoints.torch.optim.SGD(network.parameters()),
    )
    for _ in range(100):
        now[0] += 10
        checkpoint.save_now_and_then(checkpoints.Record(), network, optimizer)
    assert saves[:3] == [20, 122, 224]


def test_processes_side_by_side_give_the_rows_of_one(empty_cache, monkeypatch):
    def rows_and_place(experiment, seed):
        place = {"process": os.getpid(), "slot": os.environ.get("OOD_LIB_SLOT")}
        return [row | place for row in measure(experiment, seed).rows]

    shared = DIGITS.changed({"detectors": ["reto-pretrained", "msp"], "seeds": [0, 1]})
    experiments = experiments_of(shared, {"ood_data": ["digits:5-7", "digits:8-9"]})
    run = Run("mine", experiments)
    alone = run.rows(experiments).drop(columns="seconds")
    empty_cache()
    monkeypatch.setenv(JOBS, "2")
    spread = run.rows(experiments, rows_and_place)
    pd.testing.assert_frame_equal(spread[alone.columns], alone)
    assert os.getpid() not in set(spread["process"])
    assert set(spread["slot"]) <= {"0", "1"}
    assert spread.groupby("slot")["process"].nunique().max() == 1
