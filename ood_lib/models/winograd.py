"""3x3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

oneDNN's direct convolution already runs near a CPU's peak, so only less arithmetic is faster.
F(4x4, 3x3) turns each 6x6 tile into 36 numbers, for which the convolution is a matrix product.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn

from ood_lib.models import winograd_kernel

TILE_IN = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
FILTER_IN_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
TILE_OUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
# On larger maps, or with fewer channels, the transforms cost more than they save.
SIDES = (4, 8, 16)
FEWEST_CHANNELS = 48


@functools.cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of a whole row of the input, of a filter, and back to a whole row of the output."""
    with torch.inference_mode(False):
        tiles = side // 4
        into, back = torch.zeros(6, tiles, side + 2), torch.zeros(side, 6, tiles)
        for tile in range(tiles):
            into[:, tile, 4 * tile : 4 * tile + 6] = torch.tensor(TILE_IN)
            back[4 * tile : 4 * tile + 4, :, tile] = torch.tensor(TILE_OUT)
        filters = torch.tensor(FILTER_IN_24THS) / 24
        return into[:, :, 1:-1].flatten(0, 1), torch.kron(filters, filters), back.flatten(1)


def _on_both_axes(matrix: Tensor, planes: Tensor) -> Tensor:
    after, before = matrix.shape
    rows = (matrix @ planes.reshape(before, -1)).view(after, before, -1)
    return torch.bmm(matrix.expand(after, -1, -1), rows)


class _ToPlanes(torch.autograd.Function):
    """(N, C, H, W) to (H, W, N, C), or back. The gradient gets its input's layout."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, back: bool) -> Tensor:
        context.back = back
        layout = torch.channels_last if back else torch.contiguous_format
        return tensor.permute(2, 3, 0, 1).clone(memory_format=layout)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _ToPlanes.apply(gradient, not context.back), None


def winograd(inputs: Tensor, weight: Tensor) -> Tensor:
    """``conv2d(inputs, weight, padding=1)``, for a square whose side is a multiple of 4."""
    (count, before, side, _), after = inputs.shape, len(weight)
    into, filter_into, back = _transforms(side)
    filters = (filter_into @ _ToPlanes.apply(weight, False).view(9, -1)).view(6, 1, 6, after, -1)
    if side > 4:
        filters = filters.expand(-1, side // 4, -1, -1, -1)
    tiles = _on_both_axes(into, _ToPlanes.apply(inputs, False)).view(9 * side, -1, before)
    products = torch.bmm(tiles, filters.reshape(-1, after, before).mT)
    return _ToPlanes.apply(_on_both_axes(back, products).view(side, side, count, after), True)


class Convolution3x3(nn.Conv2d):
    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, after, 3, padding=1, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        pays = (
            inputs.device.type == "cpu"
            and inputs.dtype == torch.float32
            and inputs.shape[2] == inputs.shape[3] in SIDES
            and self.in_channels >= FEWEST_CHANNELS
            and not torch.is_autocast_enabled("cpu")  # bfloat16 is too coarse for the transforms
            and not torch.compiler.is_compiling()
        )
        if pays and winograd_kernel.serves(inputs, self.weight):
            return winograd_kernel.Convolve.apply(inputs, self.weight)
        return winograd(inputs, self.weight) if pays else super().forward(inputs)
