"""index.html: the book's contents, over all executed notebooks in an output folder."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jinja2
import pandas as pd

from ood_lib.errors import InputError
from ood_lib.runner.book import Chapter, bind, write_reference
from ood_lib.runner.notebook_page import STYLE
from ood_lib.runner.params import as_text
from ood_lib.runner.plan import INDEX, course_parts
from ood_lib.runner.records import NUMBER, RECEIPT, SWEEP, TABLES, read_record, read_table
from ood_lib.storage import write_atomically

MARK = b'<meta name="generator" content="ood_lib index 1">'
MAX_ROWS = 30


def write_index(root: Path) -> Path | None:
    """An index.html that is not ours is left alone."""
    page = root / "index.html"
    if page.exists() and MARK not in page.read_bytes():
        warnings.warn(f"{page} is not from ood-lib, so no index is written there.", stacklevel=2)
        return None
    # A notebook with an out_dir of its own has its index inside that folder.
    alone = any((root / name).is_file() for name in (RECEIPT, SWEEP))
    folders = sorted(path for path in root.iterdir() if path.is_dir())
    if alone:
        folders = [root, *([] if (root / SWEEP).is_file() else folders)]
    entries = [entry for folder in folders if (entry := _entry(folder, root))]
    parts = course_parts()
    order = {notebook: position for position, notebook in enumerate(parts)}
    entries.sort(key=lambda entry: order.get(entry["notebook"], len(order)))
    for entry in entries:
        entry["part"] = parts.get(entry["notebook"], "Other notebooks")
    # It needs the whole library imported, which would slow the run of a single notebook.
    has_index = any(entry["notebook"] == INDEX for entry in entries)
    reference = write_reference(root) if has_index else None
    source = Path(__file__).with_name("index_page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    write_atomically(page, template.render(entries=entries, reference=reference, style=STYLE))
    bind(root, [_chapter(e, run, root) for e in entries for run in e["runs"] if run["page"]])
    return page


def _chapter(entry: dict[str, Any], run: dict[str, Any], root: Path) -> Chapter:
    title = ": ".join(filter(None, [entry["question"] or entry["notebook"], run["label"]]))
    return Chapter(entry["notebook"], title, root / unquote(run["page"], errors="surrogateescape"))


def _entry(folder: Path, root: Path) -> dict[str, Any] | None:
    def link(*parts: str) -> str | None:
        path = folder.joinpath(*parts)
        relative = path.relative_to(root).as_posix()
        return quote(relative, errors="surrogateescape") if path.is_file() else None

    def outcome(run: dict[str, Any], *place: str) -> dict[str, Any]:
        suffix = {"finished": ".html", "failed": ".failed.html"}.get(run["status"])
        page = link(*place, record["notebook"] + suffix) if suffix else None
        label = ", ".join(f"{k} = {as_text(v)}" for k, v in run.get("point", {}).items())
        return {"status": run["status"], "error": run["error"], "page": page, "label": label}

    record = read_record(folder / SWEEP) or read_record(folder / RECEIPT)
    try:
        is_sweep = "runs" in record
        runs = [outcome(r, r["folder"]) for r in record["runs"]] if is_sweep else [outcome(record)]
        tables = [name for name in TABLES if is_sweep or name in record["files"]]
        has_summary = "summary.csv" in tables and link("summary.csv")
        summary = read_table(folder / "summary.csv") if has_summary else pd.DataFrame()
        is_numeric = [all(map(NUMBER.fullmatch, filter(None, summary[name]))) for name in summary]
        measured = [folder / run["folder"] for run in record["runs"]] if is_sweep else [folder]
        notes = (read_record(place / "run.json").get("data_note") for place in measured)
        return {
            **{key: record[key] for key in ("notebook", "question", "profile")},
            "is_sweep": is_sweep,
            "runs": runs,
            "notes": list(dict.fromkeys(filter(None, notes))) if len(summary) else [],
            "header": list(summary),
            "is_numeric": is_numeric,
            "rows": summary.head(MAX_ROWS).to_numpy().tolist(),
            "more_rows": max(0, len(summary) - MAX_ROWS),
            "downloads": {name: link(name) for name in tables if link(name)},
        }
    except (KeyError, TypeError, AttributeError, InputError):
        return None  # not a run's folder, or one whose record was damaged
