"""From the gradient of a node's outputs to that of its inputs.

Only estimates of noise depend on these, and no result. So an operator that is not listed here is assumed to pass on the
signal-to-noise ratio of its inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.analysis.units import data_inputs
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import Array, is_constant, is_float
from onnx_hone.graph.kinds import MOVEMENT, RESHAPES, UNARY
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, op, subgraphs, walk
from onnx_hone.precision.observing.fused_gradients import FUSED, Gradients, attention_gradients
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.precision.observing.windows import Windows

_Backward = Callable[[Node, Array, Recording], Gradients]

_BACKWARD: dict[str, _Backward] = {}
_SMALL_STEP = np.float32(0.01)
STEEPEST = 1e14  # So that sums of squares fit a float32.
_LARGEST_EXACT_INDEX = 1 << 24


def input_gradients(node: Node, outputs: Gradients, run: Recording, rng: np.random.Generator) -> dict[int, Array]:
    """By the input's position."""
    found: Gradients | None = None
    with np.errstate(all="ignore"):
        if op(node) == "Split":
            found = _split(node, outputs, run)
        elif op(node) in FUSED:
            found = attempt(FUSED[op(node)], node, outputs, run)
        elif op(node) in _BACKWARD and outputs[0] is not None and outputs[0].size:
            found = attempt(_BACKWARD[op(node)], node, outputs[0], run)
        if found is None:
            found = _keeping_the_ratio(node, outputs, run, rng)
    pairs = enumerate(zip(node.inputs, found, strict=False))
    return {index: _finite(gradient) for index, (value, gradient) in pairs if gradient is not None and is_float(value)}


def captured_gradients(node: Node, outputs: Gradients, run: Recording, rng: np.random.Generator) -> dict[Value, Array]:
    """Of the computed floats that the node's subgraphs read from its own graph."""
    read = dict.fromkeys(value for body in subgraphs(node) for inner in walk(body) for value in inputs(inner))
    outer = [x for x in read if x.graph is node.graph and is_float(x) and not is_constant(x) and x in run]
    with np.errstate(all="ignore"):
        return {x: _finite(_noise_like(run[x], _effect(node, outputs, run), rng)) for x in outer}


def _finite(gradient: Array) -> Array:
    gradient = np.asarray(gradient, np.float32)
    if gradient.min(initial=0) > -STEEPEST and gradient.max(initial=0) < STEEPEST:
        return gradient
    return np.nan_to_num(gradient, posinf=0, neginf=0).clip(-STEEPEST, STEEPEST)


def _keeping_the_ratio(node: Node, outputs: Gradients, run: Recording, rng: np.random.Generator) -> Gradients:
    effect, data = _effect(node, outputs, run), [x for x in data_inputs(node) if x in run]
    return [_noise_like(run[x], effect, rng) if x in data else None for x in node.inputs]


def _effect(node: Node, outputs: Gradients, run: Recording) -> float:
    pairs = zip(node.outputs, outputs, strict=True)
    return sum(np.square(g).sum() * np.square(run[y]).mean() for y, g in pairs if g is not None and g.size)


def _noise_like(x: Array, effect: float, rng: np.random.Generator) -> Array:
    return rng.standard_normal(x.shape, np.float32) * np.sqrt(effect / np.square(x).sum())


def _backward(*operators: str) -> Callable[[_Backward], _Backward]:
    def register(function: _Backward) -> _Backward:
        _BACKWARD.update(dict.fromkeys(operators, function))
        return function

    return register


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1 != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


@_backward(*UNARY, "com.microsoft.Gelu", "com.microsoft.QuickGelu")
def _unary(node: Node, gradient: Array, run: Recording) -> Gradients:
    x, *parameters = (run[value] for value in inputs(node))
    y = run[node.outputs[0]]
    match op(node):
        case "Cast" | "Ceil" | "Floor" | "Identity" | "Round":
            return [gradient]
        case "Relu":
            return [gradient * (y > 0)]
        case "Sqrt":
            return [gradient / (2 * y)]
        case "Log":
            return [gradient / x]
        case "Reciprocal":
            return [-gradient * y * y]
    return [gradient * (run_node(node, [x + _SMALL_STEP, *parameters])[0] - y) / _SMALL_STEP]


@_backward("Add", "Sum", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Where")
def _broadcasting(node: Node, gradient: Array, run: Recording) -> Gradients:
    def of_input(index: int) -> Array:
        first, second, result = node.inputs[0], maybe_input(node, 1), node.outputs[0]
        match op(node), index:
            case "Sub", 1:
                return -gradient
            case "Mul", _:
                return gradient * run[node.inputs[1 - index]]
            case "Div", _:
                return gradient / run[second] * (-run[result] if index else 1)
            case "Pow", 0:
                return gradient * run[second] * run[first] ** (run[second] - 1)
            case "Pow", 1:
                return gradient * run[result] * np.log(np.abs(run[first]))
            case "Max" | "Min", _:
                return gradient * (run[node.inputs[index]] == run[result])
            case "PRelu", _:
                return gradient * (np.minimum(run[first], 0) if index else np.where(run[first] > 0, 1, run[second]))
            case "Where", _:
                return gradient * (run[first] == (index == 1))
        return gradient

    return [_summed_to(of_input(i), run.shape(x)) if is_float(x) else None for i, x in enumerate(node.inputs)]


@_backward(*MOVEMENT - {"Identity"}, "Pad", "Resize")
def _movement(node: Node, gradient: Array, run: Recording) -> Gradients:
    if is_constant(node.inputs[0]):
        return []
    shape = run.shape(node.inputs[0])
    if op(node) in RESHAPES:
        return [gradient.reshape(shape)]
    if op(node) == "Transpose":
        return [gradient.transpose(np.argsort(attribute(node, "perm", None) or range(len(shape))[::-1]))]
    count = math.prod(shape)
    require(count < _LARGEST_EXACT_INDEX, "a float32 cannot number its elements")
    require(op(node) != "Resize" or attribute(node, "mode") == "nearest", "it mixes elements")
    numbered = np.arange(1, count + 1, dtype=np.float32).reshape(shape)
    sources = run_node(node, [numbered, *(run[value] for value in inputs(node)[1:])])[0].clip(0, count)
    return [np.bincount(sources.astype(np.intp).ravel(), gradient.ravel(), count + 1)[1:].reshape(shape)]


def _split(node: Node, outputs: Gradients, run: Recording) -> Gradients:
    pairs = zip(node.outputs, outputs, strict=True)
    parts = [np.zeros(run.shape(value), np.float32) if gradient is None else gradient for value, gradient in pairs]
    return [np.concatenate(parts, attribute(node, "axis"))]


@_backward("Concat")
def _concat(node: Node, gradient: Array, run: Recording) -> Gradients:
    axis = attribute(node, "axis")
    return [*np.split(gradient, np.cumsum([run.shape(value)[axis] for value in node.inputs[:-1]], dtype=int), axis)]


@_backward("MatMul", "Gemm")
def _product(node: Node, gradient: Array, run: Recording) -> Gradients:
    flags = [attribute(node, name, 0) for name in ("transA", "transB")]
    a, b = (run[value].T if flag else run[value] for value, flag in zip(node.inputs, flags, strict=False))
    require(min(a.ndim, b.ndim) >= 2, "an operand is a vector")
    scaled = gradient * attribute(node, "alpha") if op(node) == "Gemm" else gradient
    found = [
        _summed_to(scaled @ b.swapaxes(-1, -2), a.shape),
        None if is_constant(node.inputs[1]) and b.ndim == 2 else _summed_to(a.swapaxes(-1, -2) @ scaled, b.shape),
    ]
    added = [_summed_to(gradient * attribute(node, "beta"), run.shape(value)) for value in inputs(node)[2:]]
    return [*(g.T if flag and g is not None else g for g, flag in zip(found, flags, strict=True)), *added]


@_backward("com.microsoft.MultiHeadAttention")
def _attention(node: Node, gradient: Array, run: Recording) -> Gradients:
    require(len(inputs(node)) == 3 and not attribute(node, "unidirectional", 0), "it has a mask, a bias or a cache")
    rows, heads = [*(run[value] for value in inputs(node)), gradient], attribute(node, "num_heads")
    require(all(part.ndim == 3 for part in rows), "its heads are apart already")
    query, key, value, of_result = (part.reshape(*part.shape[:2], heads, -1).swapaxes(1, 2) for part in rows)
    found = attention_gradients(query, key, value, of_result, attribute(node, "scale", 0) or query.shape[-1] ** -0.5)
    return [part.swapaxes(1, 2).reshape(like.shape) for part, like in zip(found, rows, strict=False)]


@_backward("Conv")
def _conv(node: Node, gradient: Array, run: Recording) -> Gradients:
    require(is_constant(node.inputs[1]), "its weight needs a gradient too")
    weight, shape, groups = run[node.inputs[1]], run.shape(node.inputs[0]), attribute(node, "group")
    grouped = gradient.reshape(shape[0], groups, len(weight) // groups, -1)
    taps = np.ascontiguousarray(
        weight.reshape(groups, len(weight) // groups, weight.shape[1], -1).transpose(3, 0, 2, 1)
    )
    parts = ((tap @ grouped).reshape(*shape[:2], *gradient.shape[2:]) for tap in taps)
    return [Windows(node, weight.shape[2:], shape, gradient.shape).sum_back(parts)]


@_backward("AveragePool", "MaxPool")
def _pool(node: Node, gradient: Array, run: Recording) -> Gradients:
    x, y = run[node.inputs[0]], run[node.outputs[0]]
    # With `ceil_mode`, exporters make a global pool of a kernel that is far larger than the input.
    kernel = np.minimum(
        attribute(node, "kernel_shape"), np.add(x.shape[2:], max(attribute(node, "pads", [0])))
    ).tolist()
    windows, count = Windows(node, kernel, x.shape, y.shape), math.prod(kernel)
    if op(node) == "AveragePool":
        return [windows.sum_back([gradient / count] * count)]
    winners = [view == y for view in windows.views(x, -math.inf)]
    share = gradient / sum(winners, np.float32(0))
    return [windows.sum_back(share * is_winner for is_winner in winners)]


@_backward("GlobalAveragePool", "GlobalMaxPool", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
def _reduction(node: Node, gradient: Array, run: Recording) -> Gradients:
    x, y, axes = run[node.inputs[0]], run[node.outputs[0]], maybe_input(node, "axes")
    if y.ndim < x.ndim:
        dropped = tuple(attribute(node, "axes", ()) if axes is None else run[axes].tolist()) or tuple(range(x.ndim))
        y, gradient = np.expand_dims(y, dropped), np.expand_dims(gradient, dropped)
    match op(node):
        case "ReduceL2":
            return [gradient * x / y]
        case "GlobalMaxPool" | "ReduceMax" | "ReduceMin":
            return [gradient * (x == y)]
    return [np.broadcast_to(gradient * (1 if op(node) == "ReduceSum" else y.size / max(x.size, 1)), x.shape)]


@_backward("Softmax", "LogSoftmax")
def _softmax(node: Node, gradient: Array, run: Recording) -> Gradients:
    y, axis = run[node.outputs[0]], attribute(node, "axis")
    if op(node) == "LogSoftmax":
        return [gradient - np.exp(y) * gradient.sum(axis, keepdims=True)]
    found = gradient - (gradient * y).sum(axis, keepdims=True)
    found *= y
    return [found]


@_backward("InstanceNormalization", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _norm(node: Node, gradient: Array, run: Recording) -> Gradients:
    x, gain = run[node.inputs[0]], run[node.inputs[1]]
    if op(node) == "InstanceNormalization":
        axes, spread = tuple(range(2, x.ndim)), gain.reshape(-1, *[1] * (x.ndim - 2))
    else:
        axes, spread = tuple(range(attribute(node, "axis", -1) % x.ndim, x.ndim)), gain
    scaled = gradient * spread
    if op(node) in ("InstanceNormalization", "LayerNormalization"):
        x, scaled = x - x.mean(axes, keepdims=True), scaled - scaled.mean(axes, keepdims=True)
    deviation = np.sqrt(np.square(x).mean(axes, keepdims=True) + attribute(node, "epsilon", 1e-5))
    unit = x / deviation
    of_x = (scaled - unit * (scaled * unit).mean(axes, keepdims=True)) / deviation
    return [of_x, _summed_to(gradient * unit, spread.shape).reshape(gain.shape)]
