"""Hold what the optimizer has proved of each value against what a run shows."""

import math

import numpy as np

from onnx_hone.graph import dims
from onnx_hone.graph.facts import facts, maybe_shape
from tests.fuzz.graphs import copy
from tests.support import session

_NOT_IN_NUMPY = ("float8", "float4", "int4", "int2", "bfloat16")


class Probe:
    """Runs a model, and gives every value of its main graph that numpy can hold, by name."""

    def __init__(self, model):
        model = copy(model)
        outputs = {"", *(output.name for output in model.graph.output)}
        for name in (name for node in model.graph.node for name in node.output if name not in outputs):
            model.graph.output.add(name=name)
        self._session = session(model)
        formals = self._session.get_outputs()
        self._names = [formal.name for formal in formals if not any(odd in formal.type for odd in _NOT_IN_NUMPY)]

    def run(self, feeds):
        return dict(zip(self._names, self._session.run(self._names, feeds), strict=True))


def proved_facts(model):
    """By name, for an `onnx_ir.Model` with fresh facts: each value's type, shape and elements."""
    values = (value for node in model.graph for value in node.outputs if value.name)
    return {value.name: (value.dtype, maybe_shape(value), facts(value).elements) for value in values}


def contradiction(proved, arrays, sizes):
    """The first value that is not as proved when the free dimensions have these sizes, in words."""
    seen = {dims.named(name): size for name, size in sizes.items() if isinstance(name, str)}
    for name, (dtype, shape, elements) in proved.items():
        array = arrays.get(name)
        if not isinstance(array, np.ndarray | np.generic):
            continue
        if dtype is not None and array.dtype.kind not in "OU" and dtype.numpy() != array.dtype:
            return f"{name} is {array.dtype}, not {dtype}"
        if shape is not None and not (len(shape) == array.ndim and _agree(shape, array.shape, seen)):
            return f"{name} has the shape {array.shape}, not {shape}"
        if elements is not None and not _agree(elements.flat, array.ravel().tolist(), seen):
            return f"{name} holds {array.tolist()}, not {elements.tolist()}"
    return None


def _agree(claims, numbers, seen):
    return all(_holds(dim, number, seen) for dim, number in zip(claims, numbers, strict=True))


def _holds(dim, number, seen):
    """A dim that cannot be worked out must at least keep within its bounds, and be the same wherever it appears."""
    if not isinstance(dim, dims.Symbolic):
        return dim == number
    value = _value(dim, seen)
    if value is not None and abs(value) >= 2**31:  # It may have wrapped around.
        return (value - number) % 2**32 == 0
    return value in (None, number) and seen.setdefault(dim, number) == number and dim.low <= number <= dim.high


def _value(dim, seen):
    terms = [[factor, *(_atom(atom, seen) for atom in atoms)] for atoms, factor in dims.terms_of(dim).items()]
    return None if any(None in term for term in terms) else sum(map(math.prod, terms))


def _atom(atom, seen):
    if atom.kind in ("min", "max", "quotient"):
        args = [_value(arg, seen) for arg in atom.args]
        if None not in args and atom.kind != "quotient":
            return min(args) if atom.kind == "min" else max(args)
        if None not in args and args[1]:
            return args[0] // args[1]
    return seen.get(dims.Symbolic({(atom,): 1}))
