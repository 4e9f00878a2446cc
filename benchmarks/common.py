"""What the benchmarks share."""

import json
import platform
import re
import sys
from pathlib import Path

import pandas as pd
import torch

from ood_lib import Setting
from ood_lib.study.environment import environment
from ood_lib.study.kept import RESULTS_VERSION
from ood_lib.support.storage import write_atomically

RESULTS = Path(__file__).parents[1] / "results" / "benchmarks"
BACKBONE = "dinov2-small@168"
CIFAR10 = ("cifar10:0-4", "cifar10:5-9")


def processor() -> str:
    """With the widest instructions that PyTorch uses, and VNNI if it is there."""
    file = Path("/proc/cpuinfo")
    text = file.read_text() if file.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    extras = torch.backends.cpu.get_cpu_capability() + ", VNNI" * ("vnni" in text)
    return f"{name[1] if name else platform.processor()} ({extras})"


def require_whole(setting: Setting) -> None:
    if "partial" in setting.note:
        sys.exit(f"error: {setting.note}. This run needs the whole data set.")


def save(name: str, rows: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    write_atomically(RESULTS / f"{name}.csv", table.round(5).to_csv(index=False))
    record = {"format_version": RESULTS_VERSION, **environment(), "processor": processor()}
    write_atomically(RESULTS / f"{name}.json", json.dumps(record, indent=2) + "\n")
    return table


def kept(name: str) -> list[dict]:
    """The rows of an earlier run, to go on from. Delete the table to measure anew."""
    file = RESULTS / f"{name}.csv"
    return pd.read_csv(file).fillna({"setting": ""}).to_dict("records") if file.exists() else []


def show(table: pd.DataFrame) -> None:
    print(table.round(4).to_string(), end="\n\n", flush=True)


def at_best_setting(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Generous to the rivals: each takes its best setting in hindsight, for each column."""
    means = table.pivot_table(
        index=["method", "setting"], columns=column, values="auroc", sort=False
    )
    return means.groupby("method", sort=False).max()
