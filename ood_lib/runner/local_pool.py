"""Run jobs on this machine. Each kernel is a process; a thread here only waits for it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from ood_lib.runner.one_notebook import Execution, execute, share_threads
from ood_lib.runner.plan import Job


def run_locally(
    jobs: Sequence[Job], at_once: int, on_start: Callable[[Job], None]
) -> Generator[tuple[Job, Execution], None, None]:
    """In the order in which they end. Closing the generator kills the running kernels."""
    at_once = max(1, min(at_once, len(jobs)))
    environment = share_threads(at_once) | ({"OOD_LIB_PROGRESS": "0"} if at_once > 1 else {})
    closed = threading.Event()

    def run(job: Job) -> tuple[Job, Execution]:
        on_start(job)
        try:
            return job, execute(job, environment, closed.is_set)
        except Exception as error:  # one run's failure must not cost the others
            return job, Execution.stopped_by(error)

    pool = ThreadPoolExecutor(at_once)
    try:
        for future in as_completed(pool.submit(run, job) for job in jobs):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        closed.set()
        pool.shutdown()
