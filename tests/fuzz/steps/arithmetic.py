"""Steps that compute element by element, or along axes."""

import numpy as np
from onnx import TensorProto as T
from onnx import helper

from tests.fuzz.sketch import need

SIGNED = ("Neg", "Abs", "Relu", "Sign")
REAL = ("Sigmoid", "Tanh", "Erf", "Exp", "Sin", "Softplus", "Softsign", "HardSigmoid", "LeakyRelu", "Floor", "Round")
COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceSumSquare")
TYPES = (T.FLOAT, T.FLOAT, T.DOUBLE, T.FLOAT16, T.INT64, T.INT32, T.INT8, T.UINT8, T.BOOL)


def unary(s, x):
    return s.add("Not" if x.dtype == np.bool_ else s.pick(SIGNED + REAL * x.is_float), x)


def binary(s, x):
    ops = ["And", "Or", "Xor"] if x.dtype == np.bool_ else ["Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max"]
    return s.add(s.pick(ops), *[x, s.operand(x)][:: s.pick([1, 1, -1])])


def power(s, x):
    return s.add("Pow", x, s.constant(np.full([1] * s.between(0, 2), s.between(1, 3)), s.pick([x.dtype, np.int64])))


def clip(s, x):
    bounds = [s.weight((), x.dtype) if s.chance(0.7) else "" for _ in range(s.between(0, 2))]
    return s.add("Clip", x, *bounds)


def cast(s, x):
    if s.chance(0.2):
        return s.add("CastLike", x, s.pick(s.tensors))
    there = s.add("Cast", x, to=s.pick(TYPES))
    return s.add("Cast", there, to=helper.np_dtype_to_tensor_dtype(x.dtype)) if s.chance(0.4) else there


def compare(s, x):
    holds = s.add(s.pick(COMPARISONS), x, s.operand(x))
    return s.add("Not", holds) if s.chance(0.3) else holds


def where(s, x):
    condition = compare(s, x) if s.chance(0.5) else s.operand(x, np.dtype(bool))
    return s.add("Where", condition, *[x, s.operand(x)][:: s.pick([1, -1])])


def reduce(s, x):
    if s.chance(0.15):
        idle = {"noop_with_empty_axes": 1} if s.chance(0.4) else {}
        return s.add(s.pick(REDUCTIONS), x, keepdims=s.between(0, 1), **idle)
    return s.add(s.pick(REDUCTIONS), x, s.axes(x.rank), keepdims=s.between(0, 1))


def arg_max(s, x):
    return s.add(s.pick(["ArgMax", "ArgMin"]), x, axis=s.axis(x.rank), keepdims=s.between(0, 1))


def softmax(s, x):
    need(x.is_float)
    return s.add(s.pick(["Softmax", "LogSoftmax"]), x, **({"axis": s.axis(x.rank)} if s.chance(0.8) else {}))


def running_sum(s, x):
    return s.add("CumSum", x, s.axis(x.rank), exclusive=s.between(0, 1), reverse=s.between(0, 1))
