"""DINOv2 with 8-bit matrix products, as a graph for ONNX Runtime: the default on a CPU.

Each image runs alone and is rounded by scales of its own, so its features cannot depend on its
batch. The graph is written straight from the weights, which needs no import of transformers.
Saved detectors depend on this rounding, so another one needs another name than "int8".

Without VNNI, OpenVINO and torchao are no faster than PyTorch. Dropping tokens in late layers gains
a sixth, but moves the features three times as far as this rounding does.
"""

from __future__ import annotations

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file

from ood_lib.models.pretrained import Weights, loading
from ood_lib.support.cache import cached
from ood_lib.support.errors import InputError

VERSION = 2
# Without VNNI, sums of products overflow at 127. One limit for all keeps detectors portable.
LARGEST_WEIGHT = 63
RUNTIMES_OWN = "com.microsoft"
OPSETS = {"": 18, RUNTIMES_OWN: 1}  # by domain; an exported file holds this graph, and shares them
CONTRIBUTED = ("DynamicQuantizeMatMul", "MultiHeadAttention", "Gelu")  # by ONNX Runtime


def can_tune(weights: Weights) -> bool:
    config = weights.settings()
    stored = config.get("dtype", config.get("torch_dtype"))
    kind = config.get("model_type"), config.get("hidden_act"), config.get("qkv_bias"), stored
    return kind == ("dinov2", "gelu", True, "float32") and not config.get("use_swiglu_ffn")


def load_runtime() -> Any:
    """ONNX Runtime, which would otherwise report to its makers and store a device id."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the runtime loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for the Windows builds that ignore the variable
    return onnxruntime


def encode(
    images: np.ndarray,
    weights: Weights,
    normalisation: Any,
    texture: bool = False,
    patches: bool = False,
    block: int | None = None,
) -> np.ndarray:
    """The class token and perhaps the texture, or with ``patches`` the tokens after ``block``."""
    depth, patch = (weights.settings()[key] for key in ("num_hidden_layers", "patch_size"))
    side, depth = images.shape[1] // patch, block_to_read(block, depth) if patches else depth
    session = _session(weights, weights.digest(), side, normalisation, depth, texture, patches)
    squares = images.reshape(-1, side, patch, side, patch, 3).swapaxes(2, 3)
    rows = squares.reshape(len(images), 1, side**2, -1).astype(np.float32)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # an image a thread scales best
        outputs = pool.map(lambda image: session.run(None, {"pixels": image})[0], rows)
        return np.stack([each.reshape((side, side, -1) if patches else -1) for each in outputs])


def graph_of(
    weights: Weights, size: int, normalisation: Any, texture: bool, is_rounded: bool
) -> Any:
    """As ``encode`` for a served file: from one uint8 image to its features, of shape (1, n)."""
    from onnx import TensorProto, helper, load_from_string

    depth, patch = (weights.settings()[key] for key in ("num_hidden_layers", "patch_size"))
    side, network = size // patch, _Dinov2(weights, is_rounded)
    rows = network.in_squares("image", side, patch)
    last = network.features(rows, side, normalisation, depth, texture, patches=False)
    model = load_from_string(network.serialised(network.flattened(last)))
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [size, size, 3])
    model.graph.input[0].CopyFrom(image)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def block_to_read(block: int | None, blocks: int) -> int:
    depth = math.ceil(blocks * 3 / 4) if block is None else block
    if not 1 <= depth <= blocks:
        raise InputError(f"block must be from 1 to {blocks}, not {block}.")
    return depth


def texture_blocks(blocks: int) -> list[int]:
    """A quarter, half and three quarters deep. The last block added nothing in development."""
    return [math.ceil(blocks * quarter / 4) for quarter in (1, 2, 3)]


@functools.lru_cache(maxsize=2)
def _session(weights: Weights, content: str, *shape: Any) -> Any:
    """The graph is cached: writing it would be a quarter of the time to score one image."""

    def build() -> dict[str, np.ndarray]:
        with loading(weights.folder):
            network = _Dinov2(weights)
            written = network.serialised(network.features("pixels", *shape))
        return {"graph": np.frombuffer(written, np.uint8)}

    graph = cached("models", ["graph", VERSION, content, *shape], build)["graph"].tobytes()
    onnxruntime = load_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with loading(weights.folder):
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class _Dinov2:
    """Each method adds its operations to the graph, and returns the name of its result."""

    def __init__(self, weights: Weights, is_rounded: bool = True) -> None:
        self.config, self.is_rounded = weights.settings(), is_rounded
        self.arrays = {
            name.removeprefix("dinov2."): array  # as a classifier saves them
            for file in weights.files()[1:]
            for name, array in load_file(file).items()
        }
        self.nodes: list[tuple[str, list[str], dict[str, Any]]] = []
        self.constants: dict[str, np.ndarray] = {}

    def in_squares(self, image: str, side: int, patch: int) -> str:
        squares = self._add("Reshape", image, [side, patch, side, patch * 3])
        rows = self._add(
            "Reshape", self._add("Transpose", squares, perm=[0, 2, 1, 3]), [1, side**2, -1]
        )
        return self._add("Cast", rows, to=1)  # to float32

    def flattened(self, features: str) -> str:
        return self._add("Flatten", features)

    def features(
        self, rows: str, side: int, normalisation: Any, depth: int, texture: bool, patches: bool
    ) -> str:
        pooled = texture_blocks(depth) if texture else []
        after = [self.embedded(rows, side, *np.array(normalisation, np.float32))]
        for layer in range(depth):
            needs_patches = patches or layer + 1 < depth or depth in pooled
            after.append(self.block(after[-1], layer, is_last=not needs_patches))
        if patches:
            return self.tokens(after[-1], 1, 1 + side**2)
        parts = [self._layer_norm(self.tokens(after[-1], 0, 1), *self._layer("layernorm"))]
        for block in pooled:
            parts += self.texture(self.tokens(after[block], 1, 1 + side**2))
        return self._add("Concat", *parts, axis=1)

    def texture(self, patches: str) -> list[str]:
        ones = np.ones(self.config["hidden_size"], np.float32)
        normed = self._layer_norm(patches, ones, 0 * ones)
        mean = self._add("ReduceMean", normed, [1])
        centred = self._add("Sub", normed, mean)
        variance = self._add("ReduceMean", self._add("Mul", centred, centred), [1])
        return [mean, self._add("Sqrt", variance)]

    def embedded(self, rows: str, side: int, mean: np.ndarray, deviation: np.ndarray) -> str:
        weight, bias = self._layer("embeddings.patch_embeddings.projection")
        weight = weight.transpose(0, 2, 3, 1) / deviation  # the pixels' normalisation is folded in
        bias = bias - (weight * mean).sum((1, 2, 3))
        positions = self.arrays["embeddings.position_embeddings"][0]
        grid = torch.from_numpy(positions[1:].T).unflatten(1, (math.isqrt(len(positions) - 1), -1))
        grid = torch.nn.functional.interpolate(grid[None], (side, side), mode="bicubic")
        patches = self._add("MatMul", rows, weight.reshape(len(weight), -1).T / 255)
        patches = self._add("Add", patches, bias + grid[0].flatten(1).T.numpy())
        first = self.arrays["embeddings.cls_token"] + positions[0]
        return self._add("Concat", first, patches, axis=1)

    def block(self, tokens: str, number: int, is_last: bool) -> str:
        name, width = f"encoder.layer.{number}", self.config["hidden_size"]
        parts = [self._layer(f"{name}.attention.attention.{p}") for p in ("query", "key", "value")]
        weight, bias = map(np.concatenate, zip(*parts, strict=True))
        three = self._normed(tokens, f"{name}.norm1", weight, bias)
        starts = range(0, 3 * width, width)
        query, key, value = (self._add("Slice", three, [at], [at + width], [2]) for at in starts)
        if is_last:  # only the class token is read
            query, tokens = self.tokens(query, 0, 1), self.tokens(tokens, 0, 1)
        heads = self.config["num_attention_heads"]
        mixed = self._add("MultiHeadAttention", query, key, value, num_heads=heads)
        tokens = self._added(tokens, mixed, name, "attention.output.dense", "layer_scale1")
        hidden = self._normed(tokens, f"{name}.norm2", *self._layer(f"{name}.mlp.fc1"))
        hidden = self._add("Gelu", hidden)
        return self._added(tokens, hidden, name, "mlp.fc2", "layer_scale2")

    def tokens(self, tokens: str, start: int, end: int) -> str:
        return self._add("Slice", tokens, [start], [end], [1])

    def serialised(self, output: str) -> bytes:
        from onnx import TensorProto, helper, numpy_helper

        nodes = []
        for at, (kind, inputs, settings) in enumerate(self.nodes):
            domain = RUNTIMES_OWN if kind in CONTRIBUTED else ""
            name = f"{kind} {at}"  # ONNX Runtime before 1.22 fails on unnamed nodes
            nodes.append(helper.make_node(kind, inputs, [str(at)], name, domain=domain, **settings))
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, None])]
            for name in ("pixels", output)
        )
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        versions = [helper.make_opsetid(*each) for each in OPSETS.items()]
        graph = helper.make_graph(nodes, "dinov2", next(ends), next(ends), constants)
        return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()

    def _normed(self, tokens: str, norm: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """A layer norm, then a linear layer. A few large channels would take up all the levels, so
        the two share each channel's size evenly (Xiao et al. 2023, "SmoothQuant")."""
        gain, shift = self._layer(norm)
        weight, bias = weight * gain, bias + weight @ shift
        share = np.square(weight).mean(0).clip(min=1e-16) ** 0.25
        normed = self._layer_norm(tokens, share, np.zeros_like(share))
        return self._linear(normed, weight / share, bias)

    def _added(self, tokens: str, branch: str, block: str, layer: str, scale: str) -> str:
        weight, bias = self._layer(f"{block}.{layer}")
        gain = self.arrays[f"{block}.{scale}.lambda1"]
        return self._add("Add", tokens, self._linear(branch, weight * gain[:, None], bias * gain))

    def _linear(self, tokens: str, weight: np.ndarray, bias: np.ndarray) -> str:
        if not self.is_rounded:
            return self._add("Add", self._add("MatMul", tokens, weight.T), bias)
        step = abs(weight).max(1).clip(min=1e-12) / LARGEST_WEIGHT
        rounded = np.rint(weight / step[:, None]).astype(np.int8).T
        return self._add("DynamicQuantizeMatMul", tokens, rounded, step, "", bias)

    def _layer_norm(self, tokens: str, gain: np.ndarray, shift: np.ndarray) -> str:
        epsilon = self.config["layer_norm_eps"]
        return self._add("LayerNormalization", tokens, gain, shift, epsilon=epsilon)

    def _layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.arrays[f"{name}.weight"], self.arrays[f"{name}.bias"]

    def _add(self, kind: str, *inputs: str | np.ndarray | list[int], **settings: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append((kind, names, settings))
        return str(len(self.nodes) - 1)

    def _constant(self, values: np.ndarray | list[int]) -> str:
        name = f"constant {len(self.constants)}"
        self.constants[name] = np.array(values, np.int64) if isinstance(values, list) else values
        return name
