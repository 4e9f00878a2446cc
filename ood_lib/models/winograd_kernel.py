"""``winograd.c``, compiled on first use where that is known to pay, and its gradients."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SOURCE = Path(__file__).with_name("winograd.c")
FLAGS = ("-O2", "-mavx2", "-mfma", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC")
PANEL = 16
MOST_CHANNELS = 128  # wider filters do not stay in the cache


@functools.cache
def library() -> ctypes.CDLL | None:
    """None if it cannot be built. Each process builds its own, so the cache holds no code."""
    compiler = (os.environ.get("CC") or "cc").split()
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = os.path.join(folder, "winograd.so")
            command = [*compiler, *FLAGS, str(SOURCE), "-o", built]
            subprocess.run(command, check=True, capture_output=True)
            loaded = ctypes.CDLL(built)
    except (OSError, subprocess.CalledProcessError):
        return None
    loaded.scratch_size.argtypes, loaded.scratch_size.restype = [ctypes.c_long] * 2, ctypes.c_long
    for function in (loaded.convolve, loaded.filter_gradient):
        function.argtypes, function.restype = [ctypes.c_void_p] * 4 + [ctypes.c_long] * 5, None
    return loaded


def serves(inputs: Tensor, weight: Tensor) -> bool:
    """For float32 squares on the CPU, whose side is a multiple of 4."""
    after, before = weight.shape[:2]
    fits = all(width % PANEL == 0 and width <= MOST_CHANNELS for width in (before, after))
    alike = (inputs.shape[1], inputs.dtype, inputs.device) == (before, weight.dtype, weight.device)
    # With AVX-512, PyTorch's own matrix products have twice the kernel's width.
    pays = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return fits and alike and pays and library() is not None


def _call(name: str, inputs: Tensor, second: Tensor, result: Tensor) -> Tensor:
    """``second`` has its axes in the kernel's order, and ``result`` its memory."""
    loaded, (count, before, side, _), after = library(), inputs.shape, second.shape[3]
    assert loaded is not None
    scratch = inputs.new_empty(loaded.scratch_size(before, after))
    tensors = inputs.permute(0, 2, 3, 1).contiguous(), second.contiguous(), result, scratch
    sizes = count, side, before, after, torch.get_num_threads()
    getattr(loaded, name)(*(tensor.data_ptr() for tensor in tensors), *sizes)
    return result


def _turned(weight: Tensor) -> Tensor:
    """The filter that carries a gradient from a convolution's output to its input."""
    return weight.flip(2, 3).transpose(0, 1)


class Convolve(torch.autograd.Function):
    """Its gradients are convolutions too, so it can be differentiated any number of times."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        count, _, side, _ = inputs.shape
        outputs = torch.empty(
            (count, len(weight), side, side),
            dtype=inputs.dtype,
            device=inputs.device,
            memory_format=torch.channels_last,
        )
        return _call("convolve", inputs, weight.permute(2, 3, 1, 0), outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (inputs, weight), (of_inputs, of_weight) = context.saved_tensors, context.needs_input_grad
        return (
            Convolve.apply(gradient, _turned(weight)) if of_inputs else None,
            _FilterGradient.apply(inputs, gradient) if of_weight else None,
        )


class _FilterGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, gradient: Tensor) -> Tensor:
        context.save_for_backward(inputs, gradient)
        result = inputs.new_empty(3, 3, inputs.shape[1], gradient.shape[1])
        _call("filter_gradient", inputs, gradient.permute(0, 2, 3, 1), result)
        return result.permute(3, 2, 0, 1)

    @staticmethod
    def backward(context: Any, weight: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        inputs, gradient = context.saved_tensors
        return Convolve.apply(gradient, _turned(weight)), Convolve.apply(inputs, weight)
