"""Steps with Q and DQ."""

import numpy as np

from tests.fuzz.sketch import need


def _grid(s, shape, dtype):
    """A scale, a zero point and attributes. Half of the time they are those of a Q or DQ that is there."""
    need(dtype == np.float32)
    known = [node for node in s.graph.node if node.op_type.endswith("uantizeLinear") and not node.domain]
    known = [node for node in known if not node.attribute and len(node.input) == 3]
    if known and s.chance(0.5):
        return s.pick(known).input[1:], {}
    codes = np.iinfo(s.pick([np.uint8, np.int8] + [np.uint16, np.int16] * (s.opset >= 21)))
    attributes = {"axis": s.axis(len(shape))} if shape and s.chance(0.2) else {}
    sizes = [shape[axis] for axis in attributes.values()]
    need(all(isinstance(size, int) for size in sizes))
    scale = s.arrays.uniform(2, 12, sizes) / (codes.max - codes.min)
    zero_point = np.full(sizes, s.pick([codes.min, 0, (codes.min + codes.max + 1) // 2, codes.max - 9]))
    return [s.constant(scale, dtype), s.constant(zero_point, codes.dtype)], attributes


def pair(s, x):
    grid, attributes = _grid(s, x.shape, x.dtype)
    return s.add("DequantizeLinear", s.add("QuantizeLinear", x, *grid, **attributes), *grid, **attributes)


def quantized_operand(s, x):
    shape = x.shape[s.between(0, x.rank) :]
    weight = x._replace(name=s.weight(shape, x.dtype), shape=shape)
    return s.add(s.pick(["Add", "Sub", "Mul"]), x, pair(s, weight))


def quantized_product(s, x):
    need(x.rank)
    shape = (x.shape[-1], s.between(1, 3))
    return s.add("MatMul", pair(s, x), pair(s, x._replace(name=s.weight(shape, x.dtype), shape=shape)))
