"""``ood-lib run``: skip what is finished, execute the rest, and store and print what comes back."""

from __future__ import annotations

import base64
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import groupby

import nbformat

from ood_lib.runner import folders, records
from ood_lib.runner.execute import Execution
from ood_lib.runner.index_page import write_index
from ood_lib.runner.notebook_page import write_page
from ood_lib.runner.plan import Job
from ood_lib.runner.pool import execute_all
from ood_lib.support.errors import InputError
from ood_lib.support.storage import explain, write_atomically


def run_jobs(jobs: Sequence[Job], at_once: int, scheduler: str | None, force: bool) -> int:
    """Return the exit status: 2 if a run met bad input, 1 if one failed otherwise, or 0."""
    for job in jobs:
        folders.check_notebook_is_safe(job)
    points = (job for job in jobs if job.point)
    sweeps = {home: list(group) for home, group in groupby(points, lambda job: job.home)}
    library, status = records.library_digest(), 0
    to_do = [job for job in jobs if force or not records.is_finished(job, library)]
    if len(to_do) < len(jobs):
        _say(f"Skipping {len(jobs) - len(to_do)} finished run(s); --force runs them again.")
    with ExitStack() as stack:
        client = None
        if scheduler is not None and to_do:
            from ood_lib.support.cluster import connect

            client = stack.enter_context(closing(connect(scheduler)))
            _say(f"Sending {len(to_do)} run(s) to {scheduler} ...")
        for home in dict.fromkeys(job.home for job in jobs):
            stack.enter_context(folders.alone_in(home))
        # The stack is also unwound after Ctrl-C, so that the tables hold what has finished.
        stack.callback(_write_indexes, jobs)
        for job in to_do:
            stack.enter_context(folders.room_for_run(job))
        for sweep in sweeps.values():
            stack.enter_context(folders.room_for_sweep(sweep))
            records.write_sweep(sweep)
            stack.callback(_conclude, sweep)
        for job, execution in stack.enter_context(closing(execute_all(to_do, at_once, client))):
            try:
                _store(job, execution)
                records.write_receipt(job, library, execution.error)
            except (InputError, OSError) as error:
                execution = Execution(error=explain(error), bad_input=True)
            if job.point:
                records.write_sweep(sweeps[job.home])
            _report(job, execution)
            if execution.error:
                status = max(status, 2 if execution.bad_input else 1)
    return status


def _store(job: Job, execution: Execution) -> None:
    for name, content in execution.files.items():
        if not (job.folder / name).resolve().is_relative_to(job.folder.resolve()):
            raise InputError(f"A worker sent the file {name}, which is outside its out_dir.")
        write_atomically(job.folder / name, content)
    if not execution.notebook:
        return
    notebook = nbformat.reads(execution.notebook, as_version=4)
    if job.pdf:
        _take_pdfs(notebook, job)
    page = job.failed_page if execution.error else job.page
    write_atomically(page.with_suffix(".ipynb"), nbformat.writes(notebook))
    write_page(notebook, job.notebook, page)


def _take_pdfs(notebook: nbformat.NotebookNode, job: Job) -> None:
    """Move the figures that --pdf asked for into files of their own."""
    shown = (out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ()))
    figures = (data.pop("application/pdf") for data in shown if "application/pdf" in data)
    for number, figure in enumerate(figures, start=1):
        write_atomically(job.folder / f"figure-{number:02}.pdf", base64.b64decode(figure))


def _say(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # in one piece, as threads write too


def _report(job: Job, execution: Execution) -> None:
    if execution.error and execution.notebook:
        _say(f"error: {job}: {execution.error.rstrip('.')}. See {job.failed_page}.")
    elif execution.error:
        _say(f"error: {job}: {execution.error}")
    elif job.point:
        _say(f"Finished {job}")
    else:
        if caption := records.read_record(job.folder / "run.json").get("caption"):
            print(caption, records.summary_in(job.folder).to_string(index=False), sep="\n")
        print(f"Notebook: {job.page.with_suffix('.ipynb')}\nPage: {job.page}\n", flush=True)


def _conclude(sweep: Sequence[Job]) -> None:
    records.write_tables(sweep)
    home = sweep[0].home
    if len(summary := records.summary_in(home)):
        print(summary.to_string(index=False), f"Results: {home / 'results.csv'}", sep="\n")
    finished = sum(records.receipt_of(job)["status"] == "finished" for job in sweep)
    print(f"{finished} of {len(sweep)} runs finished.\nRecord: {home / records.SWEEP}\n")


def _write_indexes(jobs: Sequence[Job]) -> None:
    for root in dict.fromkeys(job.root for job in jobs):
        if (page := write_index(root)) and any(job.page.exists() for job in jobs):
            print(f"Index: {page}")
