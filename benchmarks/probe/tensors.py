"""The operators that work on elements or move them. Each function draws one node."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import helper

from benchmarks.probe.sketch import ANYTHING, FLOATS, MICROSOFT, NUMBERS, Sketch
from onnx_hone.graph.kinds import BROADCASTING, REDUCTIONS, UNARY

Draw = Callable[[Sketch, str], None]
# For each operator: what draws it, and how many times the usual number of models it needs.
OPERATORS: dict[str, tuple[Draw, int]] = {}
_POSITIVE = ("Acosh", "Div", "Log", "Mod", "Pow", "Reciprocal", "ReduceLogSum", "Sqrt")
_WITH_ALPHA = ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish", "ThresholdedRelu", "QuickGelu")


def draws(*names: str, weight: int = 1) -> Callable[[Draw], Draw]:
    def register(function: Draw) -> Draw:
        OPERATORS.update(dict.fromkeys(names, (function, weight)))
        return function

    return register


def _range(name: str) -> dict[str, float]:
    is_narrow = name in ("Acos", "Asin", "Atanh", "Tan")
    return {"low": 0.05, "high": 3} if name in _POSITIVE else {"low": -0.9, "high": 0.9} if is_narrow else {}


@draws(*UNARY - {"Cast", "Clip"}, "Dropout", f"{MICROSOFT}.Gelu", f"{MICROSOFT}.QuickGelu")
def unary(s: Sketch, name: str) -> None:
    domain, _, name = name.rpartition(".")
    s.type = s.pick(*FLOATS) if domain else s.pick(*ANYTHING)
    alpha = s.pick(None, 0.3, 1.7) if name in _WITH_ALPHA else None
    approximate = s.pick(None, "tanh") if name == "Gelu" and not domain else None
    second = {"HardSigmoid": "beta", "Selu": "gamma"}.get(name, "")
    x = s.tensor(s.shape(), **({"low": 1, "high": 3} if name == "Acosh" else _range(name)))
    s.op(name, x, domain=domain, alpha=alpha, approximate=approximate, **{second: s.rarely(0.7) if second else None})


@draws("Cast", weight=6)
def cast(s: Sketch, name: str) -> None:
    kinds = (*dict.fromkeys(ANYTHING), np.uint16, np.int16, np.uint32, np.float64)
    s.type = s.pick(*kinds)
    s.op(name, s.tensor(s.shape(), low=0, high=9), to=helper.np_dtype_to_tensor_dtype(np.dtype(s.pick(*kinds))))


@draws("Clip", weight=2)
def clip(s: Sketch, name: str) -> None:
    s.type = s.pick(*NUMBERS)
    s.op(name, s.tensor(s.shape()), min=s.pick(None, s.type(-1), s.type(0)), max=s.pick(None, s.type(1)))


@draws(*BROADCASTING, weight=2)
def broadcasting(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*ANYTHING), s.shape()

    def smaller() -> list[int]:
        return s.pick(shape, [], [s.pick(1, size) for size in shape[s.random.randint(0, len(shape)) :]])

    count = s.pick(1, 2, 2, 2, 3) if name in ("Max", "Mean", "Min", "Sum") else 2
    operands = [s.tensor(shape, **_range(name))]
    operands += [s.tensor(smaller(), stored=s.pick(True, False), **_range(name)) for _ in range(count - 1)]
    if name == "Pow" and s.pick(True, False):
        operands[1] = s.given(np.array(s.pick(2, 3, 0.5, -1, 4, 1.5, -0.5), s.type), True)
    operands = operands[::-1] if s.rarely(True) else operands
    operands = [s.tensor(s.pick(shape, smaller()), bool, stored=s.rarely(True))] * (name == "Where") + operands
    s.op(
        name, *operands, fmod=s.pick(0, 1) if name == "Mod" else None, direction="LEFT" if name == "BitShift" else None
    )


@draws(*REDUCTIONS, weight=2)
def reduction(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*NUMBERS, np.bool_), s.shape(1)
    axes = s.pick(None, [-1], [s.axis(shape)], sorted({s.axis(shape) % len(shape) for _ in range(3)}))
    x = s.tensor(shape, **_range(name))
    s.op(name, x, axes=axes, keepdims=s.pick(0, 1), noop_with_empty_axes=s.rarely(0, 1) if s.opset >= 18 else None)


@draws("ArgMax", "ArgMin", "CumSum", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "TopK", weight=2)
def along_an_axis(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*NUMBERS), s.shape(1)
    searching = {"keepdims": s.pick(0, 1), "select_last_index": s.rarely(1)}
    arguments = {
        "ArgMax": searching,
        "ArgMin": searching,
        "CumSum": {"exclusive": s.rarely(1), "reverse": s.rarely(1)},
        "LpNormalization": {"p": s.rarely(1)},
        "TopK": {"K": [s.pick(1, 2)], "largest": s.rarely(0), "sorted": s.rarely(0), "outputs": 2},
    }
    distinct = s.numbers.permutation(math.prod(shape)).reshape(shape)  # Back ends may break ties as they like.
    x = s.given(distinct.astype(s.type), False) if name in ("ArgMax", "ArgMin", "TopK") else s.tensor(shape)
    s.op(name, x, axis=s.axis(shape), **arguments.get(name, {}))


@draws("Expand", "Flatten", "Reshape", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", weight=2)
def rearranging(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*ANYTHING), s.shape()
    arguments = {
        "Expand": {"shape": np.array([*s.pick([], [2]), *(size + 2 * (size == 1) for size in shape)], np.int64)},
        "Flatten": {"axis": s.random.randint(0, len(shape))},
        "Reshape": {"shape": s.pick([-1], [0, -1], [1, 1, -1, 2]), "allowzero": s.rarely(1)},
        "Squeeze": {"axes": s.pick(None, [shape.index(1)] if 1 in shape else None)},
        "Tile": {"repeats": np.array([s.pick(1, 1, 2) for _ in shape], np.int64)},
        "Transpose": {"perm": s.pick(None, *[s.random.sample(range(len(shape)), len(shape)) or None] * 3)},
        "Trilu": {"upper": s.pick(0, 1), "k": s.rarely(1, -1)},
        "Unsqueeze": {"axes": s.pick([0], [-1])},
    }
    s.op(name, s.tensor(shape), **arguments[name])


@draws("Concat", "Slice", "Split", weight=3)
def cutting(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*ANYTHING), s.shape(1)
    x, axis = s.tensor(shape), s.axis(shape)
    if name == "Slice":
        start, end, step = s.pick(
            (0, 1, 1), (1, 99, 1), (0, 2**62, 2), (-1, -99, -1), (-1, 0, -2), (-2, 9, 1), (1, 1, 1)
        )
        s.op(name, x, starts=[start], ends=[end], axes=[axis], steps=[step])
    elif name == "Split":
        parts = s.pick({"split": [1, shape[axis] - 1]}, {"num_outputs": 2} if s.opset >= 18 else {})
        s.op(name, x, axis=axis, outputs=2, **parts)
    else:
        shape[axis] = s.pick(1, 2, 3, 3, 0)
        s.op(name, x, *(s.tensor(shape, stored=s.rarely(True)) for _ in range(s.pick(0, 1, 1, 1, 2))), axis=axis)


@draws("Pad", weight=6)
def pad(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*ANYTHING), s.shape(1)
    axes = s.rarely([-1]) if s.opset >= 18 else None
    pads = [s.pick(0, 0, 1, 1, s.rarely(-1, 3) or 0) for _ in range(2 * len(axes or shape))]
    mode = s.pick("constant", "constant", "constant", "reflect", "edge", "wrap")
    s.op(name, s.tensor(shape), pads=pads, mode=mode, constant_value=s.rarely(s.type(1)), axes=axes)


@draws("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", weight=4)
def indexing(s: Sketch, name: str) -> None:
    s.type, shape = s.pick(*ANYTHING), s.shape(1)
    axis, is_stored = s.axis(shape), s.pick(True, False)
    x = s.tensor(shape, stored=not is_stored and s.rarely(True))
    if name.endswith("ND"):
        batch = s.rarely(1) if name == "GatherND" else None
        depth, lead = s.random.randint(1, len(shape)), [*shape[: batch or 0], *s.pick([], [1], [1, 1])]
        indices = s.numbers.integers(0, shape[batch or 0 :][:depth], [*lead, depth])
        sizes, arguments = [*lead, *shape[depth:]], {"batch_dims": batch}
    else:
        sizes = [1 if i == axis % len(shape) else n for i, n in enumerate(shape)]
        if name == "Gather":  # Some faults need more indices than one tile holds.
            sizes = s.rarely([40], [64, 64]) or s.shape(0, 2)
        indices = s.numbers.integers(-shape[axis] if s.rarely(True) else 0, shape[axis], sizes)
        indices, arguments = np.asarray(indices).astype(s.pick(np.int32, np.int64)), {"axis": axis}
    if name.startswith("Scatter"):
        arguments |= {"updates": s.tensor(sizes), "reduction": s.pick(None, None, None, "add", "mul", "max", "min")}
    s.op(name, x, s.given(indices, is_stored), **arguments)


@draws("OneHot")
def one_hot(s: Sketch, name: str) -> None:
    s.type = s.pick(np.int32, np.int64, np.int64, np.float32)
    values = s.argument([0, s.pick(1, 5)], s.pick(np.float32, np.int64, np.int32))
    s.op(name, s.tensor(s.shape(0, 4), low=s.pick(0, -2)), depth=np.array(4), values=values, axis=s.pick(-1, 0))
