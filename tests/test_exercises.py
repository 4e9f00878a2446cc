"""The answer keys. conftest.py tries every check in its notebook."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from ood_lib.study.exercises import KEYS, assert_as_in_key

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts/answer_keys.py"))


@pytest.mark.parametrize("name", SCRIPT["INPUTS"])
def test_a_key_passes_the_solution_and_gives_each_mistake_its_own_hint(name):
    solution, function_in = SCRIPT["solution_of"](name), SCRIPT["function_in"]
    for seed in range(5 if "default_rng" in solution else 1):  # a student's simulation has another
        assert_as_in_key(function_in(solution.replace("rng(0)", f"rng({seed})"), name))
    for old, new, hint in SCRIPT["MISTAKES"][name]:
        with pytest.raises(AssertionError) as caught:
            assert_as_in_key(function_in(solution.replace(old, new), name))
        assert str(caught.value) == hint


def test_a_mistake_without_a_name_is_shown_on_a_small_input():
    def stop_by_accuracy(accuracies):
        return len(accuracies) // 2

    pattern = r"stop_by_accuracy\(\[.{13,18}\]\)\nshould give (\d)\nbut gave (?!\1)\d$"
    with pytest.raises(AssertionError, match=pattern):
        assert_as_in_key(stop_by_accuracy)


def test_an_answer_that_is_right_for_one_input_fails():
    def without_look(vectors, class_means):
        return vectors - np.array([3, 5])

    with pytest.raises(AssertionError, match="should give"):
        assert_as_in_key(without_look)


def test_the_keys_hold_no_line_of_a_solution():
    keys = KEYS.read_text("utf-8")
    assert json.loads(keys).keys() == SCRIPT["INPUTS"].keys()
    lines = [line for name in SCRIPT["INPUTS"] for line in SCRIPT["solution_of"](name).splitlines()]
    assert not [line for line in map(str.strip, lines) if len(line) > 12 and line in keys]
