"""The check under a notebook's exercise."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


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
