"""Execute one notebook, with papermill's parameters, in a kernel of this very interpreter."""

from __future__ import annotations

import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from ood_lib.runner.own_code import own_files
from ood_lib.runner.plan import Job
from ood_lib.storage import explain, write_atomically

KERNEL_SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# glibc would otherwise hand large freed blocks back at once, and fault them in again.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
LONGEST_SOCKET_PATH = 100
KERNEL_DIED = "The kernel died, most likely for lack of memory. Run fewer notebooks at once."


@dataclass(frozen=True)
class Execution:
    notebook: str = ""  # as far as it ran
    error: str = ""
    bad_input: bool = False
    files: dict[str, bytes] = field(default_factory=dict)  # from another machine's out_dir

    @classmethod
    def stopped_by(cls, error: BaseException, notebook: str = "") -> Execution:
        if isinstance(error, OSError):
            return cls(notebook, explain(error), bad_input=True)
        return cls(notebook, f"{type(error).__name__}: {error}")


def share_threads(runs: int) -> dict[str, str]:
    """The environment of one among several simultaneous runs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    share = max(1, (int(allowed) if allowed.isdecimal() else cores or 1) // runs)
    return dict.fromkeys(THREAD_VARIABLES, str(share)) if runs > 1 else {}


def execute(
    job: Job, environment: Mapping[str, str], abandoned: Callable[[], bool], remote: bool = False
) -> Execution:
    """Safe in a thread. The kernel is killed as soon as ``abandoned()`` is true.

    On a ``remote`` machine, out_dir is a temporary folder, whose files are returned.
    """
    with tempfile.TemporaryDirectory(prefix="ood-lib-", ignore_cleanup_errors=True) as scratch:
        out, parameters = Path(scratch, "out"), dict(job.parameters)
        variables = {"OOD_LIB_PROGRESS": "terminal", **KEEP_MEMORY, **os.environ, **environment}
        variables["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        variables["JPY_SESSION_NAME"] = job.notebook.name  # as JupyterLab sets it
        variables |= _provide(job.own_code, Path(scratch, "code"))
        if remote and "out_dir" in parameters:
            out.mkdir()
            parameters["out_dir"] = str(out)
        notebook = _prepare(job, parameters)
        with _kernel(scratch, abandoned) as kernel:
            error, bad_input = _run_cells(notebook, kernel, variables)
        files = {f.relative_to(out).as_posix(): f for f in out.rglob("*") if f.is_file()}
        contents = {name: file.read_bytes() for name, file in files.items()}
    return Execution(nbformat.writes(notebook), error, bad_input, contents)


def _provide(code: Mapping[str, bytes], folder: Path) -> dict[str, str]:
    """The environment in which a kernel imports ``code``, as it was when the run was planned.

    Files that are here, and equal, are used in place, beside any data that they read.
    """
    if own_files(name.removesuffix(".py").replace("/", ".") for name in code) == code:
        return {}
    for name, content in code.items():
        write_atomically(folder / name, content)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def _prepare(job: Job, parameters: dict[str, Any]) -> nbformat.NotebookNode:
    notebook = nbformat.reads(job.source, as_version=4)
    notebook.metadata.pop("widgets", None)
    notebook.metadata["kernelspec"] = KERNEL_SPEC
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    logging.getLogger("papermill").disabled = True  # it doubts names that are already checked
    notebook = papermill.execute_notebook(notebook, None, parameters, prepare_only=True)
    notebook.metadata.papermill["input_path"] = str(job.notebook)
    return notebook


def _run_cells(
    notebook: nbformat.NotebookNode, kernel: AsyncKernelManager, variables: Mapping[str, str]
) -> tuple[str, bool]:
    """The error, if there is one, and whether bad input caused it."""
    silent = logging.getLogger(__name__)
    silent.disabled = True  # every failure is reported once, by the caller
    client = NotebookClient(notebook, kernel, log=silent, startup_timeout=300)
    try:
        client.execute(cleanup_kc=True, env=variables)
    except DeadKernelError:
        return KERNEL_DIED, False
    except CellExecutionError as failure:
        if failure.ename in ("InputError", "UnreadableImageError"):
            return failure.evalue, True
        if (failure.ename, failure.evalue or "0") != ("SystemExit", "0"):
            return f"{failure.ename}: {failure.evalue}", False
    return "", False


@contextmanager
def _kernel(scratch: str, abandoned: Callable[[], bool]) -> Iterator[AsyncKernelManager]:
    kernel = AsyncKernelManager(
        kernel_name=KERNEL_SPEC["name"],
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        connection_file=os.path.join(scratch, "kernel.json"),
    )
    sockets = os.path.join(scratch, "socket")
    if sys.platform != "win32" and len(os.fsencode(sockets)) < LONGEST_SOCKET_PATH:
        # Kernels that start together can be given the same TCP port.
        kernel.transport, kernel.ip = "ipc", sockets
    assert kernel.kernel_spec is not None
    kernel.kernel_spec.argv = [
        *(sys.executable, "-m", "ood_lib.runner.jupyter_kernel", str(os.getpid()), scratch),
        *("-f", "{connection_file}", "--IPKernelApp.capture_fd_output=False"),
        "--log-level=CRITICAL",  # the interrupt that precedes each shutdown is logged as an error
    ]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            if abandoned() and (process := getattr(kernel.provisioner, "process", None)):
                with suppress(OSError):
                    if sys.platform == "win32":
                        process.kill()
                    else:
                        os.killpg(process.pid, signal.SIGKILL)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield kernel
    finally:
        done.set()
