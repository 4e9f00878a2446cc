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

import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError

from ood_lib.runner.own_code import own_files
from ood_lib.runner.plan import Task
from ood_lib.support.storage import write_atomically
from ood_lib.support.variables import ASKED

# glibc would otherwise hand large freed blocks back at once, and fault them in again.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
LONGEST_SOCKET_PATH = 100
KERNEL_OPTIONS = [
    "--IPKernelApp.capture_fd_output=False",
    "--log-level=CRITICAL",  # the interrupt before each shutdown is logged as an error
]
AS_PDF_TOO = [  # with Type 42 fonts, as publishers refuse the default
    "--IPKernelApp.exec_lines=%config InlineBackend.figure_formats = ['png', 'pdf']",
    "--IPKernelApp.exec_lines=__import__('matplotlib').rcParams['pdf.fonttype'] = 42",
]
KERNEL_DIED = "The kernel died, most likely for lack of memory. Run fewer notebooks at once."


@dataclass(frozen=True)
class Execution:
    notebook: str = ""  # as far as it ran; none after bad input, for which one line is enough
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
        variables[ASKED] = " ".join(task.asked)
        variables |= _provide(task.own_code, Path(scratch, "code"))
        out, parameters = Path(scratch, "out"), dict(task.parameters)
        if remote and "out_dir" in parameters:
            out.mkdir()
            parameters["out_dir"] = str(out)
        path = Path(scratch, "notebook.ipynb")
        path.write_text(task.source, "utf-8")

        error = ""
        try:
            papermill.execute_notebook(
                path,
                path,
                parameters,
                kernel_name="python3",
                language="python",
                progress_bar=False,
                start_timeout=300,
                coalesce_streams=True,
                extra_arguments=KERNEL_OPTIONS + (AS_PDF_TOO if task.pdf else []),
                kernel_manager_class=_own_kernel(scratch, variables, abandoned),
            )
        except DeadKernelError:
            error = KERNEL_DIED
        except papermill.PapermillExecutionError as failure:
            if failure.ename in ("InputError", "UnreadableImageError"):
                return Execution(error=failure.evalue, bad_input=True)
            error = f"{failure.ename}: {failure.evalue}"
        files = (file for file in out.rglob("*") if file.is_file())
        contents = {file.relative_to(out).as_posix(): file.read_bytes() for file in files}
        return Execution(path.read_text("utf-8"), error, files=contents)


def _provide(code: Mapping[str, bytes], folder: Path) -> dict[str, str]:
    """The environment in which a kernel imports ``code``, as it was when the run was planned.

    Files that are here, and equal, are used in place, beside any data that they read.
    """
    if own_files(*(f"import {name[:-3].replace('/', '.')}" for name in code)) == code:
        return {}
    for name, content in code.items():
        write_atomically(folder / name, content)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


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
            await super().start_kernel(env=variables, **options)
            watched = self.provisioner.process, abandoned  # type: ignore[union-attr]
            threading.Thread(target=_kill_if_abandoned, args=watched, daemon=True).start()

    return OwnKernel


def _kill_if_abandoned(kernel: Any, abandoned: Callable[[], bool]) -> None:
    while kernel.poll() is None and not abandoned():
        time.sleep(0.2)
    with suppress(OSError):
        if sys.platform == "win32":
            kernel.kill()
        elif kernel.poll() is None:
            os.killpg(kernel.pid, signal.SIGKILL)
