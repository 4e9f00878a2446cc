"""The site, as a reader with a phone and no network finds it."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urldefrag

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import ood_lib
from ood_lib.detectors.registry import DETECTORS

ROOT = Path(__file__).parents[1]
SITE = ROOT / "docs/site"
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
PATIENCE = 300_000  # milliseconds; only a failing test waits so long
ON_A_PAGE = """() => ({
    links: [...document.links].map(link => link.href),
    ids: [...document.querySelectorAll("[id]")].map(element => element.id),
    faults: [...document.images].filter(image => !image.naturalWidth || !image.alt)
        .map(image => image.outerHTML.slice(0, 200)),
    width: document.documentElement.scrollWidth,
})"""


def test_the_site(tmp_path):
    """One test, because each process that took a share of several would build the site anew."""
    command = [sys.executable, SITE / "build.py", tmp_path / "built"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    site = (tmp_path / "built").rename(tmp_path / "moved")
    check_the_contents(site)

    if CHROMIUM is None:
        pytest.skip("The site builds, but chromium is not on PATH.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, timeout=PATIENCE)
        reader = browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
        reader.set_default_timeout(PATIENCE)
        requests = []
        reader.on("request", lambda request: requests.append(request.url))
        search_for_vim(site, reader)
        follow_every_link(site, reader)
        assert [url for url in requests if not url.startswith(site.as_uri())] == []
        browser.close()


def check_the_contents(site):
    def article(name):
        return BeautifulSoup((site / f"{name}.html").read_text("utf-8"), "html.parser").article

    for name in DETECTORS:
        assert article(f"detectors/{name}").select(".formula math, blockquote"), name
    reference = article("reference/ood_lib")
    assert [name for name in ood_lib.__all__ if name not in reference.text] == []
    assert "set_fit_request" not in reference.text  # which scikit-learn adds to each detector
    assert reference.find(id="ood_lib.detect").parent.find("a", href="../docs/images.html")
    widget = article("reference/ood_lib.widgets").find(id="ood_lib.widgets.table_explorer").parent
    assert [name.text for name in widget.select("li strong")][:2] == ["results", "compare"]
    assert widget.select_one(".highlight").text.startswith(">>> import pandas")

    tour = article("notebooks/01_tour")
    assert "def auroc_by_counting" in tour.select("details")[-1].text
    assert "ROC curve" in " ".join(image["alt"] for image in tour.select("img"))
    for notebook in ROOT.glob("notebooks/*.ipynb"):
        prose = article(f"notebooks/{notebook.stem}").select("section > p")
        assert [each.text for each in prose if "$" in each.text] == []  # a formula left unset


def search_for_vim(site, reader):
    reader.goto((site / "index.html").as_uri())
    reader.locator("label.nav-overlay-icon").click()
    reader.get_by_placeholder("Search").fill("vim")
    reader.keyboard.press("Enter")
    reader.get_by_text("Search finished").wait_for()
    results = reader.locator("ul.search li > a")
    found = {Path(urldefrag(each.get_attribute("href")).url).stem for each in results.all()}
    assert {"vim", "detectors", "07_benchmark"} <= found

    results.first.click()
    reader.wait_for_url("**/detectors/vim.html*")
    assert "Wang et" in reader.locator("article").inner_text()
    formula = reader.locator(".formula math")
    # Both at once, as the page may still be scrolling to the word that was searched.
    boxes = "parts => parts.map(part => part.getBoundingClientRect().toJSON())"
    sign, index = formula.locator("munder > *").evaluate_all(boxes)
    assert sign["y"] + sign["height"] <= index["y"] + 1  # the sum is set, with its index below
    reader.locator("article").get_by_role("link", name="Detectors", exact=True).click()
    reader.locator("article").get_by_role("link", name="energy", exact=True).first.click()
    reader.wait_for_url("**/detectors/energy.html")


def follow_every_link(site, reader):
    pages, links = {}, [(site / "index.html").as_uri()]
    for link in links:
        address, fragment = urldefrag(link)
        if not address.endswith(".html"):
            assert (site / unquote(address.removeprefix(f"{site.as_uri()}/"))).is_file(), link
            continue
        if address not in pages:
            reader.goto(address)
            pages[address] = found = reader.evaluate(ON_A_PAGE)
            assert (found["faults"], found["width"]) == ([], 390), address
            links += [link for link in found["links"] if link.startswith("file:")]
        assert not fragment or unquote(fragment) in pages[address]["ids"], link
    for source in [*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        assert (site / source.relative_to(ROOT)).with_suffix(".html").as_uri() in pages


def test_a_dead_link_a_bad_formula_and_a_figure_without_words_fail_the_build(tmp_path):
    pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="  # noqa: E501
    cells = [
        new_markdown_cell("# Faults\n\n[lost](lost.md), $\\nonsense$, $x^$ and $x^2$"),
        new_code_cell("plot()", outputs=[new_output("display_data", {"image/png": pixel})]),
    ]
    notebook = new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, tmp_path / "index.ipynb")
    command = [sys.executable, "-m", "sphinx", "-Wq", "-c", SITE, tmp_path, tmp_path / "a/site"]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 1
    for fault in ("lost.md", r"Cannot set \nonsense", "Cannot set x^", "no alt text"):
        assert fault in built.stderr
    assert built.stderr.count("WARNING") == 4


def test_a_fraction_without_braces_keeps_its_meaning():
    to_mathml = runpy.run_path(str(SITE / "mathml.py"))["to_mathml"]
    half = BeautifulSoup(to_mathml(r"\frac12 x", is_block=True), "html.parser").mfrac
    assert [part.text for part in half.children] == ["1", "2"]
