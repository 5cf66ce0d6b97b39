"""Steps that compute with sizes, as exporters write them."""

import numpy as np
from onnx import numpy_helper

from tests.fuzz.sketch import END, need


def _size(s, x, axis):
    """One size of x, as a list of one."""
    axis %= x.rank
    match s.between(0, 2 if s.opset >= 15 else 1):
        case 0:
            return s.add("Unsqueeze", s.add("Gather", s.add("Shape", x), axis), [0])
        case 1:
            return s.add("Slice", s.add("Shape", x), [axis], [axis + 1])
    return s.add("Shape", x, start=axis, end=axis + 1)


def _formula(s):
    """Some arithmetic on the sizes of any tensors."""
    x = s.pick(s.computed())
    size = _size(s, x, s.axis(x.rank))
    for _ in range(s.between(0, 2)):
        op = s.pick(["Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        other = _formula(s) if s.chance(0.2) and op not in ("Div", "Mod", "Mul") else [s.pick([1, 2, 3, -1, -2])]
        size = s.add(op, *[size, other][:: -1 if op == "Sub" and s.chance(0.3) else 1])
    return size


def size_formula(s, x):
    size = _formula(s)
    return s.add(s.pick(["Equal", "Less", "Greater"]), size, _size(s, x, s.axis(x.rank))) if s.chance(0.5) else size


def computed_reshape(s, x):
    need(x.rank)
    parts = [_size(s, x, axis) for axis in range(x.rank)]
    if s.chance(0.3):
        s.dice.shuffle(parts)
    if x.rank > 1 and s.chance(0.5):
        at = s.between(0, x.rank - 2)
        parts[at : at + 2] = [s.add("Mul", *parts[at : at + 2])]
    if s.chance(0.4):
        parts[s.axis(len(parts))] = [-1]
    if s.chance(0.3):
        parts.insert(s.between(0, len(parts)), [1])
    return s.add("Reshape", x, s.add("Concat", *parts, axis=0), **({"allowzero": 1} if s.chance(0.2) else {}))


def shaped_like(s, x):
    return s.add(s.pick(["Reshape", "Expand"]), x, s.add("Shape", s.pick(s.computed())))


def computed_slice(s, x):
    start, end = s.pick([([0], _formula(s)), (_formula(s), [END]), (_formula(s), _formula(s))])
    return s.add("Slice", x, start, end, [s.axis(x.rank)], [s.pick([1, 1, 1, 2, -1])])


def gather_range(s, x):
    axis = s.axis(x.rank)
    limit = s.add("Squeeze", _size(s, x, axis) if s.chance(0.6) else _formula(s), [0])
    return s.add("Gather", x, s.add("Range", s.pick([0, 0, 1, -1]), limit, s.pick([1, 1, 2])), axis=axis)


def filled_operand(s, x):
    number = numpy_helper.from_array(np.array([s.pick([0, 1, 2])], x.dtype))
    filled = s.add("ConstantOfShape", s.add("Shape", s.pick([x, s.pick(s.computed())])), value=number)
    return s.add(s.pick(["And", "Or"] if x.dtype == np.bool_ else ["Add", "Mul"]), x, filled)
