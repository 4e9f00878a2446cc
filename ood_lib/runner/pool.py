"""Execute tasks through ``concurrent.futures``: in threads here, or on a Dask cluster.

Each kernel is a process of its own. A thread only waits for it, and Dask's memory limit does not
see it. The workers need not share a disk with this machine.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from queue import Queue
from typing import Any

from ood_lib.runner.execute import Execution, execute
from ood_lib.runner.plan import Job, Task
from ood_lib.runner.records import library_digest
from ood_lib.support.storage import explain
from ood_lib.support.variables import JOBS, SCHEDULER, SLOT

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# What Dask raises, by name, as it may not be installed.
CLUSTER_FAILURES = {
    "KilledWorker": "Each worker that took this run died. Give them more memory.",
    "CancelledError": "The scheduler dropped this run. Check that it runs, and its log.",
}


def execute_all(
    jobs: Sequence[Job], at_once: int, client: Any = None
) -> Generator[tuple[Job, Execution], None, None]:
    """In the order in which they end. Closing the generator kills the kernels that run here.

    With a Dask ``client``, they run on its cluster, which gives a dead worker's run to another.
    """
    closed, watch = threading.Event(), None
    # A few notebooks stay here and hand their settings to the cluster. A sweep's go there whole.
    is_here = client is None or all(map(_can_spread_on_a_cluster, jobs))
    if is_here:
        asked, at_once = at_once, max(1, min(at_once, len(jobs)))
        spread = {SCHEDULER: client.scheduler.address} if client else {}
        spread |= {JOBS: str(asked // at_once)} if asked > 1 else {}
        pool, slots = ThreadPoolExecutor(at_once), Queue[int]()
        for slot in range(at_once):
            slots.put(slot)
        calls = [partial(_execute_here, job, at_once, spread, slots, closed) for job in jobs]
    else:
        from ood_lib.support import cluster

        pool, watch = client.get_executor(pure=False), cluster.Watch(client)
        library = library_digest()
        # As an argument, a task would be searched for Dask's own objects, and rebuilt.
        tasks = (Task(job.source, job.parameters, job.own_code, job.pdf, job.asked) for job in jobs)
        calls = [partial(_execute_on_worker, task, library) for task in tasks]
    try:
        waiting = {pool.submit(call): job for call, job in zip(calls, jobs, strict=True)}
        while waiting:
            for future in wait(waiting, timeout=1, return_when=FIRST_COMPLETED).done:
                yield waiting.pop(future), _outcome(future)
            if watch and watch.is_deserted():
                yield from ((job, Execution(error=cluster.NO_WORKERS)) for job in waiting.values())
                return
    finally:
        if is_here:  # a cluster's runs end when its client is closed
            pool.shutdown(wait=False, cancel_futures=True)
            closed.set()
            pool.shutdown()


def _outcome(future: Future[Execution]) -> Execution:
    """One run's failure must not cost the others."""
    try:
        return future.result()
    except OSError as error:
        return Execution(error=explain(error), bad_input=True)
    except Exception as error:
        kind = type(error).__name__
        return Execution(error=CLUSTER_FAILURES.get(kind, f"{kind}: {error}"))


def _share_threads(runs: int) -> dict[str, str]:
    """The environment of one among several simultaneous runs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    share = max(1, (int(allowed) if allowed.isdecimal() else cores or 1) // runs)
    return dict.fromkeys(THREAD_VARIABLES, str(share)) if runs > 1 else {}


def _can_spread_on_a_cluster(job: Job) -> bool:
    """A user's modules travel only with a whole notebook."""
    return not (job.point or job.own_code) and bool(re.search(r"run\.(each|rows)\(", job.source))


def _execute_here(
    job: Job, at_once: int, spread: dict[str, str], slots: Queue[int], closed: threading.Event
) -> Execution:
    sys.stderr.write(f"Running {job} ...\n")  # in one piece, as other threads write too
    slot = slots.get()
    among_others = {"OOD_LIB_PROGRESS": "0", SLOT: str(slot)} if at_once > 1 else {}
    try:
        return execute(job, _share_threads(at_once) | spread | among_others, closed.is_set)
    finally:
        slots.put(slot)


def _execute_on_worker(task: Task, library: str) -> Execution:
    from ood_lib.support.cluster import INSTALL, distributed

    worker = distributed.get_worker()
    if library_digest() != library:
        return Execution(error=f"{worker.address} has other code. {INSTALL}", bad_input=True)
    running = worker.state.tasks[worker.get_current_task()]

    def abandoned() -> bool:
        # Dask cannot stop a running task; it only marks it when its client has gone.
        return running.state == "cancelled" or worker.status.name in ("closing", "closed")

    environment = {} if "OMP_NUM_THREADS" in os.environ else _share_threads(worker.state.nthreads)
    return execute(task, environment | {"OOD_LIB_PROGRESS": "0"}, abandoned, remote=True)
