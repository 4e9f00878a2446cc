"""Reach a Dask cluster, and notice when its workers have gone."""

from __future__ import annotations

import logging
import os
import pkgutil
import sys
import time
from contextlib import suppress
from typing import Any

from threadpoolctl import threadpool_limits

from ood_lib.support.errors import InputError

try:
    import distributed as distributed
except ImportError as error:
    raise InputError(
        "--scheduler needs Dask. In ood_lib's checkout: pip install -e '.[dask]'."
    ) from error

SECONDS_TO_CONNECT = 10.0
SECONDS_WITHOUT_WORKERS = 120.0  # once running; a batch queue may be replacing them
INSTALL = "Install this version of ood_lib on the scheduler and on every worker."
WORKERS_DIED = "Each worker that took this work died. Give them more memory."
NO_WORKERS = "The cluster has no workers left. Start some, and run again."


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
    client.register_plugin(UseGivenCores())  # also on those that join later, as under SLURM
    return client


class UseGivenCores(distributed.WorkerPlugin):
    """Makes a worker compute with as many threads as its OMP_NUM_THREADS says.

    Dask sets the variables of MKL and OpenBLAS to 1, and those overrule it.
    """

    name = "ood-lib-cores"

    def setup(self, worker: Any) -> None:
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            os.environ.update(MKL_NUM_THREADS=threads, OPENBLAS_NUM_THREADS=threads)
            threadpool_limits(int(threads))  # for the libraries that are loaded already
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(int(threads))


class Watch:
    def __init__(self, client: distributed.Client) -> None:
        self.client, self.workers_seen = client, time.monotonic()

    def threads(self) -> int:
        with suppress(OSError):
            if self.client.status == "running":
                return sum(self.client.nthreads().values())
        return 0

    def is_deserted(self) -> bool:
        if self.threads():
            self.workers_seen = time.monotonic()
        return time.monotonic() - self.workers_seen > SECONDS_WITHOUT_WORKERS

    def result(self, future: distributed.Future) -> Any:
        """Even a finished task's would be awaited for ever if the last worker died holding it."""
        while True:
            try:
                return future.result(SECONDS_TO_CONNECT)
            except TimeoutError:
                pass
            except InputError:
                raise
            except distributed.KilledWorker as error:
                raise InputError(WORKERS_DIED) from error
            except (Exception, distributed.client.FutureCancelledError) as error:
                raise InputError(
                    f"The cluster failed ({type(error).__name__}: {error}). Check that it runs "
                    "and can import your code. What is finished is cached."
                ) from error
            if self.is_deserted():
                raise InputError(NO_WORKERS)
