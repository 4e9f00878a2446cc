"""Each paper profile runs to its end, on made-up data and for one step of each training.

A CPU could not afford the real networks, so a small one takes each name. test_gpu_paths.py has
the real ones. One seed and two members stand for all, and one corruption for the fifteen.
"""

import json

import made_up_data
import pandas as pd
import pytest
import safetensors.torch
import yaml
from made_up_data import SHRINK
from torch import nn

from ood_lib.data import catalogue
from ood_lib.features.backbones import BACKBONES
from ood_lib.models.networks import NETWORKS
from ood_lib.models.parts import Network
from ood_lib.runner.params import read_params, settable
from ood_lib.runner.plan import bundled, declared_parameters, find_notebook
from ood_lib.study import experiment, toy

pytestmark = pytest.mark.filterwarnings("ignore:.*(partial copy|labelled 'custom')")
FILES = sorted(bundled("params").glob("*/paper*.yaml"))
SIZES = ("train_size", "test_size", "test_sizes")
FEWER = {"seeds": [0], "members": 2, "draws": 1, "corruptions": ["snow"]}
FEWER |= {"learning_rates": [0.1], "batch_sizes": [32]}


def small_network(shape, classes):
    stage = nn.Sequential(
        nn.AdaptiveAvgPool2d(4), nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4), nn.ReLU()
    )
    return Network(shape, [stage], 4, classes)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    made_up_data.write_all(root := tmp_path_factory.mktemp("made-up"))
    for name, classes in (("cifar10", 10), ("cifar100", 100), ("svhn", 10)):
        weights = safetensors.torch.save(small_network((3, 32, 32), classes).state_dict())
        made_up_data.write(root / f"checkpoints/resnet_{name}.pth", weights)
    return root


@pytest.fixture(autouse=True)
def _stand_ins(data, monkeypatch):
    monkeypatch.chdir(data)
    monkeypatch.setenv("OOD_LIB_DATA", str(data))
    monkeypatch.setattr(catalogue, "DEBIAN_FOLDER", data / "debian")
    monkeypatch.setattr(experiment, "CORRUPTIONS", FEWER["corruptions"])
    monkeypatch.setattr(toy, "EPOCHS", 10)
    monkeypatch.setitem(BACKBONES, "dinov2-small", BACKBONES["pixels"])
    for name in NETWORKS.keys() - {"mlp"}:
        monkeypatch.setitem(NETWORKS, name, small_network)


def shrunk(value, name=None):
    if name in FEWER:
        return FEWER[name]
    if isinstance(value, dict):
        return {key: shrunk(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [shrunk(item, name) for item in value]
    return value // SHRINK if name in SIZES and isinstance(value, int) else value


def rehearsals(file):
    """Training variations try every setting with the base, and every variation with one of each."""
    params = shrunk(read_params(file))
    if "max_steps" in settable(declared_parameters(find_notebook(file.parent.name))):
        params["max_steps"] = 1
    else:
        params |= {"epochs": 2} if "epochs" in params else {}
    if not {"settings", "variations"} <= params.keys():
        return [params]
    fewer = [entry | {"ood_data": entry["ood_data"][:1]} for entry in params["settings"]]
    two = {name: params["variations"][name] for name in ("base", "erase")}
    return [params | {"settings": fewer}, params | {"variations": two}]


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_paper_profile_runs_to_its_end(file, run_cells, tmp_path):
    for params in rehearsals(file):
        (tmp_path / "rehearsal.yaml").write_text(yaml.safe_dump(params, sort_keys=False))
        run = run_cells(file.parent.name, tmp_path / "rehearsal.yaml")["run"]
        if file.parent.name == "00_index":  # which only shows the results of others
            continue
        results = pd.read_csv(run.folder / "results.csv")
        record = json.loads((run.folder / "run.json").read_text())
        assert "left out for lack" not in record["data_note"]
        assert len(results)
        assert set(params.get("detectors", ())) <= set(results.get("detector", ()))
