"""The provider follows the standard with a delay, so that in a new opset common operators have no kernel."""

from __future__ import annotations

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import op, walk
from onnx_hone.graph.schemas import signature, signature_of
from onnx_hone.interface.opset import convert
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.rules.forms.library import FORMS
from onnx_hone.targets.webgpu.assignment import Assignment
from onnx_hone.targets.webgpu.kernels import NEWEST_OPSET, has_opset

# Where kernels begin and end.
_CANDIDATES = (11, 19, 21, 23, 24, NEWEST_OPSET)


@graph_pass(exactness=EXACT)
def choose_gpu_opset(g: Editor) -> None:
    """Unless `--opset` is given, the model goes to the nearest opset in which its operators have WebGPU kernels."""
    if g.options.opset is not None:
        return
    waiting = list(filter(Assignment(g.model).waits, walk(g.model.graph)))

    def lacking(version: int) -> int:
        return len(waiting) + 1 if version > NEWEST_OPSET else sum(not has_opset(node, version) for node in waiting)

    for version in sorted(_CANDIDATES, key=lambda version: (lacking(version), abs(version - g.opset))):
        if lacking(version) < lacking(g.opset) and _converts(g, version):
            _convert(g, version)
            break


def _converts(g: Editor, version: int) -> bool:
    """A conversion that fails leaves its model half done, so it is tried on a copy, which shares the weights."""
    copy = g.model.clone()
    infer_model(copy)
    try:
        _convert(Editor(copy), version)
    except HoneError:
        return False
    return True


def _convert(g: Editor, version: int) -> None:
    """An operator that is newer than the opset, such as RMSNormalization, is spelled out first."""
    for node in g.begin_sweep():
        if not node.domain and signature_of(node) and not signature(node.op_type, version):
            any(g.attempt(form, node) for form in FORMS if op(node) in form.ops)
    g.settle()
    convert(g, version, "--target webgpu")
