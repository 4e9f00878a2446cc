"""index.html: the runs in an output folder, with links to their pages and tables."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from ood_lib.runner.grid import as_text
from ood_lib.runner.records import RECEIPT, SWEEP, TABLES, read_record
from ood_lib.support.storage import write_atomically

MARK = '<meta name="generator" content="ood_lib index 1">'


def write_index(root: Path) -> Path | None:
    """An index.html that is not ours is left alone."""
    page = root / "index.html"
    if page.exists() and MARK.encode() not in page.read_bytes():
        warnings.warn(f"{page} is not from ood-lib, so no index is written there.", stacklevel=2)
        return None
    # A notebook with an out_dir of its own has its index inside that folder.
    folders = [root] if (root / SWEEP).is_file() else [root, *sorted(root.glob("*/"))]
    entries = [entry for folder in folders if (entry := _entry(root, folder))]
    source = Path(__file__).with_name("index_page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True)
    write_atomically(page, template.render(entries=entries, mark=MARK))
    return page


def _entry(root: Path, folder: Path) -> dict[str, Any] | None:
    """What the template shows of one notebook. A plain run is treated as a sweep of one."""

    def link(file: Path) -> str:
        address = quote(file.relative_to(root).as_posix(), errors="surrogateescape")
        return address if file.is_file() else ""

    record = read_record(folder / SWEEP) or read_record(folder / RECEIPT)
    try:
        runs = record.get("runs") or [record | {"folder": ".", "point": {}}]
        for run in runs:
            suffix = {"finished": ".html", "failed": ".failed.html"}.get(run["status"], "")
            run["page"] = link(folder / run["folder"] / f"{record['notebook']}{suffix}")
            point = ", ".join(f"{axis} = {as_text(value)}" for axis, value in run["point"].items())
            run["label"] = point or record["notebook"]
        tables = [name for name in TABLES if name in record.get("files", TABLES)]
        return record | {"runs": runs, "tables": {name: link(folder / name) for name in tables}}
    except (KeyError, TypeError, AttributeError, ValueError):
        return None  # not a run's folder, or one whose record was damaged
