"""Make room for runs in their folders, at no cost to what is there."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ood_lib.runner import records
from ood_lib.runner.earlier import bring_back, copy_aside, discard
from ood_lib.runner.plan import Job
from ood_lib.support.errors import InputError
from ood_lib.support.storage import make_folder


def check_notebook_is_safe(job: Job) -> None:
    """Only an executed copy may be replaced by the next one."""
    for page in (job.page, job.failed_page):
        if (copy := page.with_suffix(".ipynb")).is_file() and (
            copy.samefile(job.notebook) or b'"papermill"' not in copy.read_bytes()
        ):
            raise InputError(
                f"The executed notebook would replace {copy}, which is your own. Choose another "
                "--out or out_dir."
            )


@contextmanager
def alone_in(home: Path) -> Iterator[None]:
    try:
        lock = FileLock(make_folder(home) / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(
            f"Another ood-lib run is writing to {home}. Wait for it, or choose another --out."
        ) from error
    with lock:
        yield


@contextmanager
def room_for_run(job: Job) -> Iterator[None]:
    """Sets the folder's result aside, and brings it back unless the new one is finished."""
    make_folder(job.folder)
    job.failed_page.unlink(missing_ok=True)
    job.failed_page.with_suffix(".ipynb").unlink(missing_ok=True)
    before = records.receipt_of(job)
    is_repeated = before.get("parameters") == records.parameters_of(job)
    is_repeated = is_repeated and records.is_intact(job.folder)
    names = records.own_names(job)
    has_result = any((job.folder / name).exists() for name in names if name != records.RECEIPT)
    copy = copy_aside(job.folder, records.files_of(job)) if has_result else None
    _remove(job.folder, names)
    try:
        yield
    finally:
        if records.receipt_of(job)["status"] == "finished":
            _let_go(copy, is_repeated)
        elif copy:
            _remove(job.folder, records.own_names(job))
            bring_back(copy, last=records.RECEIPT)


@contextmanager
def room_for_sweep(jobs: Sequence[Job]) -> Iterator[None]:
    """The same for a sweep's combined tables, which come back if no run is finished."""
    home, names = jobs[0].home, records.own_names(jobs[0])
    before = records.read_record(home / records.SWEEP)
    points = [run["point"] for run in before.get("runs", [])]
    is_repeated = before.get("parameters") == records.parameters_of(jobs[0])
    is_repeated = is_repeated and points == [job.point for job in jobs]
    has_result = any((home / name).exists() for name in (records.RECEIPT, *records.TABLES))
    copy = copy_aside(home, names) if has_result else None
    _remove(home, names)
    try:
        yield
    finally:
        runs = records.read_record(home / records.SWEEP).get("runs", [])
        is_finished = [run["status"] == "finished" for run in runs]
        if any(is_finished):
            _let_go(copy, is_repeated and all(is_finished))
        elif copy:
            _remove(home, names)
            bring_back(copy, last=records.SWEEP)


def _remove(folder: Path, names: Sequence[str]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)


def _let_go(copy: Path | None, is_repeated: bool) -> None:
    if copy and is_repeated:
        discard(copy)
    elif copy:
        print(f"The earlier result is now in {copy}", file=sys.stderr)
