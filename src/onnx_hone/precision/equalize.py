"""Move a factor for each channel from a product's input into its weight, so that neither has outliers.

This is SmoothQuant and cross-layer equalization in one. Each input gets the factors with the least estimated noise.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import is_read_only_by, use_count
from onnx_hone.graph.facts import Array, is_constant, maybe_shape, shape, static_shape
from onnx_hone.graph.kinds import RESHAPES, names
from onnx_hone.graph.nodes import inputs, op, operand
from onnx_hone.precision.observing.trace import backwards
from onnx_hone.precision.products import Product, products_of
from onnx_hone.precision.study import Study, spread
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement

_MOST_SAMPLES = 16
_STRENGTHS = (0, 0.25, 0.5, 0.75, 1)
# A channel that was quiet on a few samples may not be on others.
_QUIETEST = 0.5
# A Mul must take away this share of its products' noise, and of the whole model's.
_LEAST_OWN_GAIN, _LEAST_TOTAL_GAIN = 0.3, 0.01
_KEEP_A_FACTOR = names("AveragePool GlobalAveragePool LeakyRelu MaxPool Relu")
_FURTHEST_BACK = 8

# A constant input of a node, and the axis of it that has the channels, counted from the back.
Slot = tuple[Node, int, int]


@dataclass(frozen=True)
class Resolution:
    """How many steps lie between 0 and the greatest value. None for what is not quantized."""

    weights: float
    activations: float | None
    # Of what a new Mul returns. It gains the activations nothing if its own input has as few bits.
    behind_mul: float | None
    may_add_muls: bool = True


class _Input:
    """The statistics of one tensor that products read, for each channel."""

    def __init__(self, readers: list[Product]) -> None:
        self.readers = readers
        channels = _weights_by_channel(readers[0]).shape[0] * _weights_by_channel(readers[0]).shape[1]
        self.peaks, self.energies, self.powers = np.zeros((3, channels))
        self.output_powers = {product: np.zeros(product.outputs) for product in readers}
        self._rows = 0

    def add(self, product: Product, x: Array, gradient: Array, output_gradient: Array) -> None:
        x, squares = product.by_position(x), np.square(product.by_position(gradient))
        x = x[squares.any(1)]
        self.peaks = np.maximum(self.peaks, np.abs(x).max(0, initial=0))
        self.energies += (np.square(x).sum(0) - self.energies * len(x)) / max(self._rows + len(x), 1)
        self._rows += len(x)
        self.powers += squares.sum(0)
        self.output_powers[product] += np.square(product.by_position(output_gradient)).sum(0)

    def best_factors(self, weight_steps: float, activation_steps: float | None) -> tuple[Array, float, float]:
        """What to divide the input by, with the noise before and after."""
        weights = [_weights_by_channel(product) for product in self.readers]

        def noise(factors: Array) -> float:
            total = 0.0
            for product, weight in zip(self.readers, weights, strict=True):
                steps = (weight * factors.reshape(product.groups, -1, 1)).max(1) / weight_steps
                energy = (self.energies / factors**2).reshape(product.groups, -1).sum(1, keepdims=True)
                taps = product.depth / weight.shape[1]
                total += taps * float((steps**2 * energy).ravel() @ self.output_powers[product])
            if activation_steps:
                total += ((self.peaks / factors).max() / activation_steps) ** 2 * float(self.powers @ factors**2)
            return total / 12

        candidates = [np.ones(len(self.peaks), np.float32), *self._candidates(weights)]
        noises = [noise(factors) for factors in candidates]
        return candidates[np.argmin(noises)], noises[0], min(noises)

    def _candidates(self, weights: list[Array]) -> Iterator[Array]:
        if not self.peaks.any() or not np.isfinite(self.energies).all():
            return
        relative = [weight / np.maximum(weight.max(1, keepdims=True), 1e-30) for weight in weights]
        reach = floored(np.max([weight.max(2).ravel() for weight in relative], 0))
        for size in (floored(self.peaks), floored(np.sqrt(self.energies))):
            for strength in _STRENGTHS:
                factors = size**strength / reach ** (1 - strength)
                yield (factors / np.median(factors)).astype(np.float32)


def floored(sizes: Array) -> Array:
    return np.maximum(sizes, _QUIETEST * np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1)


def _weights_by_channel(product: Product) -> Array:
    """The greatest magnitude over the kernel, as [group, input channel, output channel]."""
    matrices = np.abs(product.matrices())
    if op(product.node) != "Conv":
        return matrices
    return matrices.reshape(product.groups, product.shape[1], -1, matrices.shape[2]).max(2)


def equalize(g: Editor, study: Study, resolution: Resolution, kept: Collection[Node]) -> None:
    """The nodes that are `kept` stay as they are."""
    products = {node: product for node, product in products_of(g.model.graph).items() if node not in kept}
    found = _observe(g, study, [product for product in products.values() if use_count(product.weight) == 1])
    g.journal.progress("Equalizing")
    choices = []
    for tensor in found:
        slots = attempt(slots_that_take_it, tensor.readers, products, kept)
        steps = resolution.activations if slots else resolution.behind_mul
        choices.append((tensor.readers, slots, *tensor.best_factors(resolution.weights, steps)))
    total = sum(after for *_, after in choices)
    edits = _Edits(g)
    for readers, slots, factors, before, after in choices:
        least_gain = 0 if slots else max(_LEAST_OWN_GAIN * before, _LEAST_TOTAL_GAIN * total)
        if before - after > least_gain and (slots or resolution.may_add_muls):
            edits.divide(readers, factors, slots)
    edits.apply()


def _observe(g: Editor, study: Study, products: Sequence[Product]) -> list[_Input]:
    readers: defaultdict[tuple[Value, int], list[Product]] = defaultdict(list)
    for product in products:
        readers[product.x, product.channel_axis].append(product)
    found = [_Input(group) for group in readers.values()]
    by_node = {product.node: (tensor, product) for tensor in found for product in tensor.readers}
    graph, rng = g.model.graph, np.random.default_rng(0)
    chosen = spread(study.calibration, _MOST_SAMPLES)
    for index, run in study.recordings(g.model, chosen, "Looking for outliers") if found else ():
        for step in backwards(graph, run, study.seeds(graph, index, run, rng), rng):
            if step.node in by_node and 0 in step.inputs and step.outputs[0] is not None:
                tensor, product = by_node[step.node]
                tensor.add(product, run[product.x], step.inputs[0], step.outputs[0])
    return found


def slots_that_take_it(readers: list[Product], products: dict[Node, Product], kept: Collection[Node]) -> list[Slot]:
    """The constants that can be divided in place of the readers' input, at no cost."""
    value, axis, nodes = readers[0].x, readers[0].channel_axis, [product.node for product in readers]
    channels = shape(value)[axis]
    for _ in range(_FURTHEST_BACK):
        node = value.producer()
        if node is None or node in kept or not is_read_only_by(value, *nodes):
            break
        require(all(reader.inputs.count(value) == 1 for reader in nodes), "a node reads it twice")
        require(value is node.outputs[0] and shape(value)[axis] == channels, "its channels are broadcast")
        if slots := _own_slots(node, axis, products):
            require(all(static_shape(owner.inputs[index])[at] == channels for owner, index, at in slots), "they differ")
            return slots
        value, nodes = _source_with_the_same_channels(node, axis, products), [node]
    raise Unproved("nothing in front of it can take a factor")


def _own_slots(node: Node, axis: int, products: dict[Node, Product]) -> list[Slot]:
    constants = [index for index, value in enumerate(node.inputs) if is_constant(value)]
    is_rest_constant = len(constants) == len(inputs(node)) - 1
    if op(node) == "Add" and is_rest_constant:
        source = operand(node, 1 - constants[0]).producer()
        if source in products and products[source].bias_input == (node, constants[0]) and axis == -1:
            return [(node, constants[0], -1), *_own_slots(source, axis, products)]
    if not is_rest_constant or any(len(static_shape(node.inputs[index])) == 0 for index in constants):
        return []
    if node in products and products[node].channel_axis == axis:
        product = products[node]
        return [(node, 1, product.axis - len(product.shape)), *[(node, 2, -1)] * (len(constants) - 1)]
    is_norm = op(node) in ("LayerNormalization", "RMSNormalization") and axis == -1 and 0 not in constants
    if is_norm or (op(node) == "Mul" and len(static_shape(node.inputs[constants[0]])) >= -axis):
        return [(node, index, axis) for index in constants]
    return []


def _source_with_the_same_channels(node: Node, axis: int, products: dict[Node, Product]) -> Value:
    """An input that can be divided in place of the node's result."""
    before, after = shape(node.inputs[0]), shape(node.outputs[0])
    if op(node) == "Mul":  # A gate, as in SwiGLU.
        source = next((value for value in inputs(node) if value.producer() in products), None)
        if source is not None and maybe_shape(source) == after:
            return source
    is_pool = "Pool" in op(node)
    if op(node) in _KEEP_A_FACTOR and (not is_pool or axis == 1 - len(after)):
        return operand(node)
    require(op(node) in RESHAPES and before[axis:] == after[axis:], "it does not pass a factor on")
    return operand(node)


class _Edits:
    """They are gathered first, since a product can take factors on both sides."""

    def __init__(self, g: Editor) -> None:
        self._g = g
        self._factors: defaultdict[Node, defaultdict[int, list[Array]]] = defaultdict(lambda: defaultdict(list))
        self._muls: dict[Node, Array] = {}

    def divide(self, readers: list[Product], factors: Array, slots: list[Slot] | None) -> None:
        for product in readers:
            if op(product.node) == "Conv":
                by_output = np.repeat(factors.reshape(product.groups, -1), product.outputs // product.groups, 0)
                spread_factors = by_output.reshape(*by_output.shape, *[1] * (len(product.shape) - 2))
            else:
                spread_factors = _along(factors, -1 - product.axis)
            self._factors[product.node][1].append(spread_factors)
            if not slots:
                self._muls[product.node] = _along(1 / factors, product.channel_axis)
        for node, index, axis in slots or ():
            self._factors[node][index].append(_along(1 / factors, axis))

    def apply(self) -> None:
        made: dict[tuple[Value, bytes], Value] = {}
        for node in [node for node in self._g.model.graph if node in self._factors]:
            self._g.rewrite(node, functools.partial(self._scaled, node, made))

    def _scaled(self, node: Node, made: dict[tuple[Value, bytes], Value]) -> Replacement:
        g, operands = self._g, list(node.inputs)
        for index, factors in self._factors[node].items():
            old = operand(node, index)
            operands[index] = g.computed(_times(factors), old, dtype=DataType.FLOAT, shape=static_shape(old))
        if node in self._muls:
            key = operand(node), self._muls[node].tobytes()
            operands[0] = made[key] = made.get(key) or g.Mul(operand(node), g.constant(self._muls[node]))
        return g.copy(node, *operands)


def _along(factors: Array, axis: int) -> Array:
    return factors.reshape(-1, *[1] * (-1 - axis))


def _times(factors: list[Array]) -> Callable[[Array], Array]:
    return lambda array: functools.reduce(np.multiply, factors, array)
