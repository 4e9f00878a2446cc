"""The default detector as one ONNX file, which judges each image alone."""

from __future__ import annotations

import json
import logging
import warnings
from copy import copy
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, compose, helper
from torch import nn

from ood_lib.calibration import Calibration
from ood_lib.detectors.kernel_model import KernelModel
from ood_lib.detectors.kernel_novelty import Novelty
from ood_lib.errors import InputError
from ood_lib.features import tuned
from ood_lib.features.backbones import Backbone
from ood_lib.features.texture import Balance
from ood_lib.screening.scoring import KernelScorer

FORMAT_VERSION, PRODUCER = 1, "ood_lib export"
OUTPUTS = {"score": TensorProto.FLOAT, "p_value": TensorProto.DOUBLE}
OUTPUTS |= {"predicted_class": TensorProto.INT64}
MOST_NUMBERS = 4 * 10**8  # of the known images' features; an ONNX file ends at 2 GB


def exported(
    scorer: Any, backbone: Backbone | None, calibration: Calibration, classes: list[Any]
) -> bytes:
    is_default = isinstance(scorer, KernelScorer)
    if not (is_default and backbone and (backbone.is_pixels or backbone.is_tunable)):
        raise InputError(
            "Only the default detector can be exported: kernel-reto on whole images, with DINOv2 "
            "or pixels. Serve any other with CalibratedDetector.score."
        )
    if sum(each.vectors.numel() for each in scorer.model.regressions) > MOST_NUMBERS:
        raise InputError("The known images do not fit into an ONNX file of 2 GB. Use fewer.")
    image = np.zeros((*backbone.shape, 3), np.uint8)
    features = torch.from_numpy(backbone.encode(image[None], torch.device("cpu")))
    front = backbone.graph() if backbone.is_tunable else _traced(_Pixels(backbone), image)
    head = _traced(_Judge(scorer, calibration), features)
    model = _for_each_image(compose.add_prefix(front, "front/"), compose.add_prefix(head, "head/"))
    about = {"format_version": FORMAT_VERSION, "classes": classes, "side": backbone.size}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    return model.SerializeToString()


class _Pixels(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.preparation = backbone.preparation

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.preparation(image.permute(2, 0, 1)[None] / 255).flatten(1)


class _Judge(nn.Module):
    """From one image's features to its outputs, through the very code that the library runs."""

    def __init__(self, scorer: KernelScorer, calibration: Calibration) -> None:
        super().__init__()
        state = scorer.balance.state()
        self.balance = Balance(**{name: torch.tensor(state[name]).float() for name in state})
        self.regressions = list(map(_solved, scorer.model.regressions))
        self.cell_of = _Cell(scorer.model)
        self.hidden, _, self.weights = (torch.tensor(each).double() for each in calibration)

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        vectors: Any = self.balance(features)  # type: ignore[arg-type]
        scores, classes = zip(*(each.judge(vectors) for each in self.regressions), strict=True)
        cell = self.cell_of(vectors)
        score, best = torch.cat(scores)[cell], torch.cat(classes)[cell]
        at_least_as_high = (self.weights * (self.hidden >= score.double())).sum(0, keepdim=True)
        return score.float(), (1 + at_least_as_high) / (1 + self.weights.sum()), best


class _Cell(nn.Module):
    """The number of the regression that judges an image, as ``KernelModel`` finds it."""

    def __init__(self, model: KernelModel) -> None:
        super().__init__()
        self.normals, self.offsets = map(torch.tensor, (model.cells.normals, model.cells.offsets))
        self.sides = torch.tensor(model.cells.sides())
        self.known = list(map(torch.tensor, model.known_in_cells())) if len(model.sizes) else None

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        if len(self.sides) == 1:
            return torch.zeros(1, dtype=torch.int64)
        if self.known is not None:
            known, homes = self.known
            return homes[(known - vectors).square().sum(1).argmin(0, keepdim=True)]
        heights = vectors @ self.normals.T - self.offsets
        on_the_wrong_side = (self.sides * heights < 0).sum(1)
        return on_the_wrong_side.argmin(0, keepdim=True)


def _solved(regression: Novelty) -> Novelty:
    """ONNX solves no equations, so all that depends on the known images alone is done first."""
    solved = copy(regression)
    solved.judge(solved.vectors[:1])
    if solved.weights[0]:
        ridge = solved.regression = copy(solved.regression)
        inverse = ridge.explained(torch.eye(len(ridge.factor)))
        ridge.explained = lambda between: inverse @ between.T  # type: ignore[method-assign]
    return solved


def _traced(module: nn.Module, example: Any) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists what it does not need
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            (torch.as_tensor(example),),
            dynamo=True,
            opset_version=tuned.OPSETS[""],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return model


def _for_each_image(front: onnx.ModelProto, head: onnx.ModelProto) -> onnx.ModelProto:
    """One at a time, since the 8-bit products round by the range of what they are given."""
    join = [(front.graph.output[0].name, head.graph.input[0].name)]
    body = compose.merge_graphs(front.graph, head.graph, join)
    shape = [axis.dim_value for axis in body.input[0].type.tensor_type.shape.dim]
    columns = [f"{name}s" for name in OUTPUTS]
    nodes = [helper.make_node("Scan", ["images"], columns, "each", body=body, num_scan_inputs=1)]
    nodes += [helper.make_node("Squeeze", [f"{name}s", "second"], [name], name) for name in OUTPUTS]
    graph = helper.make_graph(
        nodes,
        "ood_lib",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", *shape])],
        [helper.make_tensor_value_info(name, kind, ["N"]) for name, kind in OUTPUTS.items()],
        [helper.make_tensor("second", TensorProto.INT64, [1], [1])],
    )
    versions = [helper.make_opsetid(*each) for each in tuned.OPSETS.items()]
    return helper.make_model(graph, opset_imports=versions, ir_version=10, producer_name=PRODUCER)
