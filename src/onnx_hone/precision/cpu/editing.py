"""An edit that its pass cannot do without."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import Node

from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import label
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement


def replace(g: Editor, node: Node, build: Callable[[], Replacement]) -> None:
    """Factors are right only once both sides have them, so it is no step of its own, and a refusal is an error."""
    if not g.rewrite(node, build, is_step=False) and not g.journal.is_exhausted:
        avoided = ", or leave out --avoid" if g.options.avoid else ""
        raise HoneError(f"--precision: node '{label(node)}' cannot be quantized. Name it in --keep-float{avoided}")
