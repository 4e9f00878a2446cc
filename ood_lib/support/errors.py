"""The error that bad input raises, and the checks that many modules share."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """Something the caller can fix. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through the library."""
        return [f"{type(self).__name__}: {self}"]


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    choices = sorted(known)
    near = difflib.get_close_matches(str(name).lower(), choices, n=3, cutoff=0.6)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")


def check_choice(kind: str, name: object, known: Iterable[str]) -> None:
    choices = list(known)
    if not isinstance(name, str) or name not in choices:
        raise unknown_name(kind, name, choices)


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")


def check_seed(seed: int) -> None:
    check_count("seed", seed, minimum=0)
    if seed >= 2**32:
        raise InputError(f"seed must be below 2**32, not {seed}.")


def check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")


def check_not_negative(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}.")


def check_share(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be between 0 and 1 (0.1 means 10%), not {value!r}.")


def one_line_warning(message: Warning | str, *_: object, **__: object) -> str:
    """For ``warnings.formatwarning``: the message without the source line that raised it."""
    return f"warning: {message}\n"
