"""Execute one notebook with papermill, in a kernel of this very interpreter."""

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
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError
from papermill import PapermillExecutionError
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager
from papermill.execute import raise_for_execution_errors, remove_error_markers
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from ood_lib.storage import explain

KERNEL = "python3"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
LONGEST_SOCKET_PATH = 100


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
    source: str,
    parameters: Mapping[str, Any],
    environment: Mapping[str, str],
    abandoned: Callable[[], bool],
    collect: bool = False,
) -> Execution:
    """Safe in a thread. The kernel is killed as soon as ``abandoned()`` is true.

    With ``collect``, out_dir is a temporary folder, whose files are returned.
    """
    with tempfile.TemporaryDirectory(prefix="ood-lib-", ignore_cleanup_errors=True) as scratch:
        out = Path(scratch, "out")
        if collect and "out_dir" in parameters:
            out.mkdir()
            parameters = {**parameters, "out_dir": str(out)}
        notebook = _prepare(source, parameters)
        error, bad_input = "", False
        try:
            with _kernel(scratch, abandoned) as kernel:
                _run_cells(notebook, kernel, environment)
        except DeadKernelError:
            error = "The kernel died, most likely for lack of memory. Run fewer notebooks at once."
        except PapermillExecutionError as failure:
            bad_input = failure.ename in ("InputError", "UnreadableImageError")
            error = failure.evalue if bad_input else f"{failure.ename}: {failure.evalue}"
        files = {f.relative_to(out).as_posix(): f for f in out.rglob("*") if f.is_file()}
        contents = {name: file.read_bytes() for name, file in files.items()}
    return Execution(nbformat.writes(notebook), error, bad_input, contents)


def _prepare(source: str, parameters: Mapping[str, Any]) -> nbformat.NotebookNode:
    notebook = remove_error_markers(load_notebook_node(nbformat.reads(source, as_version=4)))
    notebook.metadata.pop("widgets", None)
    notebook.metadata["kernelspec"] = {
        "name": KERNEL,
        "display_name": "Python 3",
        "language": "python",
    }
    if not parameters:
        return notebook
    return parameterize_notebook(notebook, dict(parameters), kernel_name=KERNEL, language="python")


def _run_cells(
    notebook: nbformat.NotebookNode, kernel: AsyncKernelManager, environment: Mapping[str, str]
) -> None:
    silent = logging.getLogger(__name__)
    silent.disabled = True  # every failure is reported once, by the caller
    progress = NotebookExecutionManager(notebook, progress_bar=False, autosave_cell_every=0)
    client = PapermillNotebookClient(progress, km=kernel, log=silent, startup_timeout=300)
    variables = {"OOD_LIB_PROGRESS": "terminal", **os.environ, **environment}
    variables["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    progress.notebook_start()
    try:
        client.execute(cleanup_kc=True, env=variables)
    finally:
        progress.notebook_complete()
    raise_for_execution_errors(notebook, None)


@contextmanager
def _kernel(scratch: str, abandoned: Callable[[], bool]) -> Iterator[AsyncKernelManager]:
    kernel = AsyncKernelManager(
        kernel_name=KERNEL,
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
