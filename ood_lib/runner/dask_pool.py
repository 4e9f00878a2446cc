"""Run jobs on a Dask cluster, whose workers need not share a disk with this machine.

A run's kernel is a process of its own, which Dask's memory limit does not see.
"""

from __future__ import annotations

import os
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from ood_lib.cluster import INSTALL, NO_WORKERS, Watch, distributed
from ood_lib.runner.one_notebook import Execution, execute, share_threads
from ood_lib.runner.plan import Job
from ood_lib.runner.receipts import library_digest


def run_on_cluster(
    jobs: Sequence[Job], client: distributed.Client
) -> Generator[tuple[Job, Execution], None, None]:
    """In the order in which they end. Dask gives a dead worker's run to another worker."""
    library = library_digest()
    waiting = {
        client.submit(_execute_on_worker, _Sealed(job), library, pure=False): job for job in jobs
    }
    watch = Watch(client)
    while waiting:
        for future in [future for future in waiting if future.done()]:
            yield waiting.pop(future), _outcome(future, watch)
        if watch.is_deserted():
            yield from ((job, Execution(error=NO_WORKERS)) for job in waiting.values())
            return
        time.sleep(0.2)


class _Sealed:
    """Dask would search plain lists and mappings for tasks, and rebuild them."""

    def __init__(self, job: Job) -> None:
        self.fields = job.notebook.name, job.source, job.parameters, job.own_code


def _outcome(future: Any, watch: Watch) -> Execution:
    try:
        return watch.result(future)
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
