"""Exports a model under the contract in docs/models.md, and checks the export through ONNX Runtime."""

import hashlib
import json
import logging
import warnings
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

METADATA_KEY = "flowseer"
TOLERANCE = 1e-5


@dataclass
class Card:
    name: str
    task: str
    window_seconds: int
    context: int
    steps: int
    training_data: str
    scores: dict[str, float]
    definitions: dict[str, Any] | None = None
    cutoffs: list[float] = field(default_factory=list)
    contract: int = 1


def export(model: nn.Module, card: Card, inputs: dict[str, Tensor], outputs: list[str], folder: Path) -> Path:
    """Writes `<task>.onnx`. The first of `inputs` has the batch axis; they should be real cases."""
    model.eval()
    shapes = [{0: "batch"}] + [None] * (len(inputs) - 1)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The exporter notes source paths and stack traces on everything.
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    digest = hashlib.sha256(graph.SerializeToString() + str(card.cutoffs).encode()).hexdigest()[:8]
    named = replace(card, name=f"{card.name}-{digest}")
    onnx.helper.set_model_props(proto, {METADATA_KEY: json.dumps(asdict(named))})

    content = proto.SerializeToString()
    # A rate's rounding error grows with the counts, as a 32-bit float's does.
    difference = largest_difference(model, content, inputs, relative=card.task == "rates")
    if not difference <= TOLERANCE:
        raise ValueError(f"ONNX Runtime and PyTorch differ by {difference:.2g} on {card.name}")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{card.task}.onnx"
    path.write_bytes(content)
    return path


def largest_difference(
    model: nn.Module, exported: bytes, inputs: dict[str, Tensor], relative: bool = False
) -> float:
    """Between PyTorch and ONNX Runtime. `relative` divides by the row's largest count, if above 1."""
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    found = np.hstack(session.run(None, {name: values.numpy() for name, values in inputs.items()}))
    with torch.no_grad():
        result = model(*inputs.values())
    expected = torch.hstack(result if isinstance(result, tuple) else (result,)).numpy()
    size = inputs["counts"].numpy().max(axis=1, keepdims=True).clip(1) if relative else 1
    return float((np.abs(found - expected) / size).max())
