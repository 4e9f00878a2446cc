import numpy as np
import pytest

from ood_lib import RETO, InputError
from ood_lib.study import toy
from ood_lib.viz import planes


def test_each_frame_of_a_film_is_the_training_stopped_at_that_epoch():
    scene = toy.make_scene("three blobs")
    toy.film(scene, "network", epochs=12)  # a second one must train too, as no cache holds frames
    film = toy.film(scene, "network", epochs=12)
    build, rate = toy.MODELS["network"]
    for epoch in (1, 5, 12):
        reto = toy.fit(RETO, scene, build(3), rate, epochs=epoch, stop_on="last")
        expected = toy.opinions_of(reto, scene).outputs
        np.testing.assert_allclose(film.frames[epoch].outputs, expected, atol=1e-5)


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
