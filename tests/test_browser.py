"""JupyterLab and the report in a real browser."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import pytest

from ood_lib import detect, load_setting
from ood_lib.images.review import read_review
from ood_lib.runner.plan import bundled
from ood_lib.support.storage import write_atomically

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
PATIENCE = 300  # seconds; only a failing test waits so long
# Kernels start late, as on a busy machine, so a test that does not wait for one always fails.
LATE_KERNELS = """{
    const send = window.fetch;
    window.fetch = async (request, ...rest) => {
        if (request.method === "POST" && request.url.includes("/api/sessions"))
            await new Promise(resume => setTimeout(resume, 3000));
        return send(request, ...rest);
    };
}"""
# However quick the machine, this shows a progress bar, until the test has seen it.
SLOW_WORK = """import os, time
from ood_lib.support.progress import progress_bar
os.environ["OOD_LIB_PROGRESS"] = "1"
with progress_bar("waiting", 1000, "step") as bar:
    while not os.path.exists("seen"):
        time.sleep(0.2)
        bar.update()"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)
    return result


@pytest.fixture
def lab(tmp_path):
    """The address, with its token, of ``ood-lib lab`` on copies of the notebooks in tmp_path."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    tour = (bundled("notebooks") / "01_tour.ipynb").read_text("utf-8")
    short = tour.replace('"epochs = None', '"epochs = 5').replace('"members = 5', '"members = 2')
    short = nbformat.reads(short, 4)
    short.cells.append(nbformat.v4.new_code_cell(SLOW_WORK))
    write_atomically(tmp_path / "study/notebooks/01_tour.ipynb", nbformat.writes(short))
    settings = tmp_path / "config/lab/user-settings/@jupyterlab"
    for name, values in {
        # No news feed, and every cell in the page, so that the test need not scroll to find one.
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }.items():
        (settings / name).parent.mkdir(parents=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values))
    homes = {f"JUPYTER_{kind}_DIR": kind.lower() for kind in ("CONFIG", "DATA", "RUNTIME")}
    homes["IPYTHONDIR"] = "ipython"
    environment = os.environ | {name: str(tmp_path / home) for name, home in homes.items()}
    command = [sys.executable, "-m", "ood_lib", "lab", "--no-browser", "--port", str(port)]
    log = tmp_path / "lab.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--dir", tmp_path / "study"],
            **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output},
            env=environment,
            start_new_session=True,
        )

    def address():
        assert server.poll() is None, log.read_text()
        found = re.search(rf"http://127\.0\.0\.1:{port}/\S*token=\w+(?=\s)", log.read_text())
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return found and found[0]

    try:
        yield wait_for(address, "JupyterLab to start")
    finally:
        server.terminate()  # Jupyter then ends its kernels; an orphaned kernel ends itself
        try:
            server.wait(60)
        except subprocess.TimeoutExpired:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.fixture
def page(lab):
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, timeout=PATIENCE * 1000)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(PATIENCE * 1000)
        page.add_init_script(LATE_KERNELS)
        page.goto(lab)
        yield page
        browser.close()


def wait_for_kernel(page, file_name):
    """Until it has a kernel, JupyterLab skips cells silently, though its toolbar says "idle"."""

    def is_connected():
        sessions = page.request.get(page.url.partition("/lab")[0] + "/api/sessions").json()
        return any(s["path"].endswith(file_name) and s["kernel"]["connections"] for s in sessions)

    wait_for(is_connected, f"the kernel of {file_name}")
    status_bar = page.locator("#jp-main-statusbar")
    expect(status_bar).to_contain_text(file_name)
    expect(status_bar).to_contain_text("| Idle")


def run_all(page, file_name, heading, meanwhile=lambda: None):
    notebook = page.locator(".jp-NotebookPanel", has=page.locator("h1", has_text=heading))
    expect(notebook).to_be_visible()
    wait_for_kernel(page, file_name)
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator('.lm-Menu [data-command="runmenu:run-all"]').click()
    meanwhile()
    # The last cell gets its number when all are done, and loses its star too if one fails.
    last_prompt = notebook.locator(".jp-CodeCell .jp-InputPrompt").last
    done = last_prompt.filter(has_text=re.compile(r"\d"))
    errors = notebook.locator(".jp-OutputArea-output", has_text="Traceback")
    expect(done.or_(errors).first).to_be_attached()
    assert errors.all_inner_texts() == []
    return notebook


def test_the_tour_runs_moves_saves_and_reloads_with_no_error_line(page, tmp_path):
    outputs = page.locator(".jp-OutputArea-output")
    bar = outputs.filter(has_text=re.compile(r"waiting: .*/1000"))

    def see_the_bar():
        expect(bar.or_(outputs.filter(has_text="Traceback")).first).to_be_attached()
        (tmp_path / "study/notebooks/seen").touch()

    page.locator('a[href*="01_tour.ipynb"]').first.click()  # on the index
    notebook = run_all(page, "01_tour.ipynb", "Which of these new images", see_the_bar)
    expect(bar).to_have_count(0)
    cell = notebook.locator(".jp-CodeCell", has_text="widgets.threshold_explorer")
    figure = cell.locator("img.ood-figure")
    figure.scroll_into_view_if_needed()
    expect(figure).not_to_have_js_property("naturalWidth", 0)
    still = cell.get_by_alt_text("A still of the widget")
    expect(still).to_be_attached()
    expect(still).to_be_hidden()

    def pixels():
        read = "async image => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]"
        return figure.evaluate(read)

    before, source = pixels(), figure.get_attribute("src")
    cell.get_by_role("slider").press("End")
    expect(cell.locator(".widget-html", has_text=" flags, ")).to_contain_text(", and 0 of ")
    expect(figure).not_to_have_attribute("src", source)
    assert pixels() != before

    # Saved, and opened again without its kernel, the notebook shows the still instead.
    def is_saved():
        with suppress(FileNotFoundError):  # Jupyter replaces the file
            return b"ood-still" in (tmp_path / "study/notebooks/01_tour.ipynb").read_bytes()

    page.keyboard.press("ControlOrMeta+s")
    wait_for(is_saved, "the save")
    expect(page.locator(".lm-TabBar-tab.jp-mod-current.jp-mod-dirty")).to_have_count(0)
    page.get_by_role("menuitem", name="Kernel", exact=True).click()
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.locator('.lm-Menu [data-command="kernelmenu:shutdown"]').click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(page.url.partition("/lab")[0] + "/lab/tree/notebooks/01_tour.ipynb")
    expect(still).to_be_visible()
    expect(figure).to_have_count(0)
    # The widgets' own outputs are dead by now, and hidden. No other output may be one.
    dead = outputs.filter(has_text=re.compile("Error displaying widget|Loading widget"))
    expect(dead).to_have_count(page.locator("div[class^=ood-still]").count())
    expect(dead.locator("visible=true")).to_have_count(0, timeout=5000)


def test_the_review_and_the_report_work_at_phone_width(page, tmp_path, save_image, digits):
    name, folder = '<img src=x onerror="document.title=1">', tmp_path / "study/notebooks"
    for index, image in enumerate(digits.train_images[:200]):
        save_image(image, folder / f"train/{name}{digits.train_labels[index]}/{index}.png")
    for index, image in enumerate(digits.test_images[:60]):
        save_image(image, folder / f"new/{name}{index}.png")
    code = "widgets.review(detect('train', 'new', model='pixels', fpr=0.1, out='out'))"
    cells = [
        nbformat.v4.new_markdown_cell("# Review"),
        nbformat.v4.new_code_cell(f"from ood_lib import detect, widgets\n{code}"),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "review.ipynb")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(page.url.partition("/lab")[0] + "/lab/tree/notebooks/review.ipynb?reset")
    review = run_all(page, "review.ipynb", "Review").locator(".ood-review")
    page.keyboard.press("ControlOrMeta+b")  # closes the file browser
    page.set_viewport_size({"width": 390, "height": 800})

    caption = review.locator("figcaption").first
    before = caption.inner_text()
    review.get_by_role("button", name="Image 2", exact=True).click()
    expect(caption).not_to_have_text(before)
    expect(caption).to_contain_text(name)
    review.get_by_role("textbox").fill(name)
    review.get_by_role("button", name="Mark this image").click()
    expect(review.locator(".ood-chosen")).to_contain_text(name)
    chosen = folder / "new" / caption.inner_text().partition(": score")[0]
    assert read_review(folder / "review.csv")[str(chosen)].label == name
    assert review.evaluate("box => box.scrollWidth <= box.clientWidth + 1")
    assert page.locator('img[src="x"]').count() == 0

    page.goto((folder / "out/report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator('img[src="x"]').count() == 0
    card = page.locator("figure.flagged").first
    expect(card).to_contain_text(name)
    small = card.locator("img").first.bounding_box()["width"]
    card.locator("label").click()
    assert card.locator("img").first.bounding_box()["width"] > 1.9 * small


def test_the_kept_results_keep_a_choice_through_another_comparison(page, tmp_path):
    cells = [
        nbformat.v4.new_markdown_cell("# Kept"),
        nbformat.v4.new_code_cell("from ood_lib import widgets\nwidgets.kept_results()"),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=kernel)
    nbformat.write(notebook, tmp_path / "study/notebooks/kept.ipynb")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(page.url.partition("/lab")[0] + "/lab/tree/notebooks/kept.ipynb?reset")
    shown = run_all(page, "kept.ipynb", "Kept")

    def menu(label):
        return shown.get_by_label(label, exact=True)

    runs = menu("results of").locator("option").all_inner_texts()
    menu("results of").select_option(next(run for run in runs if run.startswith("12_medical")))
    caption = shown.locator(".widget-html", has_text="Best AUROC")
    expect(menu("setting")).to_be_visible()
    first = caption.inner_text()
    menu("setting").select_option(index=2)
    expect(caption).not_to_have_text(first)
    chosen = caption.inner_text()
    menu("compare").select_option("setting")
    expect(caption).to_contain_text("with setting = ")
    expect(menu("detector")).to_be_visible()
    menu("compare").select_option("detector")
    expect(caption).to_have_text(chosen)
    expect(menu("detector")).to_be_hidden()


@pytest.fixture
def reader():
    """A phone with no network."""
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, timeout=PATIENCE * 1000)
        yield browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
        browser.close()


def test_a_colleague_labels_the_flags_in_the_report(reader, tmp_path, save_image):
    data = load_setting("digits:0,2,4,6", "digits:5,7")
    for index, (image, label) in enumerate(zip(data.train_images, data.train_labels, strict=True)):
        save_image(image, tmp_path / f"train/{label}/{index}.png")
    for index, (image, label) in enumerate(zip(data.test_images, data.test_labels, strict=True)):
        if label != 5 or index % 4 == 2:
            save_image(image, tmp_path / f'day{index % 4 // 2}/{label}, "{index}".png')
    first = detect(tmp_path / "train", tmp_path / "day0", model="pixels", out=tmp_path / "out")
    reader.goto((tmp_path / "out/report.html").as_uri())
    reader.get_by_label("Group 0", exact=True).select_option("new")
    reader.get_by_label("The new class of: Group 0").fill("=sévèn")
    card = reader.locator("figure.flagged").first
    assert card.evaluate("card => getComputedStyle(card).gridColumnEnd") == "auto"  # not enlarged
    card.locator("select").select_option("reject")
    reader.reload()
    assert reader.evaluate("document.documentElement.scrollWidth") <= 390
    with reader.expect_download() as download:
        reader.get_by_role("button", name="Download review.csv").click()
    download.value.save_as(review := tmp_path / "downloads/review.csv")

    labels = {Path(address).name: mark.label for address, mark in read_review(review).items()}
    expected = dict.fromkeys(first.table["path"][first.kinds == 0], "=sévèn")
    assert labels == expected | {card.locator("b").inner_text(): "junk"}
    later = detect(tmp_path / "train", tmp_path / "day1", model="pixels", confirmed=review)
    assert len(later.known_images) == len(first.known_images) + len(labels) - 1
    is_seven = later.table["path"].str.startswith("7").to_numpy()
    assert later.flagged[is_seven].mean() < 0.2
    assert later.flagged[later.table["path"].str.startswith("5")].mean() > 0.7
