"""A Jupyter kernel that ends with its parent. Its arguments: PARENT SCRATCH [OPTION ...].

ipykernel's own watch misses a parent that is killed while the kernel is still starting, and it
leaves the kernel's children running.
"""

from __future__ import annotations

import gc
import os
import shutil
import signal
import sys
import threading
import time


def _end_with(parent: int, scratch: str) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def main(parent: str, scratch: str, *options: str) -> None:
    if sys.path[0] == os.getcwd():
        del sys.path[0]  # IPython puts it back, behind the standard library
    if sys.platform != "win32":
        os.environ["JPY_PARENT_PID"] = "1"  # turns that watch off
        threading.Thread(target=_end_with, args=(int(parent), scratch), daemon=True).start()

    from ipykernel.kernelapp import launch_new_instance

    launch_new_instance(list(options))
    gc.freeze()  # or the exit would spend a second on searching torch's modules for garbage


if __name__ == "__main__":
    main(*sys.argv[1:])
