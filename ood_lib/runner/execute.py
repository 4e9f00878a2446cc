"""Execute one notebook with papermill, in a kernel of this very interpreter."""

from __future__ import annotations

import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError

from ood_lib.runner.own_code import own_files
from ood_lib.runner.plan import Task
from ood_lib.storage import write_atomically

KERNEL_SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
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


def execute(
    task: Task, environment: Mapping[str, str], abandoned: Callable[[], bool], remote: bool = False
) -> Execution:
    """Safe in a thread. The kernel is killed as soon as ``abandoned()`` is true.

    On a ``remote`` machine, out_dir is a temporary folder, whose files are returned.
    """
    logging.getLogger("papermill").disabled = True  # the caller reports each failure, once
    with tempfile.TemporaryDirectory(prefix="ood-lib-", ignore_cleanup_errors=True) as scratch:
        variables = {"OOD_LIB_PROGRESS": "terminal", **KEEP_MEMORY, **os.environ, **environment}
        variables["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        variables["JPY_SESSION_NAME"] = task.name  # as JupyterLab sets it
        variables |= _provide(task.own_code, Path(scratch, "code"))
        out, parameters = Path(scratch, "out"), dict(task.parameters)
        if remote and "out_dir" in parameters:
            out.mkdir()
            parameters["out_dir"] = str(out)
        path = Path(scratch, "notebook.ipynb")
        nbformat.write(_without_outputs(task.source), path)

        error, bad_input = "", False
        try:
            papermill.execute_notebook(
                path,
                path,
                parameters,
                progress_bar=False,
                start_timeout=300,
                coalesce_streams=True,
                kernel_manager_class=_own_kernel(scratch, variables, abandoned),
            )
        except DeadKernelError:
            error = KERNEL_DIED
        except papermill.PapermillExecutionError as failure:
            bad_input = failure.ename in ("InputError", "UnreadableImageError")
            error = failure.evalue if bad_input else f"{failure.ename}: {failure.evalue}"
        files = (file for file in out.rglob("*") if file.is_file())
        contents = {file.relative_to(out).as_posix(): file.read_bytes() for file in files}
        return Execution(path.read_text("utf-8"), error, bad_input, contents)


def _provide(code: Mapping[str, bytes], folder: Path) -> dict[str, str]:
    """The environment in which a kernel imports ``code``, as it was when the run was planned.

    Files that are here, and equal, are used in place, beside any data that they read.
    """
    if own_files(name.removesuffix(".py").replace("/", ".") for name in code) == code:
        return {}
    for name, content in code.items():
        write_atomically(folder / name, content)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def _without_outputs(source: str) -> nbformat.NotebookNode:
    notebook = nbformat.reads(source, as_version=4)
    notebook.metadata.pop("widgets", None)
    notebook.metadata["kernelspec"] = KERNEL_SPEC
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def _own_kernel(scratch: str, variables: dict[str, str], abandoned: Callable[[], bool]) -> type:
    """The class with which papermill starts the kernel."""

    class OwnKernel(AsyncKernelManager):
        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            self.connection_file = os.path.join(scratch, "kernel.json")
            sockets = os.path.join(scratch, "socket")
            if sys.platform != "win32" and len(os.fsencode(sockets)) < LONGEST_SOCKET_PATH:
                # Kernels that start together can be given the same TCP port.
                self.transport, self.ip, self.cache_ports = "ipc", sockets, False
            assert self.kernel_spec is not None
            self.kernel_spec.argv = [
                *(sys.executable, "-m", "ood_lib.runner.jupyter_kernel", str(os.getpid()), scratch),
                *("-f", "{connection_file}", "--IPKernelApp.capture_fd_output=False"),
                "--log-level=CRITICAL",  # the interrupt before each shutdown is logged as an error
            ]
            await super().start_kernel(env=variables, **options)
            watched = self.provisioner.process, abandoned  # type: ignore[union-attr]
            threading.Thread(target=_kill_if_abandoned, args=watched, daemon=True).start()

    return OwnKernel


def _kill_if_abandoned(kernel: Any, abandoned: Callable[[], bool]) -> None:
    while kernel.poll() is None and not abandoned():
        time.sleep(0.2)
    if kernel.poll() is None:
        with suppress(OSError):
            if sys.platform == "win32":
                kernel.kill()
            else:
                os.killpg(kernel.pid, signal.SIGKILL)
