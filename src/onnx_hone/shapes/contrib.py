"""The output types and shapes of ONNX Runtime's own operators, as its ContribOperators.md defines them."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import DataType, Node

from onnx_hone.shapes.facts import shape
from onnx_hone.shapes.operators import Sizes, shape_of

# For each output: its type, or the index of an input of its type. The last entry stands for all later outputs.
CONTRIB_TYPES: dict[str, Callable[[Node], list[DataType | int | None]]] = {}

_ACTIVATIONS = [f"com.microsoft.{name}" for name in ("Gelu", "FastGelu", "BiasGelu", "QuickGelu")]
CONTRIB_TYPES.update(dict.fromkeys(_ACTIVATIONS, lambda _: [0]))


@shape_of(*_ACTIVATIONS)
def _same(node: Node) -> Sizes:
    return shape(node.inputs[0])
