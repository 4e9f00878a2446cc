import base64
import io
import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from ood_lib import KNN, RETO, InputError, widgets
from ood_lib.metrics import auroc
from ood_lib.runner.plan import bundled
from ood_lib.study import toy
from ood_lib.study.experiment import Experiment
from ood_lib.study.kept import cifar10_comparison, read_run
from ood_lib.study.measuring import fit_on
from ood_lib.widgets import base, plane


def results(formula, **factors):
    """One row for each combination; seeds 0, 1 and 2 add -0.01, 0 and 0.01, an sd of 0.01."""
    factors = {"id_data": ["a"], "ood_data": ["b"], "seed": [0, 1, 2]} | factors
    table = pd.DataFrame(product(*factors.values()), columns=list(factors))
    values = table.apply(formula, axis=1) + 0.01 * (table["seed"] - 1)
    return table.assign(auroc=values, fpr_at_95_tpr=1 - values, id_accuracy=np.nan)


def move(widget, control, value):
    before = widget.png()
    widget[control] = value
    assert widget.problem.value == ""
    assert widget.png() != before
    return widget.caption.value


@pytest.fixture
def threshold():
    scores = {"good": np.arange(10.0), "tied": np.array([0] * 4 + [1] * 6)}
    is_ood = np.array([0, 0, 1, 0, 0, 0, 1, 0, 1, 1])
    images = np.arange(10, dtype=np.uint8).repeat(4).reshape(10, 2, 2) * 25
    return widgets.threshold_explorer(scores, is_ood, images)


def test_the_threshold_sorts_the_images_into_outcomes(threshold):
    caption = move(threshold, "share", 30)
    outcomes = {name: list(images) for name, images in threshold.outcomes().items()}
    assert outcomes == {
        "found": [8, 9],
        "missed": [6, 2],
        "falsely flagged": [7],
        "passed": [5, 4, 3, 1, 0],
    }
    assert "Of 3 flags, 1 are false, and 2 of 4" in caption
    assert "Of 6 flags" in move(threshold, "detector", "tied")
    assert "Of 0 flags" in move(threshold, "share", 0)
    assert "Of 10 flags" in move(threshold, "share", 100)


def test_a_slider_leaves_no_trace_of_earlier_positions(threshold):
    first, start = threshold.png(), threshold["share"]
    move(threshold, "share", 90)
    move(threshold, "share", start)
    assert threshold.png() == first


def test_a_widget_leaves_a_still_that_only_the_live_widget_hides(threshold, monkeypatch):
    outputs = []
    monkeypatch.setattr(base, "display", lambda output, **_: outputs.append(output))
    threshold._ipython_display_()
    live, still = outputs
    assert Image.open(io.BytesIO(base64.b64decode(still["image/png"]))).width > 1000
    name = still["text/html"].split('"')[1]
    assert f".{name}" in live.children[1].value
    assert "still picture" in still["text/html"]


def test_a_widget_saves_what_it_shows_as_pdf(threshold, tmp_path):
    before = threshold.png()
    threshold.save(tmp_path / "figure.pdf")
    content = (tmp_path / "figure.pdf").read_bytes()
    assert content.startswith(b"%PDF")
    assert b"/Type3" not in content
    threshold.repaint()
    assert threshold.png() == before


def test_the_playground_trains_only_by_its_button(monkeypatch):
    monkeypatch.setattr(toy, "EPOCHS", 60)
    playground = widgets.playground()
    assert playground.film is None
    playground.button.click()
    film = playground.film
    playground.button.click()
    assert playground.film is film
    assert playground["epoch"] == film.stopping_epoch(3)
    assert film.frames[playground["epoch"]].measures()["auroc"] > 0.95
    playground["x"] += 1e-15  # as the browser echoes it
    assert "marks the unknown cluster" in playground.caption.value
    move(playground, "epoch", 2)
    assert plane.TOO_EARLY in move(playground, "epoch", 1)
    assert "escapes" in plane._verdict(film.vanilla)
    move(playground, "members", 2)
    assert "Press Train" in move(playground, "x", -2.0)
    assert "Press Train" in move(playground, "data", "ring of five")
    assert (playground["members"], playground["x"], playground.film) == (5, 0, film)
    assert not playground.controls["members"].disabled
    move(playground, "data", "two blobs")
    assert playground.controls["members"].disabled

    monkeypatch.setitem(toy.MODELS, "network", (toy.WavyNetwork, -1))
    playground.button.click()
    assert "learning_rate must be a number above 0" in playground.problem.value
    assert not playground.button.disabled


def test_the_epoch_slider_shows_the_scores_of_a_training_cut_short():
    setting = Experiment("digits:0-4", "digits:5-9").setting(4)
    tracked = fit_on(RETO("mlp", 2, epochs=8, track=True, seed=4), setting)
    slider = widgets.epoch_slider(tracked, setting.is_ood)
    slider["epoch"] = 8
    caption = move(slider, "epoch", 3)
    reto = fit_on(RETO("mlp", 2, epochs=3, stop_on="last", seed=4), setting)
    scores = reto.ood_score(setting.test_images)
    np.testing.assert_allclose(slider.scores[2], scores, atol=1e-4)
    assert slider.means.loc[3, "auroc"] == pytest.approx(auroc(setting.is_ood, scores), abs=1e-3)
    assert slider.shares["known"][2, :5].sum() == pytest.approx(
        np.mean(scores[~setting.is_ood] < 0.2), abs=0.01
    )
    assert "At epoch 3" in caption


def test_the_inspector_shows_each_member_and_the_nearest_images(digits):
    reto = fit_on(RETO("mlp", 3, epochs=15), digits)
    inspector = widgets.image_inspector(reto, digits)
    scores = reto.ood_score(digits.test_images)
    inspector["kind"] = "known"
    caption = move(inspector, "place", inspector.controls["place"].max)
    index = inspector.index()
    assert not digits.is_ood[index]
    assert scores[index] <= np.quantile(scores[~digits.is_ood], 0.02)
    image = digits.test_images[index][None]
    mean = inspector.outputs().mean(axis=0)
    np.testing.assert_allclose(mean, reto.predict_proba(image)[0], atol=1e-5)
    distances = cdist(image.reshape(1, -1), digits.train_images.reshape(-1, image.size))[0]
    np.testing.assert_allclose(distances[inspector.neighbours()], np.sort(distances)[:12])
    assert f"Image {index} " in caption
    assert "members" not in widgets.image_inspector(fit_on(KNN(), digits), digits).caption.value


def visible(explorer):
    return [name for name, each in explorer.controls.items() if each.layout.display != "none"]


def test_the_explorer_names_the_winner_at_the_highlighted_value():
    table = results(
        lambda r: 0.5 + r.members / 10 + 0.05 * (r.detector == "reto"),
        detector=["ensemble", "reto"],
        members=[3, 1, 2],
    )
    widget = widgets.table_explorer(table.query("detector == 'ensemble' or members > 1"), "members")
    assert widget.values == [1, 2, 3]
    assert visible(widget) == ["compare", "metric", "detector", "highlight"]
    assert widget.winner() == (
        "Best AUROC with members = 3: reto (0.850 ± 0.010), ahead by 0.050. "
        "Next: ensemble (0.800 ± 0.010)."
    )
    assert "reto" not in move(widget, "highlight", 1)
    assert "ensemble (0.400" in move(widget, "metric", "fpr_at_95_tpr")
    assert "by members: 3 (0.150 ± 0.010), ahead by 0.100" in move(widget, "detector", "reto")
    assert "id_accuracy" not in widget.metrics


def test_the_explorer_averages_over_seeds_and_nothing_else():
    table = results(
        lambda r: r.severity / 10 + 0.2 * (r.detector == "reto"),
        detector=["$\\knn$<b>", "reto"],
        severity=[1, 5],
    )
    widget = widgets.table_explorer(table.assign(loss=np.arange(len(table)) / 7))
    assert visible(widget) == ["compare", "metric", "severity"]
    np.testing.assert_allclose(widget.means[["mean", "sd"]], [[0.3, 0.01], [0.1, 0.01]])
    assert "&lt;b&gt;" in move(widget, "severity", 5)
    np.testing.assert_allclose(widget.means["mean"], [0.7, 0.5])


def test_a_choice_outlasts_another_comparison_and_no_value_stands_alone():
    table = results(lambda r: len(r.id_data) / 10, detector=["knn", "msp"], id_data=["a", "bb"])
    widget = widgets.table_explorer(table.assign(ood_data="not " + table["id_data"]))
    move(widget, "setting", "bb against not bb")
    move(widget, "compare", "setting")
    assert widget.values == ["a against not a", "bb against not bb"]
    move(widget, "compare", "detector")
    assert widget["setting"] == "bb against not bb"


def test_a_menu_offers_only_what_was_run():
    table = results(lambda r: r.ratio, detector=["a", "b"], size=[200, 1000], ratio=[0.05, 0.4])
    widget = widgets.table_explorer(table.query("size > 200 or ratio > 0.05"))
    assert widget.controls["ratio"].options == (0.4,)
    move(widget, "size", 1000)
    assert widget.controls["ratio"].options == (0.05, 0.4)


def test_the_explorer_shows_each_values_pictures():
    table = results(lambda r: len(r["resize"]) / 10, detector=["msp"], resize=["area", "cubic"])
    pictures = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    move(widgets.table_explorer(table, "resize", pictures={"area": pictures}), "picture", 1)


def test_a_variation_is_compared_with_the_base_of_its_own_setting():
    gain = {"mixup": 0.1, "base": 0, "dropout": -0.2}
    table = results(
        lambda r: 0.6 + gain[r.variation] * (1 + (r.ood_data == "c")),
        ood_data=["b", "c"],
        detector=["msp"],
        variation=list(gain),
    ).query("variation == 'base' or seed == 1")
    widget = widgets.table_explorer(table, "variation", baseline="base")
    move(widget, "metric", "auroc change")
    np.testing.assert_allclose(widget.means["mean"], [0.1, 0, -0.2], atol=1e-12)
    move(widget, "compare", "setting")
    move(widget, "variation", "dropout")
    np.testing.assert_allclose(widget.means["mean"], [-0.2, -0.4])
    with pytest.raises(InputError, match="named 'base'"):
        widgets.table_explorer(table.query("variation != 'base'"), "variation", "base")


@pytest.mark.parametrize(
    ("show", "message"),
    [
        (lambda: widgets.table_explorer("results.csv"), "read_csv"),
        (lambda: widgets.table_explorer(results(len, detector=["a"]), "sead"), "mean 'seed'"),
        (lambda: widgets.table_explorer(results(len, detector=["reto"])[:0]), "no measurement"),
        (
            lambda: widgets.threshold_explorer([1, 2], [0, 1], np.zeros((3, 4, 4))),
            "2 scored images",
        ),
        (lambda: widgets.kept_results("nowhere"), "no results in nowhere"),
    ],
)
def test_bad_input(show, message):
    with pytest.raises(InputError, match=message):
        show()


def test_every_kept_run_opens_and_says_where_it_came_from(empty_cache):
    cache, browser = empty_cache(), widgets.kept_results()
    assert browser.view.winner().startswith("Best AUROC: reto (0.965), ahead by 0.049")
    assert cifar10_comparison().record["parameters"]["model"] == "resnet20"
    assert browser.choice.options[1][0].startswith("01_tour (laptop): Which of these")
    for name, folder in browser.choice.options:
        browser.choice.value = folder
        assert browser.problem.value == "", name
        run = cifar10_comparison() if name.startswith("CIFAR-10") else read_run(folder)
        assert run.record["machine"] in browser.words()
        assert "{" not in browser.words().replace("{}", "")  # parameters are YAML
        if isinstance(view := browser.view, widgets.table_explorer):
            assert "ahead by" in view.caption.value, name
            assert "seconds" not in view.metrics
            for _, compared in view.controls["compare"].options:
                view["compare"] = compared
                assert (view.problem.value, len(view.values) > 1) == ("", True), (name, compared)
    assert not cache.exists()


@pytest.mark.parametrize(
    ("notebook", "compared"),
    [("03_ensemble_size", "members"), ("07_benchmark", "detector"), ("12_medical", "detector")],
)
def test_a_kept_run_opens_on_the_column_of_its_question(notebook, compared):
    browser = widgets.kept_results()
    browser.choice.value = bundled("results") / "laptop" / notebook
    assert browser.view["compare"] == compared


def test_a_damaged_run_is_reported_and_a_name_stays_text(tmp_path):
    tour = bundled("results") / "laptop/01_tour"
    newer, cut, odd = (shutil.copytree(tour, tmp_path / p / "01_tour") for p in "abc")
    (newer / "run.json").write_text(json.dumps(read_run(tour).record | {"format_version": 99}))
    (cut / "results.csv").write_text("")
    (odd / "run.json").write_text(json.dumps(read_run(tour).record | {"data_note": "<script>"}))
    browser = widgets.kept_results(tmp_path)
    assert "Upgrade ood_lib" in browser.problem.value
    browser.choice.value = cut
    assert "holds no whole result" in browser.problem.value
    browser.choice.value = odd
    assert (browser.problem.value, browser.view.means["detector"].iloc[0][:4]) == ("", "reto")
    assert "&lt;script&gt;" in browser.words()


def test_the_thresholds_line_moves_where_most_scores_are_nearly_equal():
    scores = np.random.default_rng(0).random(400) ** 20
    explorer = widgets.threshold_explorer(scores, scores > 1e-5, np.zeros((400, 8, 8), np.uint8))
    axes = explorer.canvas.figure.axes[0]
    for share in (25, 75):
        explorer["share"] = share
        left, right = axes.get_xlim()
        shaded = (right - axes.lines[-1].get_xdata()[0]) / (right - left)
        assert shaded == pytest.approx(share / 100, abs=0.05)
