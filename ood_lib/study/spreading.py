"""Run each experiment and seed here, on several processes and GPUs, or on a Dask cluster."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import torch
from joblib.externals import loky

from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import checked_runs
from ood_lib.study.planning import code_digest
from ood_lib.support.errors import InputError, check_count
from ood_lib.support.progress import with_progress
from ood_lib.support.variables import JOBS, SCHEDULER, SLOT

Result = TypeVar("Result")
Work = Callable[[Experiment, int], Result]


def side_by_side(work: Work[Result], experiments: Sequence[Experiment]) -> list[Result]:
    """``work(experiment, seed)`` for each, in the order of ``each_seed`` wherever it has run."""
    jobs, address = os.environ.get(JOBS) or "1", os.environ.get(SCHEDULER)
    check_count(JOBS, int(jobs) if jobs.isdecimal() else jobs)
    runs = checked_runs(experiments)
    count = min(int(jobs), len(runs))
    if not address and count <= 1:
        return [work(*run) for run in with_progress(runs, "settings", "setting")]
    with ExitStack() as stack:
        submit, result_of = _on_a_cluster(address, stack) if address else _here(count, stack)
        task = partial(_with_the_same_code, code_digest(), work)
        futures = [(at, submit(partial(task, *runs[at]))) for at in _order(runs)]
        results = {
            at: result_of(each) for at, each in with_progress(futures, "settings", "setting")
        }
    return [results[at] for at in range(len(runs))]


def _order(runs: Sequence[tuple[Experiment, int]]) -> Iterator[int]:
    """Runs that share a classifier are kept apart, so that few wait for the same training."""
    seen: Counter[Any] = Counter()
    turns = []
    for position, (experiment, seed) in enumerate(runs):
        seen[key := (experiment.id_data, seed, experiment.labels.get("variation"))] += 1
        turns.append((seen[key], position))
    return (position for _, position in sorted(turns))


def _here(count: int, stack: ExitStack) -> tuple[Callable[..., Any], Callable[..., Any]]:
    context = loky.backend.get_context()
    slots, first = context.Queue(), int(os.environ[JOBS]) * int(os.environ.get(SLOT, 0))
    for slot in range(first, first + count):
        slots.put(slot)
    threads = max(1, torch.get_num_threads() // count)
    pool = loky.ProcessPoolExecutor(
        count, context=context, initializer=_take, initargs=(slots, threads)
    )
    stack.callback(pool.shutdown, kill_workers=True)
    return pool.submit, _result_here


def _take(slots: Any, threads: int) -> None:
    os.environ.update({SLOT: str(slots.get()), "OOD_LIB_PROGRESS": "0"})
    torch.set_num_threads(threads)


def _result_here(future: Any) -> Any:
    try:
        return future.result()
    except loky.BrokenProcessPool as error:
        raise InputError("A worker died, most likely for lack of memory. Lower --jobs.") from error


def _on_a_cluster(address: str, stack: ExitStack) -> tuple[Callable[..., Any], Callable[..., Any]]:
    from ood_lib.support.cluster import Watch, connect

    client = stack.enter_context(connect(address))
    return partial(client.submit, pure=False), Watch(client).result


def _with_the_same_code(code: str, work: Work[Result], experiment: Experiment, seed: int) -> Result:
    if code_digest() != code:
        raise InputError(
            "A worker has other code. Install this version of ood_lib on every worker."
        )
    return work(experiment, seed)
