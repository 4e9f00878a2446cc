"""Run jobs on a Dask cluster, whose workers need not share a disk with this machine."""

from __future__ import annotations

import logging
import os
import pkgutil
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from ood_lib.errors import InputError
from ood_lib.runner.one_notebook import Execution, execute, share_threads
from ood_lib.runner.plan import Job
from ood_lib.runner.receipts import library_digest

try:
    import distributed
except ImportError as error:
    raise InputError(
        "--scheduler needs Dask. In ood_lib's checkout: pip install -e '.[dask]'."
    ) from error

SECONDS_TO_CONNECT = 10.0
SECONDS_WITHOUT_WORKERS = 120.0  # once running; a batch queue may be replacing them
INSTALL = "Install this version of ood_lib on the scheduler and on every worker."


def connect(address: str) -> distributed.Client:
    """A client of a scheduler whose workers, at least one, have ood_lib."""
    for name in ("distributed", "distributed.client"):  # they log a lost scheduler as a traceback
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. Check that it "
            "runs, and give the address that it printed, as in tcp://HOST:8786."
        ) from error
    try:
        client.wait_for_workers(1, timeout=SECONDS_TO_CONNECT)
    except TimeoutError as error:
        client.close()
        raise InputError(
            f"The Dask scheduler at {address} has no workers. Start one with "
            f"'dask worker {address}', or wait until the queued ones run."
        ) from error
    # A task that a worker cannot import would take the worker down, without a word to us.
    versions = client.run(pkgutil.resolve_name, "ood_lib:__version__", on_error="return")
    for worker, answer in versions.items():
        if isinstance(answer, ImportError):
            client.close()
            raise InputError(f"The worker {worker} cannot load ood_lib: {answer}. {INSTALL}")
    return client


def run_on_cluster(
    jobs: Sequence[Job], client: distributed.Client
) -> Generator[tuple[Job, Execution], None, None]:
    """In the order in which they end. Dask gives a dead worker's run to another worker."""
    library = library_digest()
    waiting = {
        client.submit(_execute_on_worker, _Sealed(job), library, pure=False): job for job in jobs
    }
    workers_seen = time.monotonic()
    while waiting:
        for future in [future for future in waiting if future.done()]:
            yield waiting.pop(future), _outcome(future)
        if _has_workers(client):
            workers_seen = time.monotonic()
        elif time.monotonic() - workers_seen > SECONDS_WITHOUT_WORKERS:
            gone = Execution(error="The cluster has no workers left. Start some, and run again.")
            yield from ((job, gone) for job in waiting.values())
            return
        time.sleep(0.2)


class _Sealed:
    """Dask would search plain lists and mappings for tasks, and rebuild them."""

    def __init__(self, job: Job) -> None:
        self.fields = job.notebook.name, job.source, job.parameters, job.own_code


def _has_workers(client: distributed.Client) -> bool:
    try:
        return client.status == "running" and bool(client.nthreads())
    except OSError:
        return False


def _outcome(future: Any) -> Execution:
    try:
        return future.result()
    except distributed.KilledWorker:
        return Execution(error="Each worker that took this run died. Give them more memory.")
    except distributed.client.FutureCancelledError:
        return Execution(error="The scheduler dropped this run. Check that it runs, and its log.")
    except Exception as error:  # one run's failure must not cost the others
        if isinstance(error, ImportError) or "deserializ" in str(error).lower():
            return Execution(error=f"The cluster cannot load ood_lib. {INSTALL}", bad_input=True)
        return Execution.stopped_by(error)


def _execute_on_worker(sealed: _Sealed, library: str) -> Execution:
    worker = distributed.get_worker()
    if library_digest() != library:
        return Execution(error=f"{worker.address} has other code. {INSTALL}", bad_input=True)
    task = worker.state.tasks[worker.get_current_task()]

    def abandoned() -> bool:
        # Dask cannot stop a running task; it only marks it when its client has gone.
        return task.state == "cancelled" or worker.status.name in ("closing", "closed")

    environment = {} if "OMP_NUM_THREADS" in os.environ else share_threads(worker.state.nthreads)
    environment["OOD_LIB_PROGRESS"] = "0"
    name, source, parameters, own_code = sealed.fields
    job = Job(Path(name), source, parameters, "", Path(), Path(), own_code=own_code)
    return execute(job, environment, abandoned, remote=True)
