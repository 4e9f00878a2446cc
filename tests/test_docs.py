import re
from pathlib import Path

import pytest

from ood_lib.detectors.registry import DETECTORS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = "ood_lib", "benchmarks", "docs", "scripts", "tests"
SCRIPTS = [p for name in CODE for p in (ROOT / name).rglob("*.py")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_and_script_that_a_page_names_exists(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for script in re.findall(r"`(?:python )?([\w/]+\.py)", text):
        assert any(path.match(script) for path in SCRIPTS), script


def test_the_list_of_detectors_is_whole():
    page = (ROOT / "docs/detectors.md").read_text("utf-8")
    assert [name for name in DETECTORS if f"`{name}`" not in page] == []
