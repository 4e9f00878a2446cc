"""``ood-lib run --dry-run``: each notebook runs as far as its ``Run``, which says what it needs."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ood_lib.runner.execute import execute
from ood_lib.runner.plan import Job, texts_of
from ood_lib.support import cache
from ood_lib.support.variables import DRY_RUN


def dry_run(jobs: Sequence[Job]) -> int:
    """Return the exit status, as ``run_jobs`` does."""
    status, size = 0, 0
    for job in jobs:
        needs, error = _needs_of(job)
        if error:
            print(f"error: {job}: {error}", file=sys.stderr)
            status = 2
        elif needs.get("trainings") is None:
            print(f"{job}: it lists no experiments, so its trainings cannot be counted.")
        else:
            print("{}: {trainings:,} training(s), of which {cached:,} cached.".format(job, **needs))
            size += needs["bytes"]
        print("".join(f"  missing: {reason}\n" for reason in needs.get("missing", ())), end="")
    if size:
        print(
            f"Disk: the networks still to train take about {size / 1e9:,.2f} GB. The cache keeps "
            f"at most {cache.limit() / 1e9:g} GB (OOD_LIB_CACHE_GB)."
        )
    return status


def _needs_of(job: Job) -> tuple[dict[str, Any], str]:
    if not any("Run(" in cell for cell in texts_of(job.source, "code")):
        return {}, ""  # nothing would stop it
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "needs.json")
        variables = {DRY_RUN: str(report), "OOD_LIB_PROGRESS": "0"}
        error = execute(job, variables, lambda: False, remote=True).error
        return json.loads(report.read_bytes()) if report.exists() else {}, error
