"""Choose the device, and the number format and the threads that are fastest on it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.variables import SLOT

SMALL_NETWORK = 1_000_000  # multiplications for one input


def choose_device(name: str | None = None) -> torch.device:
    """The argument wins, then OOD_LIB_DEVICE, then the first of CUDA, MPS and CPU present."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    present["cpu"] = True
    chosen = str(name or os.environ.get("OOD_LIB_DEVICE") or "auto")
    if chosen == "auto":
        chosen = next(kind for kind, found in present.items() if found)
    kind, colon, index = chosen.partition(":")
    check_choice("device", kind, present)
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if not present[kind] or (colon and not (index.isdecimal() and int(index) < count)):
        raise InputError(f"The device {chosen!r} is not available here. Use 'cpu' or 'auto'.")
    if chosen == "cuda" and SLOT in os.environ:
        return torch.device("cuda", int(os.environ[SLOT]) % count)
    return torch.device(chosen)


def memory_of(device: torch.device) -> int:
    """In bytes. Memory that a GPU shares with the processor is taken to be a small laptop's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return 8 * 2**30


def _chosen_precision() -> str:
    precision = os.environ.get("OOD_LIB_PRECISION") or "auto"
    check_choice("OOD_LIB_PRECISION", precision, ["auto", "float32", "bfloat16"])
    return precision


def precision_name(device: torch.device) -> str:
    """bfloat16 where it is native. Emulated, it is several times slower than float32."""
    if (precision := _chosen_precision()) != "auto":
        return precision
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        probe = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        is_native = device.type == "cpu" and probe()
    return "bfloat16" if is_native else "float32"


def prefers_int8(device: torch.device) -> bool:
    """For the backbones that have such a path."""
    return device.type == "cpu" and _chosen_precision() == "auto"


def can_use_bfloat16(device: torch.device) -> bool:
    """Even if only slowly."""
    return device.type == "cpu" or (device.type == "cuda" and torch.cuda.is_bf16_supported())


def layout_on(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but on MPS batch normalisation gets wrong gradients with it."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def laid_out(tensor: torch.Tensor, plain: bool = False) -> torch.Tensor:
    """Images in their device's layout unless ``plain``, and anything else in the default one."""
    if tensor.ndim == 4 and not plain and layout_on(tensor.device) == torch.channels_last:
        return tensor.contiguous(memory_format=torch.channels_last)
    # contiguous() leaves a grey image's strides, from which a convolution infers channels last.
    return tensor.contiguous().view(-1).view(tensor.shape)


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only CUDA is not waited for: on MPS such a copy may read memory that is freed by then."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def autocast(device: torch.device, enabled: bool = True) -> AbstractContextManager[Any]:
    if enabled and precision_name(device) == "bfloat16":
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


def wants_compiling() -> bool:
    """Off by default: it needs a compiler, and its warm-up outlasts a laptop's trainings."""
    choice = os.environ.get("OOD_LIB_COMPILE") or "0"
    check_choice("OOD_LIB_COMPILE", choice, ["0", "1"])
    return choice == "1"


def arithmetic_of(device: torch.device) -> list[Any]:
    """For cache keys: the choices that make the same work round differently."""
    return [device.type, precision_name(device), torch.__version__, wants_compiling()]


@contextmanager
def threads_for(network: torch.nn.Module, input_shape: Sequence[int]) -> Iterator[None]:
    """One thread for a small network, and no change for a large one.

    Threads wait for each other after every operation. A small network has so many short ones that
    it crawls as soon as another program holds a core. ``input_shape`` is one input's.
    """
    pixels = math.prod(input_shape[1:])
    work = sum(w.numel() * (pixels if w.ndim > 2 else 1) for w in network.parameters())
    before = torch.get_num_threads()
    torch.set_num_threads(1 if work < SMALL_NETWORK else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch for a block, and hand the caller's random state back afterwards."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    was_deterministic = torch.backends.cudnn.deterministic
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        if device is not None and device.type == "mps":
            torch.mps.manual_seed(seed)
        torch.backends.cudnn.deterministic = True
        try:
            yield
        finally:
            torch.backends.cudnn.deterministic = was_deterministic
