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
from ood_lib.detectors.shared.kernel_novelty import Novelty
from ood_lib.features import tuned
from ood_lib.features.backbones import Backbone
from ood_lib.features.texture import Balance
from ood_lib.screening.gate import Gate
from ood_lib.screening.kernel_scorer import KernelScorer
from ood_lib.screening.screen import KnownSide
from ood_lib.support.errors import InputError

FORMAT_VERSION, PRODUCER = 1, "ood_lib export"
OUTPUTS = {"score": TensorProto.FLOAT, "p_value": TensorProto.DOUBLE}
OUTPUTS |= {"predicted_class": TensorProto.INT64}
MOST_NUMBERS = 4 * 10**8  # of the known images' features; an ONNX file ends at 2 GB


def exported(side: KnownSide) -> bytes:
    scorer, backbone, classes = side.scorer, side.backbone, side.images.classes
    is_plain = backbone and (backbone.is_pixels or backbone.is_tunable)
    if not (isinstance(scorer, KernelScorer) and backbone and is_plain):
        raise InputError(
            "Only the default detector can be exported: kernel-reto on whole images, with DINOv2 "
            "or pixels. Serve any other with CalibratedDetector.score."
        )
    if side.images.vectors.size + side.images.tokens.size > MOST_NUMBERS:
        raise InputError("The known images do not fit into an ONNX file of 2 GB. Use fewer.")
    calibration, gate = scorer.prepared(side.images), scorer.gate
    if gate is None or not isinstance(gate.model, Novelty):
        raise InputError("An earlier release saved this detector. Save it anew with detect.")
    image = np.zeros((*backbone.shape, 3), np.uint8)
    features = torch.from_numpy(backbone.encode(image[None], torch.device("cpu")))
    front = backbone.graph() if backbone.is_tunable else _traced(_Pixels(backbone), image)
    head = _traced(_Judge(gate, gate.model, calibration), features)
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

    def __init__(self, gate: Gate, model: Novelty, calibration: Calibration) -> None:
        super().__init__()
        state = gate.balance.state()
        self.balance = Balance(**{name: torch.tensor(state[name]).float() for name in state})
        self.gate, self.model = gate, _solved(model)
        self.hidden, _, self.weights = (torch.tensor(each).double() for each in calibration)

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, ...]:
        novelty, best = self.model.judge(self.balance(features))  # type: ignore[arg-type]
        score = torch.maximum(novelty, self.gate.by_distance(features))
        at_least_as_high = (self.weights * (self.hidden >= score.double())).sum(0, keepdim=True)
        return score.float(), (1 + at_least_as_high) / (1 + self.weights.sum()), best


def _solved(regression: Novelty) -> Novelty:
    """ONNX solves no equations, so all that depends on the known images alone is done first."""
    solved = copy(regression)
    solved.judge(solved.vectors[:1])
    if solved.has_variance:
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
