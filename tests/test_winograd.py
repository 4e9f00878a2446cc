"""Both Winograd convolutions against PyTorch's direct one."""

import shutil
import sys

import pytest
import torch
from torch import nn

from ood_lib.models import winograd_kernel
from ood_lib.models.winograd import Convolution3x3, winograd

CAN_RUN = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
needs_kernel = pytest.mark.skipif(
    not (CAN_RUN and shutil.which("cc")), reason="the kernel needs Linux, AVX2 and a C compiler"
)


def derivatives(outputs, *of):
    first = torch.autograd.grad(outputs.sin().sum(), of, create_graph=True)
    second = [torch.autograd.grad(each.square().sum(), of, retain_graph=True) for each in first]
    return [outputs, *first, *second[0], *second[1]]


def assert_is_a_convolution(outputs, inputs, weight):
    direct = nn.functional.conv2d(inputs, weight, padding=1)
    assert not torch.equal(outputs, direct)  # or the direct one ran twice
    found = [derivatives(each, inputs, weight) for each in (outputs, direct)]
    for ours, expected in zip(*found, strict=True):
        assert (ours - expected).abs().max() < 2e-4 * expected.std()


def drawn(count, side, before, after):
    torch.manual_seed(0)
    return Convolution3x3(before, after), torch.randn(count, before, side, side, requires_grad=True)


@pytest.mark.parametrize("side", [4, 8, 16])
@pytest.mark.parametrize("after", [5, 64])
def test_the_layer_equals_the_direct_convolution_to_the_second_derivative(side, after):
    layer, inputs = drawn(3, side, 48, after)
    assert_is_a_convolution(layer(inputs), inputs, layer.weight)


@needs_kernel
@pytest.mark.parametrize(
    "shape", [(1, 4, 48, 16), (67, 4, 128, 128), (17, 8, 64, 128), (5, 16, 48, 64)]
)
def test_so_does_the_kernel_where_the_tiles_do_not_fill_its_blocks(shape):
    layer, inputs = drawn(*shape)
    outputs = winograd_kernel.Convolve.apply(inputs, layer.weight)
    assert_is_a_convolution(outputs, inputs, layer.weight)


@needs_kernel
def test_the_kernel_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    layer, inputs = drawn(17, 8, 48, 64)
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        outputs = winograd_kernel.Convolve.apply(inputs, layer.weight)
        found.append([outputs, *torch.autograd.grad(outputs, (inputs, layer.weight), outputs)])
    assert all(map(torch.equal, *found))


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_without_a_compiler_pytorch_does_the_work(monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(winograd_kernel, "library", winograd_kernel.library.__wrapped__)
    layer, inputs = drawn(2, 4, 48, 64)
    assert torch.equal(layer(inputs), winograd(inputs, layer.weight))


def test_images_with_other_channels_never_reach_the_kernel():
    with pytest.raises(RuntimeError):
        Convolution3x3(48, 64)(torch.zeros(2, 64, 4, 4))
