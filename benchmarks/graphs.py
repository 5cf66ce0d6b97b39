"""Measure a model file without onnx-hone: its nodes, and its results in ONNX Runtime."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

_NOT_COUNTED = ("Constant", "QuantizeLinear", "DequantizeLinear")


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from nodes(body)


def operators(path: Path) -> Counter[str]:
    """The nodes of each operator, in subgraphs too, without Constant, Q and DQ."""
    graph = onnx.load(path, load_external_data=False).graph
    return Counter(node.op_type for node in nodes(graph) if node.op_type not in _NOT_COUNTED)


def results(path: Path, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The outputs of an unoptimized run, in which every random node has the same seed."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    model = onnx.load(path, load_external_data=False)
    random = [node for node in nodes(model.graph) if node.op_type.startswith("Random")]
    if not random:
        return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)
    for node in random:
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
    onnx.load_external_data_for_model(model, str(path.parent))
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, Path(scratch, "seeded.onnx"))
        return ort.InferenceSession(Path(scratch, "seeded.onnx"), options).run(None, inputs)


def decibels(expected: list[np.ndarray], actual: list[np.ndarray]) -> float:
    """The least signal-to-noise ratio among the outputs."""

    def ratio(want: np.ndarray, got: np.ndarray) -> float:
        if want.shape != got.shape:
            return -np.inf
        noise = np.sum((want.astype(np.float64) - got) ** 2)
        return np.inf if noise == 0 else float(10 * np.log10(np.sum(want.astype(np.float64) ** 2) / noise))

    return min(ratio(want, got) for want, got in zip(expected, actual, strict=True))
