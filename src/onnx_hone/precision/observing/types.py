"""Inference knows no types behind an unknown operator or a function, but a run does."""

from __future__ import annotations

from onnx_ir import DataType, TensorType

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor


def learn_types(g: Editor, study: Study) -> None:
    """A tensor has the same type on every input."""
    untyped = [value for node in g.model.graph for value in node.outputs if value.name and value.type is None]
    if not untyped:
        return
    for _, run in study.recordings(g.model, [0], "Finding the types"):
        for value in (value for value in untyped if value in run):
            value.type = TensorType(DataType.from_numpy(run[value].dtype))
    infer_model(g.model)
