"""The shapes of the classical models in `ai.onnx.ml` for which onnx infers no rank before its opset 3."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.shapes.handlers import Sizes, shape_of, shapes_of
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import shape
from onnx_hone.graph.nodes import attribute

_ML = "ai.onnx.ml"


def _rows(node: Node) -> Dim | None:
    """A list of features is one row."""
    sizes = shape(node.inputs[0])
    return {1: 1, 2: sizes[0]}.get(len(sizes)) if sizes else None


@shapes_of(f"{_ML}.TreeEnsembleClassifier")
def _trees(node: Node) -> list[Sizes]:
    labels = attribute(node, "classlabels_int64s", None) or attribute(node, "classlabels_strings")
    return [[_rows(node)], [_rows(node), len(labels)]]


@shapes_of(f"{_ML}.SVMClassifier")
def _support_vectors(node: Node) -> list[Sizes]:
    """It gives a score for each class or for each pair of them."""
    return [[_rows(node)], [_rows(node), None]]


@shape_of(f"{_ML}.LinearRegressor", f"{_ML}.SVMRegressor", f"{_ML}.TreeEnsembleRegressor")
def _regression(node: Node) -> Sizes:
    return [_rows(node), None]


@shape_of(f"{_ML}.Binarizer", f"{_ML}.Imputer", f"{_ML}.Normalizer", f"{_ML}.Scaler")
def _same(node: Node) -> Sizes:
    return shape(node.inputs[0])
