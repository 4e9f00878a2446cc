"""The check under a notebook's exercise."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

KEYS = Path(__file__).with_name("answer_keys.json")  # scripts/answer_keys.py writes it
CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda value: value,
    "array": np.array,
    "tensor": torch.tensor,
    "table": pd.DataFrame,
}


@contextmanager
def check() -> Iterator[None]:
    """Print "Right.", or the message of the first assertion that fails.

    It never raises, so Run All passes an unsolved exercise.

    Examples
    --------
    >>> with check():
    ...     assert 2 + 2 == 5, "Count again."
    Not yet. Count again.
    """
    try:
        yield
    except NotImplementedError:
        print("Not solved yet: write your code in place of `raise NotImplementedError`.")
    except AssertionError as mistake:
        print(f"Not yet. {mistake}")
    except Exception as error:  # unfinished code may raise anything
        print(f"Not yet. Your code, or what it returned, led to {type(error).__name__}: {error}")
    else:
        print("Right.")


def assert_as_in_key(answer: Callable[..., Any]) -> None:
    """Compare an answer with its exercise's key. A hint needs all outputs of its mistake."""
    key = json.loads(KEYS.read_bytes())[answer.__name__]
    came = outputs_of(answer, key)

    def differences(expected: list[Any]) -> list[int]:
        return [at for at, each in enumerate(expected) if not _agree(came[at], each, key)]

    if not (wrong := differences(key["outputs"])):
        return
    for hint, outputs in key["mistakes"].items():
        assert differences(outputs), hint
    shown = min(wrong, key=lambda at: len(str(key["inputs"][at])))
    with np.printoptions(precision=4, threshold=60, suppress=True):
        given = ", ".join(map(_printed, _arguments(key["inputs"][shown])))
        expected, found = (np.array(each[shown]) for each in (key["outputs"], came))
        raise AssertionError(
            f"{answer.__name__}({given})\nshould give {expected}\nbut gave {found}"
        )


def outputs_of(answer: Callable[..., Any], key: dict[str, Any]) -> list[Any]:
    outputs = (np.asarray(answer(*_arguments(stored))) for stored in key["inputs"])
    return [(np.sort(each) if key.get("is_unordered") else each).tolist() for each in outputs]


def as_stored(value: Any) -> dict[str, Any]:
    if isinstance(value, pd.DataFrame):
        return {"table": value.to_dict("list")}
    if isinstance(value, np.ndarray | torch.Tensor):
        return {"array" if isinstance(value, np.ndarray) else "tensor": value.tolist()}
    return {"plain": value}


def _arguments(stored: list[dict[str, Any]]) -> list[Any]:
    """New ones for each call, as an answer may change them."""
    return [
        CONTAINERS[kind](value) for each in copy.deepcopy(stored) for kind, value in each.items()
    ]


def _printed(value: Any) -> str:
    return f"\n{value!r}" if np.ndim(value) > 1 else repr(value)


def _agree(came: Any, expected: Any, key: dict[str, Any]) -> bool:
    kinds = {np.asarray(each).dtype.kind for each in (came, expected)}
    if np.shape(came) != np.shape(expected) or not kinds <= set("biuf"):
        return came == expected
    return np.allclose(came, expected, key.get("rtol", 1e-4), key.get("atol", 1e-6))
