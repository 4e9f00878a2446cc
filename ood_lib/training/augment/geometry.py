"""Changes of shape, for a whole batch with one setting per image.

Images are (N, C, H, W). Settings are tensors on the CPU. What comes into view is black. Signs,
centres and interpolation are those of torchvision's AutoAugment and RandomPerspective.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ood_lib.support.device import sent

X, Y = 0, 1


def translate(images: Tensor, pixels: Tensor, axis: int) -> Tensor:
    matrices = _identities(len(images))
    matrices[:, axis, 2] = -pixels
    return _warp(images, matrices, "nearest")


def shear(images: Tensor, slopes: Tensor, axis: int) -> Tensor:
    """Shear along an axis, about the top left corner."""
    matrices = _identities(len(images))
    matrices[:, axis, 1 - axis] = slopes
    return _warp(images, matrices, "nearest")


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    """Turn anticlockwise about the centre."""
    angles = degrees.deg2rad()
    turn = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)
    centre = torch.tensor([images.shape[3], images.shape[2]]) / 2
    matrices = _identities(len(images))
    matrices[:, :2, :2] = turn
    matrices[:, :2, 2] = centre - (turn * centre).sum(2)
    return _warp(images, matrices, "nearest")


def corners(height: int, width: int) -> Tensor:
    """(x, y) of the corner pixels, clockwise from the top left."""
    return torch.tensor([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])


def move_corners(images: Tensor, targets: Tensor) -> Tensor:
    """The change of perspective that takes the four corners to `targets`, (N, 4, 2)."""
    count, targets = len(images), targets.double()
    sources = corners(*images.shape[2:]).double()
    # Each corner gives two linear equations in the eight free entries of the homography.
    system = torch.zeros(count, 4, 2, 8, dtype=torch.float64)
    system[:, :, X, :3] = system[:, :, Y, 3:6] = functional.pad(sources, [0, 1], value=1)
    system[..., 6:] = -targets[..., None] * sources[:, None]
    entries = torch.linalg.solve(system.view(count, 8, 8), targets.reshape(count, 8, 1))
    forward = functional.pad(entries[..., 0], [0, 1], value=1).view(count, 3, 3)
    return _warp(images, forward.inverse(), "bilinear")


def _identities(count: int) -> Tensor:
    return torch.eye(3).repeat(count, 1, 1)


def _warp(images: Tensor, matrices: Tensor, interpolation: str) -> Tensor:
    """Each 3 by 3 matrix takes a point (x, y, 1) of the result to the point that it shows."""
    height, width = images.shape[2:]
    to_grid = matrices.new_tensor([[2 / width, 0, -1], [0, 2 / height, -1], [0, 0, 1]])
    # In doubles, which autocast leaves alone.
    matrices = (to_grid.double() @ matrices.double()).to(images.dtype)
    of_x, of_y, constant = sent(matrices, images.device)[..., None, None].unbind(2)
    x = torch.arange(width, device=images.device) + 0.5
    y = torch.arange(height, device=images.device)[:, None] + 0.5
    points = (of_x * x + constant) + of_y * y
    # A pixel on the horizon divides by zero.
    grid = (points[:, :2] / points[:, 2:]).nan_to_num_(2).clamp_(-2, 2).permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid, interpolation, align_corners=False)
