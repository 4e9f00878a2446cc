"""Open the notebooks in JupyterLab."""

from __future__ import annotations

import os
import socket
import sys
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from traitlets import default

from ood_lib.runner.plan import bundled
from ood_lib.support.errors import InputError
from ood_lib.support.storage import make_folder, write_atomically

HOST = "127.0.0.1"
FIRST_PAGE = "notebooks/00_index.ipynb"
COPY_FOLDER = Path("ood-lib-notebooks")
COPIED = ("notebooks/*.ipynb", "notebooks/[!._]*/*.*", "params/*/*.yaml", "docs/*.*")
SOLUTIONS = "notebooks/solutions"


class OwnKernelOnly(KernelSpecManager):
    """With no folder to search, Jupyter offers one kernel: that of the running interpreter."""

    @default("kernel_dirs")
    def _no_kernel_dirs(self) -> list[str]:
        return []


def workspace(folder: Path | None, solutions: bool = True) -> Path:
    """The checkout, or a folder with copies of the notebooks and their files. None is replaced."""
    home = bundled("notebooks").parent
    is_checkout = (home / "pyproject.toml").is_file() and os.access(home, os.W_OK)
    if folder is None and solutions and is_checkout:
        return home
    folder = make_folder(folder or COPY_FOLDER).resolve()
    if not solutions and (folder / SOLUTIONS).exists():
        raise InputError(f"{folder} already holds the solutions. Name a new folder with --dir.")
    for source in (file for pattern in COPIED for file in home.glob(pattern)):
        is_wanted = solutions or not source.is_relative_to(home / SOLUTIONS)
        if is_wanted and not os.path.lexists(copy := folder / source.relative_to(home)):
            write_atomically(copy, source.read_bytes())
    return folder


def _check_port(port: int) -> None:
    if not 0 < port < 2**16:
        raise InputError(f"--port must be between 1 and 65535, not {port}.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another.") from error


def open_lab(folder: Path | None, port: int | None, browser: bool, solutions: bool) -> None:
    """Serve until Ctrl-C. Jupyter prints the address, with its token, on standard error."""
    if port is not None:
        _check_port(port)
    root = workspace(folder, solutions)
    print(f"Notebooks: {root / 'notebooks'}", file=sys.stderr)

    from jupyterlab.labapp import LabApp

    options = [
        f"--ServerApp.root_dir={root}",
        f"--ServerApp.ip={HOST}",
        "--ServerApp.allow_root=True",
        f"--ServerApp.kernel_spec_manager_class={__name__}.{OwnKernelOnly.__name__}",
        f"--LabApp.default_url=/lab/tree/{FIRST_PAGE}",
    ]
    options += [] if port is None else [f"--ServerApp.port={port}", "--ServerApp.port_retries=0"]
    LabApp.launch_instance(options + ([] if browser else ["--no-browser"]))
