"""``ood-lib run``: skip what is finished, execute the rest, and store and print what comes back."""

from __future__ import annotations

import base64
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import nbformat

from ood_lib.errors import InputError
from ood_lib.runner import records
from ood_lib.runner.book import write_page
from ood_lib.runner.execute import Execution
from ood_lib.runner.index_page import write_index
from ood_lib.runner.plan import PDF_TAG, Job
from ood_lib.runner.pool import execute_all
from ood_lib.storage import explain, is_partial, make_folder, write_atomically

Caption = Callable[[dict[str, Any]], str]  # a run's parameters in one line
Snapshot = dict[str, tuple[int, int, int]]


def run_jobs(
    jobs: Sequence[Job], at_once: int, scheduler: str | None, force: bool, caption: Caption
) -> int:
    """Return the exit status: 2 if a run met bad input, 1 if one failed otherwise, or 0."""
    ledger = _Ledger(jobs, force)
    status = 0
    with ExitStack() as stack:
        client = None
        if scheduler is not None and ledger.to_do:
            from ood_lib.cluster import connect

            client = connect(scheduler)
            stack.callback(client.close)
            _say(f"Sending {len(ledger.to_do)} run(s) to {scheduler} ...")
        ledger.open()
        stack.callback(ledger.close)
        executions = stack.enter_context(closing(execute_all(ledger.to_do, at_once, client)))
        for job, execution in executions:
            try:
                ledger.store(job, execution)
            except (InputError, OSError) as error:
                execution = Execution(error=explain(error), bad_input=True)
                ledger.receipts[job.folder] = {"status": "failed", "error": execution.error}
            _report(job, execution, caption)
            if execution.error:
                status = max(status, 2 if execution.bad_input else 1)
    return status


class _Ledger:
    """Keeps the records in the output folder in step with the runs."""

    def __init__(self, jobs: Sequence[Job], force: bool) -> None:
        library = records.library_digest()
        self.jobs = jobs
        self.keys = {job.folder: records.key_of(job, library) for job in jobs}
        self.sweeps: dict[Path, list[Job]] = {}
        self.receipts: dict[Path, dict[str, Any]] = {}
        for job in jobs:
            if job.point:
                self.sweeps.setdefault(job.home, []).append(job)
                if not force and (found := records.intact_receipt(job, self.keys[job.folder])):
                    self.receipts[job.folder] = found
        self.to_do = [job for job in jobs if job.folder not in self.receipts]
        self.before = {job.folder: _snapshot(job) for job in self.to_do}

    def open(self) -> None:
        if self.receipts:
            _say(f"Skipping {len(self.receipts)} finished run(s); --force runs them again.")
        for job in self.to_do:
            make_folder(job.folder)
            if job.point:
                (job.folder / records.RECEIPT).unlink(missing_ok=True)
        for home, jobs in self.sweeps.items():
            (home / records.RECEIPT).unlink(missing_ok=True)
            records.write_sweep(jobs, self.receipts)
            records.write_tables(jobs, self.receipts)

    def store(self, job: Job, execution: Execution) -> None:
        for name, content in execution.files.items():
            if not (job.folder / name).resolve().is_relative_to(job.folder.resolve()):
                raise InputError(f"A worker sent the file {name}, which is outside its out_dir.")
            write_atomically(job.folder / name, content)
        stem = job.notebook.stem
        for suffix in ("ipynb", "html"):
            (job.folder / f"{stem}.failed.{suffix}").unlink(missing_ok=True)
        if execution.notebook and not execution.bad_input:
            name = f"{stem}.failed" if execution.error else stem
            notebook = nbformat.reads(execution.notebook, as_version=4)
            notebook.metadata.get("papermill", {}).update(
                input_path=str(job.notebook), output_path=None
            )
            _take_pdfs(notebook, job)
            write_atomically(job.folder / f"{name}.ipynb", nbformat.writes(notebook))
            write_page(notebook, job.notebook, job.folder / f"{name}.html", job.root)
        before = self.before[job.folder]
        written = [name for name, state in _snapshot(job).items() if state != before.get(name)]
        self.receipts[job.folder] = records.write_receipt(
            job, self.keys[job.folder], execution.error, [] if execution.error else written
        )
        if job.point:
            records.write_sweep(self.sweeps[job.home], self.receipts)
        else:
            (job.folder / records.SWEEP).unlink(missing_ok=True)

    def close(self) -> None:
        """Also after Ctrl-C, so that the tables hold what has finished."""
        finished = {f for f, receipt in self.receipts.items() if receipt["status"] == "finished"}
        for home, jobs in self.sweeps.items():
            records.write_sweep(jobs, self.receipts)
            records.write_tables(jobs, self.receipts)
            _report_sweep(home, sum(job.folder in finished for job in jobs), len(jobs))
        for root in dict.fromkeys(job.root for job in self.jobs):
            if (page := write_index(root)) and finished:
                print(f"Index: {page}")


def _take_pdfs(notebook: nbformat.NotebookNode, job: Job) -> None:
    """Move the figures that --pdf asked for into files of their own."""
    if not any(PDF_TAG in cell.metadata.get("tags", ()) for cell in notebook.cells):
        return
    for old in job.folder.glob("figure-[0-9][0-9].pdf"):
        old.unlink()
    shown = (out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ()))
    figures = (data.pop("application/pdf") for data in shown if "application/pdf" in data)
    for number, figure in enumerate(figures, start=1):
        write_atomically(job.folder / f"figure-{number:02}.pdf", base64.b64decode(figure))


def _snapshot(job: Job) -> Snapshot:
    """To tell a run's files from older ones. A plain run's folder may be any of the user's."""
    paths = job.folder.rglob("*") if job.point else job.folder.glob("*")
    states = {
        path.relative_to(job.folder).as_posix(): path.stat()
        for path in paths
        if path.is_file() and not is_partial(path)
    }
    for name in (records.RECEIPT, job.page.name):  # the page's links change with later runs
        states.pop(name, None)
    return {name: (s.st_mtime_ns, s.st_size, s.st_ino) for name, s in states.items()}


def _say(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # in one piece, as threads write too


def _report(job: Job, execution: Execution, caption: Caption) -> None:
    base = job.folder / job.notebook.stem
    if execution.error and execution.notebook and not execution.bad_input:
        _say(f"error: {job}: {execution.error.rstrip('.')}. See {base}.failed.html.")
    elif execution.error:
        _say(f"error: {job}: {execution.error}")
    elif job.point:
        _say(f"Finished {job}")
    else:
        summary = _summary_of(job.folder, caption)
        print(f"{summary}Notebook: {base}.ipynb\nPage: {base}.html\n", flush=True)


def _summary_of(folder: Path, caption: Caption) -> str:
    """The summary table, under what it was measured on. Empty without one."""
    record = records.read_record(folder / "run.json")
    if "parameters" not in record or not (folder / "summary.csv").is_file():
        return ""
    origin = caption(record["parameters"])
    parts = (origin, record.get("data_note"), _table_text(folder / "summary.csv"))
    return "".join(f"{part}\n" for part in parts if part)


def _table_text(path: Path) -> str:
    table = records.read_table(path).replace("", "-")
    return table.to_string(index=False) if len(table) else ""


def _report_sweep(home: Path, finished: int, total: int) -> None:
    if (home / "summary.csv").is_file():
        print(_table_text(home / "summary.csv"))
    print(f"{finished} of {total} runs finished.\nRecord: {home / records.SWEEP}")
    print(f"Results: {home / 'results.csv'}\n" if (home / "results.csv").is_file() else "")
