"""What the benchmarks share."""

import json
import warnings
from pathlib import Path

import pandas as pd

from ood_lib.storage import write_atomically
from ood_lib.study.record import RESULTS_VERSION, environment

RESULTS = Path(__file__).parents[1] / "results" / "benchmarks"
BACKBONE = "dinov2-small@168"
CIFAR10 = ("cifar10:0-4", "cifar10:5-9")
CIFAR100 = ("cifar100:0-49", "cifar100:50-99")

# Benchmarks read the warnings from the result.
warnings.filterwarnings("ignore", "Too few calibration|The batch has another|The whole batch")
warnings.filterwarnings("ignore", "The flags may be an artefact")


def save(name: str, rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    write_atomically(RESULTS / f"{name}.csv", table.round(5).to_csv(index=False))
    record = {"format_version": RESULTS_VERSION, **environment()}
    write_atomically(RESULTS / f"{name}.json", json.dumps(record, indent=2) + "\n")
    return table


def show(table: pd.DataFrame) -> None:
    print(table.round(4).to_string(), end="\n\n", flush=True)
