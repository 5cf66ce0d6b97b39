"""Work out the facts of every value from the graph's inputs and constants."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Graph, Node, TensorType, Value

from onnx_hone.analysis.shapes import images, ml, operators  # noqa: F401  These fill HANDLERS.
from onnx_hone.analysis.shapes.contents import FOLLOWED, contents
from onnx_hone.analysis.shapes.contrib import CONTRIB_TYPES
from onnx_hone.analysis.shapes.handlers import HANDLERS, Sizes
from onnx_hone.analysis.shapes.standard import infer_with_onnx
from onnx_hone.errors import Unproved
from onnx_hone.graph import dims
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import INDEX_TYPES, MOST_ELEMENTS, facts, maybe_shape, set_constant, shape, static_shape
from onnx_hone.graph.kinds import CONTROL_FLOW
from onnx_hone.graph.nodes import DQ, Q, attribute, maybe_input, op, positive, subgraphs
from onnx_hone.graph.schemas import signature_of

# In a model's `meta`: the names of input dimensions at which the original was proved to fail if they are 0.
NONZERO_NAMES = "onnx_hone.nonzero_names"
_FOLLOWED_TYPES = (*INDEX_TYPES, DataType.BOOL)
_MOST_LOOP_PASSES = 3
_CONSTANT_FORMS = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}


def infer_model(model: ir.Model) -> None:
    nonzero = model.meta.get(NONZERO_NAMES, ())
    for value in model.graph.inputs:
        facts(value).tensor = facts(value).array = None
        if value.const_value is not None and model.ir_version < 4:
            set_constant(value, value.const_value)
        elif value.shape is not None and type(value.type) is TensorType:
            sizes = declared_sizes(value)
            _set_shape(value, [dims.named(size, size in nonzero) if isinstance(size, str) else size for size in sizes])
    _infer_graph(model.graph)


def _infer_graph(graph: Graph) -> None:
    for value in graph.initializers.values():
        if value.const_value is not None and not value.is_graph_input():
            set_constant(value, value.const_value)
    for node in graph:
        infer(node)


def infer(node: Node) -> None:
    """Set the type, shape and contents of the node's outputs from those of its inputs."""
    name = op(node)
    if name == "Constant":
        return _infer_constant(node)
    if name in CONTROL_FLOW or (node.domain and subgraphs(node)):
        return _infer_control_flow(node)
    typed = _infer_types(node, name)
    shapes: Any = None
    if name in HANDLERS:
        try:
            shapes = HANDLERS[name](node)
        except (Unproved, IndexError):  # A node in a branch that is never taken may be invalid.
            shapes = None
    if shapes is None or not typed:
        answers = infer_with_onnx(node)
        for value, (type_, _) in zip(node.outputs, answers, strict=False):
            value.type = type_ or value.type
        shapes = shapes or [sizes for _, sizes in answers]
    for index, value in enumerate(node.outputs):
        _set_shape(value, shapes[index] if index < len(shapes) else None)
    if name in FOLLOWED:
        _infer_contents(node)
    return None


def _set_shape(value: Value, sizes: Sizes | None) -> None:
    known = facts(value)
    known.elements = None
    if sizes is None or type(value.type) not in (TensorType, type(None)):
        known.shape = None
    elif all(size is not None and dims.lower(size) >= 0 for size in sizes):
        known.shape = tuple(sizes)  # type: ignore[arg-type]
    else:
        known.shape = tuple(
            known.unknown(axis) if size is None or dims.upper(size) < 0 else dims.as_size(size)
            for axis, size in enumerate(sizes)
        )


def _infer_contents(node: Node) -> None:
    for index, value in enumerate(node.outputs):
        if value.dtype in _FOLLOWED_TYPES:
            with contextlib.suppress(Unproved, ValueError):
                if math.prod(static_shape(value)) <= MOST_ELEMENTS:
                    facts(value).elements = contents(node, index)


def _infer_types(node: Node, name: str) -> bool:
    """Whether every output's type was found."""
    sources: Any = _special_types(node, name)
    if sources is None:
        signature = signature_of(node)
        sources = signature.output_types if signature else ()
    found = bool(sources)
    for index, value in enumerate(node.outputs if sources else ()):
        source = sources[min(index, len(sources) - 1)]
        if isinstance(source, DataType):
            if type(value.type) is not TensorType or value.dtype != source:
                value.type = TensorType(source)
        elif source is not None and (like := maybe_input(node, source)) is not None and like.type is not None:
            if value.type != like.type:
                value.type = TensorType(like.type.dtype) if type(like.type) is TensorType else like.type
        else:
            found = False
    return found


def _special_types(node: Node, name: str) -> list[DataType | int | None] | None:
    """Output types that the standard's type constraints do not settle."""
    if name == "Cast":
        return [DataType(attribute(node, "to"))]
    if name == "ConstantOfShape":
        return [attribute(node, "value").dtype if "value" in node.attributes else DataType.FLOAT]
    if name in (Q, DQ) and (declared := attribute(node, "output_dtype", 0)):
        return [DataType(declared)]
    if name == Q:
        return [DataType.UINT8 if maybe_input(node, 2) is None else 2]
    if name == DQ:
        return [1]
    return CONTRIB_TYPES[name](node) if name in CONTRIB_TYPES else None


def _infer_constant(node: Node) -> None:
    value = node.outputs[0]
    for name, attr in node.attributes.data.items():
        if name == "value":
            set_constant(value, attr.value)
        elif name in _CONSTANT_FORMS and facts(value).tensor is None:
            set_constant(value, ir.Tensor(np.array(attr.value, _CONSTANT_FORMS[name])))
        elif name in ("value_string", "value_strings"):
            value.type = TensorType(DataType.STRING)


def _infer_control_flow(node: Node) -> None:
    """A body's declared shapes are not trusted, and a loop may change the shape of what it carries."""
    bodies = subgraphs(node)
    if op(node) in ("Loop", "Scan"):
        for inner, outer in zip(reversed(bodies[0].inputs), reversed(node.inputs), strict=False):
            inner.type = inner.type or (outer.type if outer else None)
        _infer_scanned(node, bodies[0])
        _infer_loop(node, bodies[0])
    else:
        for body in bodies:
            _infer_graph(body)
    if op(node) == "If":
        for value, *results in zip(node.outputs, *(body.outputs for body in bodies), strict=False):
            value.type = results[0].type or results[1].type or value.type
            _set_shape(value, _common(*map(maybe_shape, results)))


def _common(a: Sizes | None, b: Sizes | None) -> Sizes | None:
    """What is known of a tensor that has one of these shapes."""
    if a is None or b is None or len(a) != len(b):
        return None
    return [x if x == y else None for x, y in zip(a, b, strict=True)]


def _infer_loop(node: Node, body: Graph) -> None:
    """A carried value keeps the sizes that it starts with and that the body, given those, hands on."""
    skipped = 2 if op(node) == "Loop" else 0
    for counter in body.inputs[:1] if skipped else ():  # ONNX Runtime makes it a scalar only if it is declared as one.
        _set_shape(counter, () if counter.shape is not None and not len(counter.shape) else None)
    count = len(node.inputs) - skipped - attribute(node, "num_scan_inputs", 0)
    carried = list(zip(body.inputs[skipped:][:count], body.outputs[skipped // 2 :], node.outputs, strict=False))
    assumed: list[Sizes | None] = [maybe_shape(value) for value in node.inputs[skipped:][: len(carried)]]
    for attempt in range(_MOST_LOOP_PASSES):
        if attempt == _MOST_LOOP_PASSES - 1 or (op(node) == "Scan" and (node.version or 0) < 9):
            assumed = [None] * len(carried)
        for (inner, _, _), sizes in zip(carried, assumed, strict=True):
            _set_shape(inner, sizes)
        _infer_graph(body)
        kept = [_common(sizes, maybe_shape(result)) for sizes, (_, result, _) in zip(assumed, carried, strict=True)]
        if kept == [sizes if sizes is None else list(sizes) for sizes in assumed]:
            break
        assumed = kept
    for value, result in zip(reversed(node.outputs), reversed(body.outputs), strict=False):
        value.type = result.type or value.type
    for (_, _, outer), sizes in zip(carried, assumed, strict=True):
        _set_shape(outer, sizes)


def _infer_scanned(node: Node, body: Graph) -> None:
    if op(node) != "Scan" or (node.version or 0) < 9:
        return
    count = attribute(node, "num_scan_inputs")
    axes = attribute(node, "scan_input_axes", [0] * count)
    for inner, outer, axis in zip(body.inputs[-count:], node.inputs[-count:], axes, strict=False):
        with contextlib.suppress(Unproved):
            sizes = list(shape(outer))
            del sizes[positive(axis, len(sizes))]
            _set_shape(inner, sizes)
