"""Say what is left that a browser will wait for, or cannot load."""

from __future__ import annotations

from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.targets.webgpu.assignment import Assignment
from onnx_hone.targets.webgpu.kernels import NEWEST_OPSET


@graph_pass(exactness=None)
def warn_of_copies_back(g: Editor) -> None:
    if g.opset > NEWEST_OPSET:
        g.journal.warn(f"onnxruntime-web loads opsets up to {NEWEST_OPSET}, and this model has {g.opset}.")
    if copies := list(Assignment(g.model).copies.values()):
        first, others = copies[0].reader, f" and at {len(copies) - 1} more" if len(copies) > 1 else ""
        g.journal.warn(f"The CPU waits for the GPU at node '{first.label}'{others}: {first.reason}.")
