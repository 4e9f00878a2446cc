"""The check under a notebook's exercise. It never raises, so Run All passes an unsolved one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    passed: bool
    message: str

    def __repr__(self) -> str:
        return self.message


def check(is_right: Callable[[], object], hint: str) -> Check:
    try:
        passed = bool(is_right())
    except Exception as error:  # a student's unfinished code may raise anything
        if "ellipsis" in str(error):  # the stub's own
            return Check(False, f"Not yet: replace the ... above. Hint: {hint}")
        if "NoneType" in str(error):
            return Check(False, f"Not yet: the code above returns nothing. Hint: {hint}")
        return Check(False, f"Not yet ({type(error).__name__}: {error}). Hint: {hint}")
    return Check(passed, "Right." if passed else f"Not yet. Hint: {hint}")
