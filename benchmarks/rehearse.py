"""Run every `paper` params file for two steps of its real networks, on a few random images.

python benchmarks/rehearse.py [SIDE [NOTEBOOK ...]]      SIDE: of the images, in pixels (32)

Of settings that differ only in their data, the first runs. The scores mean nothing.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import RESULTS, save
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from PIL import Image

from ood_lib.data.catalogue import KNOWN_SETS
from ood_lib.errors import InputError
from ood_lib.models.networks import NETWORKS
from ood_lib.runner.params import read_params
from ood_lib.runner.plan import bundled, bundled_notebooks, declared_parameters

SMALL = {
    **{"max_steps": 2, "batch_size": 4, "members": 2, "seeds": [0], "draws": 2},
    **{"train_size": 60, "test_size": 12, "ood_ratio": 0.5, "validation_share": 0.1},
    **{"test_sizes": [10], "ood_ratios": [0.5], "batch_sizes": [4], "learning_rates": [0.01]},
    **{"corruptions": ["snow"], "methods": ["bilinear", "nearest"]},
}
# One corruption for all 15, and classes for SC-OOD's label files.
RENAMED = {"+all@": "+snow@", ":joint": ":0-4", ":disjoint": ":5-9"}
DATA_ONLY = ("name", "id_data", "ood_data")
RANDOM = np.random.default_rng(0)


def write_stand_ins(side: int) -> None:
    for name in KNOWN_SETS:
        channels, arrays = 1 if "mnist" in name else 3, {}
        classes = [0, 1, 2, 49, 50, 51, 52, 99] if name == "cifar100" else range(10)
        for split in ("train", "test"):
            arrays[f"{split}_images"] = RANDOM.integers(256, size=(160, side, side, channels))
            arrays[f"{split}_labels"] = np.resize(classes, 160)
        np.savez(f"{name}.npz", **{key: value.astype("u1") for key, value in arrays.items()})
    Path("checkpoints").mkdir()
    torch.save(
        NETWORKS["resnet34"]((3, side, side), 10).state_dict(), "checkpoints/resnet_cifar10.pth"
    )
    for name in ("known", "other-domain"):
        (folder := Path("medical/nih", name)).mkdir(parents=True)
        for index, image in enumerate(RANDOM.integers(256, size=(120, 40, 40), dtype="u1")):
            Image.fromarray(image).save(folder / f"{index}.png")
        rows = "".join(f"{name}/{index}.png,{index % 2}\n" for index in range(120))
        folder.with_suffix(".csv").write_text("path,label\n" + rows)


def shrunk(value, side: int, key: str = ""):
    if key in SMALL:
        return SMALL[key]
    if key == "image_size":
        return value and (max(side, 32) if value > 32 else side)
    if key in ("id_data", "ood_data") and isinstance(value, list):
        value = value[0]
    if key == "settings":
        kinds = [str({k: v for k, v in entry.items() if k not in DATA_ONLY}) for entry in value]
        value = [value[kinds.index(kind)] for kind in dict.fromkeys(kinds)]
    if isinstance(value, dict):
        return {name: shrunk(item, side, name) for name, item in value.items()}
    if isinstance(value, list):
        return [shrunk(item, side) for item in (value[:1] if key == "pairs" else value)]
    for old, new in RENAMED.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value


def execute(notebook: Path, parameters: dict) -> None:
    """In this process, which saves starting a kernel for each file."""
    shell = InteractiveShell.instance()
    shell.reset()
    for cell in json.loads(notebook.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            with capture_output():
                shell.run_cell("".join(cell["source"]), store_history=True).raise_error()
            if "parameters" in cell["metadata"].get("tags", ()):
                shell.user_ns.update(parameters)


def rehearse(notebook: Path, file: Path, side: int) -> dict:
    small = {key: SMALL[key] for key in declared_parameters(notebook) if key in SMALL}
    parameters, note = shrunk(read_params(file), side) | small | {"out_dir": "out"}, ""
    if parameters.get("model") == "densenet121-imagenet":
        try:
            NETWORKS["densenet121-imagenet"]((3, 32, 32), 2)
        except InputError:
            parameters["model"], note = "densenet121", "ImageNet's weights could not be fetched"
    if "classifier" in parameters:
        parameters["classifier"] |= {key: SMALL[key] for key in ("batch_size", "test_size")}
    started = time.process_time()
    execute(notebook, parameters)
    models = pd.read_csv("out/results.csv").get("model", pd.Series(dtype=str)).unique()
    return {
        "params": f"{notebook.stem}/{file.name}",
        "models": " ".join(sorted(set(models) - {"none"})),
        "side": side,
        "cpu_seconds": round(time.process_time() - started),
        "note": note,
    }


if __name__ == "__main__":
    side, *names = sys.argv[1:] or [32]
    kept = RESULTS / "rehearsal.csv"
    rows = {r["params"]: r for r in pd.read_csv(kept).to_dict("records")} if kept.exists() else {}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ |= {"OOD_LIB_DATA": scratch, "OOD_LIB_CACHE": f"{scratch}/cache"}
        write_stand_ins(int(side))
        for notebook in bundled_notebooks():
            # The index and the points in the plane have no larger form to rehearse.
            trains = {"max_steps", "train_size"} & set(declared_parameters(notebook))
            if trains and (not names or notebook.stem.startswith(tuple(names))):
                for file in sorted((bundled("params") / notebook.stem).glob("paper*.yaml")):
                    print(row := rehearse(notebook, file, int(side)), flush=True)
                    rows[row["params"]] = row
                    save("rehearsal", [rows[name] for name in sorted(rows)])
