"""The pages of an output folder as one book, whose links stay inside the folder.

A page is set once, with the files that it links to. Which notebooks it can link to changes with
every later run, so ``bind`` fills those links in, and the navigation, without setting it again.
"""

from __future__ import annotations

import base64
import html
import mimetypes
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import nbformat
from bs4 import BeautifulSoup

from ood_lib.runner.notebook_page import markdown_html, notebook_html, whole_page
from ood_lib.runner.reference import reference_html
from ood_lib.storage import digest, write_atomically

APPENDIX = "linked"  # the folder for solutions, docs and params
LANGUAGES = {".py": "python", ".yaml": "yaml"}
ELSEWHERE = re.compile(r"[a-zA-Z][\w+.-]*:|//|#|$")
NAVIGATION = re.compile(r'<nav class="book">.*?</nav>', re.S)
TO_NOTEBOOK = re.compile(r'<a data-notebook="([^"#]*)(#[^"]*)?"[^>]*>')


@dataclass(frozen=True)
class Chapter:
    notebook: str
    title: str
    page: Path


def write_page(notebook: nbformat.NotebookNode, source: Path, page: Path, root: Path) -> None:
    """``source`` is where the notebook lies, which is where its links start."""
    body, solutions = notebook_html(notebook), f"solutions/{source.stem}.py"
    if (source.parent / solutions).is_file():
        body += f'<p><a href="{_quoted(solutions)}">Solutions to the exercises</a></p>'
    _write(source.stem, body, source.resolve(), page, root, set())


def write_reference(root: Path) -> str:
    """Returns its address from the contents page."""
    page = root / APPENDIX / "reference.html"
    write_atomically(page, whole_page("API reference", reference_html()))
    return _address(page, root / "index.html")


def _write(title: str, body: str, source: Path, page: Path, root: Path, done: set[Path]) -> None:
    soup = BeautifulSoup(body, "html.parser")
    if source.suffix == ".md":  # the docs link to headings as GitHub names them
        for heading in soup.select(":is(h1, h2, h3, h4)[id]"):
            heading["id"] = re.sub(r"[^\w-]", "", heading.text.lower().replace(" ", "-"))
    for anchor in soup.select(".anchor-link"):
        anchor.decompose()
    for image in soup.select("img[src]"):
        kind = mimetypes.guess_type(address := str(image["src"]))[0] or ""
        file = None if ELSEWHERE.match(address) else source.parent / unquote(address)
        if file and kind.startswith("image/") and os.path.isfile(file):
            image["src"] = f"data:{kind};base64,{base64.b64encode(file.read_bytes()).decode()}"
    for link in soup.select("a[href]"):
        if ELSEWHERE.match(address := str(link["href"])):
            continue
        name, mark, fragment = address.partition("#")
        file = (source.parent / unquote(name)).resolve()
        if file.suffix == ".ipynb":
            link.attrs = {"data-notebook": _quoted(file.stem) + mark + quote(fragment, "%/?(),'")}
        elif file.suffix in (".md", *LANGUAGES) and os.path.isfile(file):
            link["href"] = _address(_append(file, root, done), page) + mark + fragment
        elif not os.path.isfile(page.parent / unquote(name)):  # else the run wrote it
            link.unwrap()
    whole = whole_page(title, str(soup))
    write_atomically(page, NAVIGATION.sub(lambda _: _navigation(page, root), whole))


def _append(file: Path, root: Path, done: set[Path]) -> Path:
    page = root / APPENDIX / f"{file.stem}-{digest(str(file))[:8]}.html"
    if file not in done:
        done.add(file)
        text = file.read_text("utf-8", "replace")
        if file.suffix in LANGUAGES:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            heading = f"<h1>{html.escape(f'{file.parent.name}/{file.name}')}</h1>"
            text = f"{heading}\n\n{fence}{LANGUAGES[file.suffix]}\n{text}\n{fence}"
        _write(file.name, markdown_html(text), file, page, root, done)
    return page


def _quoted(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _address(target: Path, page: Path) -> str:
    return _quoted(Path(os.path.relpath(target, page.parent)).as_posix())


def _navigation(
    page: Path, root: Path, before: Chapter | None = None, after: Chapter | None = None
) -> str:
    links = [("contents", "Contents", root / "index.html")]
    links += [("prev", f"← {before.title}", before.page)] if before else []
    links += [("next", f"{after.title} →", after.page)] if after else []
    anchors = (
        f'<a rel="{relation}" href="{_address(target, page)}">{html.escape(text)}</a>'
        for relation, text, target in links
    )
    return f'<nav class="book">{"".join(anchors)}</nav>'


def bind(root: Path, chapters: Sequence[Chapter]) -> None:
    """Chain the chapters, and point each link to a notebook at its first page, if it has one."""
    firsts = {_quoted(chapter.notebook): chapter.page for chapter in reversed(chapters)}
    padded = [None, *chapters, None]
    for before, chapter, after in zip(padded, chapters, padded[2:], strict=False):
        _link(chapter.page, _navigation(chapter.page, root, before, after), firsts)
    for page in root.glob(f"{APPENDIX}/*.html"):
        _link(page, _navigation(page, root), firsts)


def _link(page: Path, navigation: str, firsts: dict[str, Path]) -> None:
    def to_notebook(match: re.Match[str]) -> str:
        name, fragment = match[1], match[2] or ""
        address = f' href="{_address(firsts[name], page)}{fragment}"' if name in firsts else ""
        return f'<a data-notebook="{name}{fragment}"{address}>'

    old = page.read_text("utf-8", "replace")
    new = TO_NOTEBOOK.sub(to_notebook, NAVIGATION.sub(lambda _: navigation, old))
    if new != old:
        write_atomically(page, new)
