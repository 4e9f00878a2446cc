import warnings

import numpy as np
import pytest

from ood_lib import RETO, InputError
from ood_lib.study import toy
from ood_lib.study.toy_cases import illustrate
from ood_lib.viz import planes


@pytest.fixture(scope="module")
def shown():
    with warnings.catch_warnings(action="error", category=UserWarning):
        return illustrate([3])


def case(shown, figure, detector, model):
    return shown.summary().loc[figure, detector, model]


def test_linear_members_dispute_the_cluster_between_the_classes(shown):
    linear = case(shown, 2, "reto", "linear")
    assert linear["unknown_disputed"] == 1
    assert linear["known_disputed"] < 0.15


def test_only_early_stopped_reto_parts_unknown_from_known(shown):
    assert case(shown, 3, "ensemble", "network")["unknown_disputed"] < 0.1
    stopped = case(shown, 3, "reto", "network")
    assert stopped["unknown_disputed"] > 0.9
    assert stopped["known_disputed"] < 0.3
    assert case(shown, 3, "reto-unregularised", "network")["known_disputed"] > 0.7


def test_a_cluster_behind_a_class_takes_more_than_a_line(shown):
    assert case(shown, 4, "reto", "linear")["auroc"] < 0.7
    assert case(shown, 4, "reto", "network")["auroc"] > 0.95


def test_a_second_run_trains_nothing_unless_a_setting_changed(shown, monkeypatch):
    monkeypatch.delattr(toy, "fit")
    assert illustrate([3]).results.equals(shown.results)
    with pytest.raises(AttributeError, match="fit"):
        illustrate([3], epochs=499)


def test_each_frame_of_a_film_is_the_training_stopped_at_that_epoch():
    scene, shares = toy.make_scene("three blobs"), []
    toy.film(scene, epochs=12)  # a second one must train too, as no cache holds frames
    film = toy.film(scene, epochs=12, on_progress=shares.append)
    build, rate = toy.MODELS["network"]
    for epoch in (1, 5, 12):
        reto = toy.fit(RETO, scene, build(3), rate, epochs=epoch, stop_on="last")
        expected = toy.opinions_of(reto, scene).outputs
        np.testing.assert_allclose(film.frames[epoch].outputs, expected, atol=1e-5)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_the_drawn_boundaries_are_where_the_members_change_class():
    scene = toy.make_scene("two blobs")
    x, y = scene.probes.T
    first_class = 1 / (1 + np.exp([x - 1.03, y + 1.97]))  # borders at x = 1.03 and y = -1.97
    opinions = toy.Opinions(scene, np.stack([first_class, 1 - first_class], axis=2))
    (lines,) = planes.side_by_side({"two lines": opinions}).axes[0].collections
    upright, level = lines.allsegs[0]
    np.testing.assert_allclose(upright[:, 0], 1.03, atol=1e-3)
    np.testing.assert_allclose(level[:, 1], -1.97, atol=1e-3)
    x, y = scene.batch.T
    np.testing.assert_array_equal(opinions.disputed, (x > 1.03) != (y > -1.97))


@pytest.mark.parametrize("data", toy.ARRANGEMENTS)
def test_moving_the_cluster_moves_nothing_else(data):
    here, there = toy.make_scene(data, (0, 0)), toy.make_scene(data, (2, -1))
    np.testing.assert_array_equal(here.train, there.train)
    expected = np.outer(here.is_ood, (2, -1))
    np.testing.assert_allclose(there.batch - here.batch, expected, atol=1e-6)


def test_bad_input():
    with pytest.raises(InputError, match="Did you mean 'moons'"):
        toy.make_scene("moon")
    with pytest.raises(InputError, match="seeds is empty"):
        illustrate([])
    with pytest.raises(InputError, match="epochs"):
        illustrate([0], epochs=0)
