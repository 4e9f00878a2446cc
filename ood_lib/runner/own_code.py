"""The user's Python files that a run needs. They are found without being imported.

Modules that are reached through importlib or an edit of sys.path are missed, and so are files other
than .py.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

REFERENCE = re.compile(r"(?<![\w./-])([^\W\d][\w.]*):[^\W\d]")
IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from +(\w[\w.]*) +import|import +(\w[\w., ]*))", re.M)


def _modules_in(code: str) -> list[str]:
    """Those that ``code`` imports, or names as ``module:name``."""
    imported = (name for lists in IMPORT.findall(code) for name in "".join(lists).split(","))
    return [*(word for name in imported for word in name.split()[:1]), *REFERENCE.findall(code)]


def own_files(*texts: str) -> dict[str, bytes]:
    """The modules that these texts name and all that those import, except what is installed."""
    files: dict[str, bytes] = {}
    folders, names = _own_folders(), list(dict.fromkeys(_modules_in("\n".join(texts))))
    for name in names:
        for folder in folders:
            if paths := sorted(_files_of(name, folder)):
                found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
                files |= found
                code = "\n".join(text.decode("utf-8-sig", "replace") for text in found.values())
                names += sorted(set(_modules_in(code)) - set(names))
                break
    return dict(sorted(files.items()))


def _own_folders() -> list[Path]:
    """Those that a kernel searches, in its order, without those that packages are installed in."""
    places = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), ".", *sys.path]
    folders = dict.fromkeys(Path(place).resolve() for place in places)
    return [folder for folder in folders if not any(folder.glob("*.dist-info"))]


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    """Its file, or all of its package."""
    parts = module.split(".")
    if parts[0] in ("ood_lib", *sys.stdlib_module_names):
        return
    package, file = folder / parts[0], folder / f"{parts[0]}.py"
    if file.is_file():
        yield file
    elif any(package.glob("*.py")) or folder.joinpath(*parts[:-1], f"{parts[-1]}.py").is_file():
        for path in package.rglob("*.py"):
            if not any(part.startswith(".") for part in path.relative_to(folder).parts):
                yield path
