"""A scikit-learn Pipeline transforms a step's training data, and none of its other images."""

from __future__ import annotations

import inspect
import traceback
from typing import Any


def as_in_pipeline(step: Any, images: Any, argument: str | None = None) -> Any:
    """``images`` after the steps before ``step``, in each Pipeline that is fitting it just now.

    A step is not told of its Pipeline, so that is looked for among the callers.
    """
    before: list[Any] = []
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") != "sklearn.pipeline":
            continue
        pipeline: Any = frame.f_locals.get("self")
        if getattr(pipeline, "steps", [(None, None)])[-1][1] is step:
            if argument in (getattr(pipeline, "transform_input", None) or ()):
                break  # it has done so itself
            before = [each for _, each in pipeline.steps[:-1]] + before
            step = pipeline
    for transformer in before:
        images = images if transformer in (None, "passthrough") else transformer.transform(images)
    return images
