"""Run the backbone on a Dask cluster. Workers get pixels, so they need no shared disk."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ood_lib.features.backbones import Backbone
from ood_lib.models.parts import behaves_alike
from ood_lib.support.cluster import INSTALL, Watch
from ood_lib.support.device import choose_device
from ood_lib.support.errors import InputError


def encoded(
    chunks: Iterator[tuple[Any, np.ndarray]], backbone: Backbone, device: torch.device, client: Any
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each chunk's tag and vectors, in order.

    The scheduler holds the pixels, and so can give a lost worker's chunk to another.
    """
    waiting: deque[tuple[Any, Any]] = deque()
    watch, threads = Watch(client), 1
    expected = _kind_of(backbone, device), backbone.signature()
    for tag, images in chunks:
        waiting.append((tag, client.submit(_encode, backbone, expected, images, pure=False)))
        threads = max(threads, watch.threads())
        while waiting and (len(waiting) > 2 * threads or waiting[0][1].done()):
            done, future = waiting.popleft()
            yield done, watch.result(future)
    for done, future in waiting:
        yield done, watch.result(future)


def _kind_of(backbone: Backbone, device: torch.device) -> str:
    precision = backbone.cache_name(device).rpartition("-")[2]
    return f"{backbone.identity()[:16]}-{precision}"


def _encode(backbone: Backbone, expected: tuple[str, Any], images: np.ndarray) -> np.ndarray:
    """A user's module is checked by its outputs, which differ a little between processors."""
    device, (kind, signature) = choose_device(), expected
    if (own := _kind_of(backbone, device)) != kind:
        raise InputError(
            f"A worker would compute the features {own}, not {kind}. Give it the same weights and "
            f"OOD_LIB_PRECISION. {INSTALL}"
        )
    if signature and not behaves_alike(backbone.signature(), signature):
        raise InputError("Your module gives other features on a worker. Give it the same code.")
    return backbone.encode(images, device)
