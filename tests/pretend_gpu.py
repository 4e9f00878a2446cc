"""An Apple GPU played by the CPU. It computes true values, and refuses what a real one would."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

MPS = torch.device("mps")
INDEXING = ("__getitem__", "__setitem__")
MAY_MIX = ("copy_", "grad", "backward", "__set__", "_has_compatible_shallow_copy_type", *INDEXING)


def is_there(tensor):
    """The mark is on the storage, so views and ``parameter.data = ...`` carry it along."""
    return getattr(tensor.untyped_storage(), "is_there", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def placed(result):
    for tensor in tensors_in(result):
        assert tensor.dtype != torch.float64, "MPS has no float64"
        tensor.untyped_storage().is_there = True
    return result


class PretendGPU(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return MPS if is_there(args[0]) else function(*args)
        if name in ("to", "cpu"):
            return self.moved(*args, **kwargs) if name == "to" else self.moved(args[0], "cpu")
        if name != "_parse_to" and str(kwargs.get("device")) == "mps":
            return self.moved(function(*args, **kwargs | {"device": "cpu"}), MPS)
        given = tensors_in(args, kwargs)
        if not any(map(is_there, given)) or name in ("view_as", "expand_as"):
            return function(*args, **kwargs)
        self.operations += 1
        self.refuse(name, given, kwargs)
        result = function(*args, **kwargs)
        if name == "grad":  # each gradient lies where its input does
            pairs = zip(result, tensors_in(args[1]), strict=True)
            return tuple(placed(part) if is_there(source) else part for part, source in pairs)
        return result if name == "copy_" else placed(result)

    def moved(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            args = (MPS if is_there(args[0]) else "cpu", args[0].dtype, *args[1:])
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        goes_there = is_there(tensor) if device is None else device == MPS
        crosses = goes_there != is_there(tensor)
        assert not (crosses and non_blocking), "On MPS, a non-blocking copy can give garbage"
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout)
        return placed(result) if goes_there else result

    def refuse(self, name, given, kwargs):
        first = given[0]
        mixes = any(tensor.ndim and not is_there(tensor) for tensor in given)
        assert name in MAY_MIX or not mixes, f"{name} got tensors on two devices"
        assert name not in INDEXING or is_there(first), "A GPU's tensor indexes the CPU's"
        assert name not in ("numpy", "__array__") or kwargs.get("force"), "NumPy is on the CPU"
        assert name != "batch_norm" or first.is_contiguous(), "Wrong gradients with channels last"
        assert not kwargs.get("create_graph"), "MPS lacks second derivatives"
        assert kwargs.get("mode") != "area", "MPS resizes by area only where sizes divide"
        assert not kwargs.get("antialias"), "MPS lacks antialiasing, or its gradient"
