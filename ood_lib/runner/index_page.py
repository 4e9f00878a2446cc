"""index.html: the book's contents, over all executed notebooks in an output folder."""

from __future__ import annotations

import html
import os
import re
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jinja2

from ood_lib.errors import InputError
from ood_lib.runner.grid import as_text
from ood_lib.runner.notebook_page import whole_page
from ood_lib.runner.plan import INDEX, course_parts
from ood_lib.runner.records import RECEIPT, SWEEP, TABLES, read_record, summary_in
from ood_lib.runner.reference import reference_html
from ood_lib.storage import write_atomically

MARK = '<meta name="generator" content="ood_lib index 1">'
NAVIGATION = re.compile(r'<nav class="book">.*?</nav>', re.S)
TO_NOTEBOOK = re.compile(r'<a data-notebook="([^"#]*)(#[^"]*)?"[^>]*>')


def write_index(root: Path) -> Path | None:
    """An index.html that is not ours is left alone."""
    page = root / "index.html"
    if page.exists() and MARK.encode() not in page.read_bytes():
        warnings.warn(f"{page} is not from ood-lib, so no index is written there.", stacklevel=2)
        return None
    # A notebook with an out_dir of its own has its index inside that folder.
    folders = [root] if (root / SWEEP).is_file() else [root, *sorted(root.glob("*/"))]
    entries = [entry for folder in folders if (entry := _entry(folder))]
    parts = course_parts()
    order = {notebook: position for position, notebook in enumerate(parts)}
    entries.sort(key=lambda entry: order.get(entry["notebook"], len(order)))
    reference = None
    # It needs the whole library imported, which would slow the run of a single notebook.
    if any(entry["notebook"] == INDEX for entry in entries):
        reference = root / "ood_lib-reference.html"
        body = f'<p><a rel="contents" href="index.html">Contents</a></p>{reference_html()}'
        write_atomically(reference, whole_page("API reference", body))
    source = Path(__file__).with_name("index_page.html").read_text("utf-8")
    contents = jinja2.Template(source, autoescape=True).render(
        entries=entries, parts=parts, reference=reference, link=lambda to: address(to, page)
    )
    write_atomically(page, whole_page("Executed notebooks", contents, MARK))
    _bind(root, [run for entry in entries for run in entry["runs"] if run["page"]])
    return page


def address(target: Path, page: Path) -> str:
    return quote(Path(os.path.relpath(target, page.parent)).as_posix(), errors="surrogateescape")


def _bind(root: Path, runs: list[dict[str, Any]]) -> None:
    """Chain the runs' pages, and point each link to a notebook at its first page, if it has one."""
    firsts = {run["notebook"]: run["page"] for run in reversed(runs)}

    def to_notebook(match: re.Match[str]) -> str:
        first, fragment = firsts.get(unquote(match[1])), match[2] or ""
        target = f' href="{address(first, page)}{fragment}"' if first else ""
        return f'<a data-notebook="{match[1]}{fragment}"{target}>'

    for number, run in enumerate(runs):
        page, links = run["page"], [("contents", "Contents", root / "index.html")]
        for before in runs[:number][-1:]:
            links.append(("prev", f"← {before['title']}", before["page"]))
        for after in runs[number + 1 :][:1]:
            links.append(("next", f"{after['title']} →", after["page"]))
        anchors = "".join(
            f'<a rel="{relation}" href="{address(target, page)}">{html.escape(text)}</a>'
            for relation, text, target in links
        )
        parts = NAVIGATION.split(page.read_text("utf-8", "replace"))
        text = f'<nav class="book">{anchors}</nav>'.join(parts)
        write_atomically(page, TO_NOTEBOOK.sub(to_notebook, text))


def _entry(folder: Path) -> dict[str, Any] | None:
    """What the template shows of one notebook. A plain run is treated as a sweep of one."""
    record = read_record(folder / SWEEP) or read_record(folder / RECEIPT)
    try:
        runs = record.get("runs") or [record | {"folder": ".", "point": {}}]
        title = record["question"] or record["notebook"]
        for run in runs:
            suffix = {"finished": ".html", "failed": ".failed.html"}.get(run["status"], "")
            page = folder / run["folder"] / f"{record['notebook']}{suffix}"
            run["page"] = page if page.is_file() else None
            run["label"] = ", ".join(f"{k} = {as_text(v)}" for k, v in run["point"].items())
            run["notebook"], run["title"] = record["notebook"], f"{title} {run['label']}".strip()
            run["note"] = read_record(page.with_name("run.json")).get("data_note")
        tables = [folder / name for name in TABLES if name in record.get("files", TABLES)]
        return record | {
            "title": title,
            "runs": runs,
            "tables": [table for table in tables if table.is_file()],
            "summary": summary_in(folder),
        }
    except (KeyError, TypeError, AttributeError, InputError):
        return None  # not a run's folder, or one whose record was damaged
