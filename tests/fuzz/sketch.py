"""A model under construction, and the dice that decide what happens to it."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.fuzz.graphs import reads, sort_nodes
from tests.fuzz.opsets import opset_of, respell
from tests.support import all_nodes

END = 2**63 - 1
NUMBERS = (0, 0, 1, 1, 1, -1, 2, 2, 0.5, -0.5, 3, 6, -3, 0.1, 1 / 6, 1e-5, 300, 1e-9, 2e-4)


class Unfit(Exception):
    """A step or a mutation does not apply here."""


def need(condition):
    if not condition:
        raise Unfit


class Tensor(NamedTuple):
    """What onnx infers of a value. A size is a number, a name or None."""

    name: str
    dtype: np.dtype
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype.kind == "f"


class Sketch:
    def __init__(self, model, dice):
        self.model, self.dice, self._serial = onnx.ModelProto(), dice, 0
        self.model.CopyFrom(model)
        self.arrays = np.random.default_rng(dice.getrandbits(32))
        del self.graph.value_info[:]
        for output in self.graph.output:
            output.ClearField("type")
        self.tensors = _inferred(self.model, strict=False)

    @property
    def graph(self):
        return self.model.graph

    @property
    def opset(self):
        return opset_of(self.model)

    def attempt(self, change):
        """Make a change, and take it back unless onnx accepts the result. Returns whether it stays."""
        before = self.model.SerializeToString()
        try:
            change(self)
            need(sort_nodes(self.graph))
            for node in all_nodes(self.graph):
                need(node.domain or respell(node, self.graph, self.opset))
            self.tensors = _inferred(self.model, strict=True)
        # onnx's inference raises ValueError for a tensor that has lost its type.
        except (Unfit, ValueError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            self.model.ParseFromString(before)
            return False
        return True

    def pick(self, choices):
        choices = list(choices)
        need(choices)
        return self.dice.choice(choices)

    def chance(self, probability):
        return self.dice.random() < probability

    def between(self, low, high):
        need(low <= high)
        return self.dice.randint(low, high)

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        """Different axes in any order, some counted from the end."""
        chosen = self.dice.sample(range(rank), self.between(1, min(rank, self.pick([1, 2, 4]))))
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def name(self):
        self._serial += 1
        return f"t{self._serial}_"

    def constant(self, contents, dtype=np.int64):
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(contents).astype(dtype), self.name()))
        return self.graph.initializer[-1].name

    def weight(self, shape, dtype, positive=False):
        """A constant that is random, or filled with a number that rules look for."""
        need(all(isinstance(size, int) for size in shape))
        if positive:
            return self.constant(self.arrays.uniform(0.5, 2, shape), dtype)
        contents = np.full(shape, self.pick(NUMBERS)) if self.chance(0.4) else self.arrays.normal(0, 1.5, shape)
        if self.chance(0.1):  # Elements of very different sizes, of which a fold may lose the small ones.
            contents = contents * 10.0 ** self.arrays.integers(-4, 2, shape)
        return self.constant(contents > 0 if dtype == np.bool_ else _within(contents, dtype), dtype)

    def input(self, shape, dtype):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(self.name(), element, shape))
        return self.graph.input[-1].name

    def operand(self, x, dtype=None):
        """Something that broadcasts with x: a constant, a new input or a value that is there."""
        dtype = dtype or x.dtype
        if self.chance(0.3):
            return self.pick(t.name for t in self.tensors.values() if t.dtype == dtype and _broadcast(t.shape, x.shape))
        shape = [self.pick([1, 1, 3] if size == 1 else [1, size]) for size in (1, *x.shape)]
        shape = shape[self.pick([0, 1, 1, x.rank, x.rank + 1, x.rank + 1, self.between(0, x.rank)]) :]
        if self.chance(0.15):
            return self.input(shape, dtype)
        return self.weight([size if isinstance(size, int) else 1 for size in shape], dtype)

    def add(self, op_type, *inputs, outputs=None, **attributes):
        """Add a node. An input is a tensor, a name, or the contents of an int64 constant."""
        names = [x.name if isinstance(x, Tensor) else x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [self.name() for _ in range(outputs or 1)]
        self.graph.node.append(helper.make_node(op_type, names, results, **attributes))
        return results if outputs else results[0]

    def computed(self):
        """The tensors that are no constants."""
        constants = {tensor.name for tensor in self.graph.initializer}
        return [tensor for tensor in self.tensors.values() if tensor.name not in constants]

    def expose(self, name):
        if all(output.name != name for output in self.graph.output):
            self.graph.output.add(name=name)

    def expose_loose_ends(self):
        read = {name for node in self.graph.node for name in reads(node)}
        for node in self.graph.node:
            if read.isdisjoint(node.output) and node.output[0].endswith("_"):
                self.expose(node.output[0])


def _within(contents, dtype):
    kind = np.dtype(dtype).kind
    return contents if kind == "f" else np.clip(np.rint(contents), 0 if kind == "u" else -100, 100)


def _broadcast(a, b):
    return all(x == y or 1 in (x, y) for x, y in zip(reversed(a), reversed(b), strict=False))


def _inferred(model, strict):
    if any(node.domain for node in model.graph.node):
        model, strict = _with_standard_pairs(model), False
    graph = onnx.shape_inference.infer_shapes(model, check_type=strict, strict_mode=strict).graph
    found = [Tensor(t.name, helper.tensor_dtype_to_np_dtype(t.data_type), tuple(t.dims)) for t in graph.initializer]
    for value in (*graph.input, *graph.value_info, *graph.output):
        known = value.type.tensor_type
        if known.elem_type and known.HasField("shape"):
            shape = tuple(_size(dim) for dim in known.shape.dim)
            found.append(Tensor(value.name, helper.tensor_dtype_to_np_dtype(known.elem_type), shape))
    return {tensor.name: tensor for tensor in found if tensor.dtype.kind in "fiub" and tensor.dtype.isbuiltin == 1}


def _size(dim):
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None


def _with_standard_pairs(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            node.domain = ""
    return model
