"""Tell whether a new node is valid and has a kernel, if possible without asking the back end, which is slow."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnx_ir import DataType, Node

from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import DQ, Q, inputs, op, opset
from onnx_hone.graph.schemas import MICROSOFT, forbidden_type, signature_of

_VARIADICS_BROADCAST = 8
_ANY_TYPE = frozenset(("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))


class Kernels:
    def __init__(self, nodes: Iterable[Node], has_kernel: Callable[[Node], bool]) -> None:
        """Whoever runs the model has the kernels of its own nodes."""
        self._known, self._has_kernel = set(map(_kernel, nodes)), has_kernel

    def allow(self, node: Node, visited: Node) -> bool:
        """A standard operator needs no kernel where the visited node has none either."""
        if node.domain not in ("", MICROSOFT):  # Its kernel is for the user to bring.
            return True
        if forbidden_type(node) or _broadcasts_too_early(node):
            return False
        kernel = _kernel(node)
        leading_type = kernel[2][:1]
        if kernel in self._known or (op(node) in _ANY_TYPE and all(map(_can_be_moved, leading_type))):
            return True
        is_standard = signature_of(node) is not None and not node.domain
        if is_standard and op(node) not in (Q, DQ) and set(leading_type) <= {DataType.FLOAT}:
            return True
        if self._has_kernel(node) or (is_standard and op(visited) != "Constant" and not self._has_kernel(visited)):
            self._known.add(kernel)
            return True
        return False


def _broadcasts_too_early(node: Node) -> bool:
    is_early = op(node) in ("Max", "Mean", "Min", "Sum") and opset(node) < _VARIADICS_BROADCAST
    shapes = {maybe_shape(value) for value in inputs(node)} if is_early else ()
    return len(shapes) > 1 or (None in shapes and len(set(inputs(node))) > 1)


def _kernel(node: Node) -> tuple[str, str, tuple[DataType | None, ...]]:
    """What picks a runtime's kernel. Where's first input is always boolean, so its second leads."""
    operands = inputs(node)[1:] if node.op_type == "Where" else inputs(node)
    types = tuple(dict.fromkeys(value.dtype for value in (*operands, *node.outputs)))
    return node.domain, node.op_type, types


def _can_be_moved(kind: DataType | None) -> bool:
    """ONNX Runtime lacks some of those kernels for 8-bit floats and for types narrower than a byte."""
    return kind == DataType.STRING or bool(kind and kind.bitwidth >= (16 if kind.is_floating_point() else 8))
