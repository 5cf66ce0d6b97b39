"""Steps with weights or windows."""

import numpy as np

from tests.fuzz.sketch import need


def _window(s, x):
    need(x.dtype in (np.float32, np.float16) and x.rank in (3, 4))
    kernel = [s.between(1, 3) for _ in x.shape[2:]]
    window = {"kernel_shape": kernel, "strides": [s.pick([1, 1, 2]) for _ in kernel]}
    if s.chance(0.15):
        return window | {"auto_pad": s.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return window | ({"pads": [s.between(0, size - 1) for size in kernel * 2]} if s.chance(0.6) else {})


def matmul(s, x):
    need(x.rank and x.dtype.itemsize >= 2)
    if s.chance(0.2):
        need(x.rank > 1)
        return s.add("MatMul", s.weight([s.between(1, 3), x.shape[-2]], x.dtype), x)
    shape = s.pick([[x.shape[-1], s.between(1, 4)]] * 4 + [[x.shape[-1]], [1, x.shape[-1], 2]])
    return s.add("MatMul", x, s.input(shape, x.dtype) if s.chance(0.2) else s.weight(shape, x.dtype))


def gemm(s, x):
    need(x.rank == 2 and x.is_float)
    flip_a, flip_b, width = s.between(0, 1), s.between(0, 1), s.between(1, 4)
    weight = s.weight([x.shape[1 - flip_a], width][:: 1 - 2 * flip_b], x.dtype)
    bias = [s.weight(s.pick([[width], [1, width], [1], []]), x.dtype)] if s.chance(0.7) else []
    factors = {name: s.pick([1.0, 1.0, 0.5, -2.0, 0.0]) for name in ("alpha", "beta")}
    return s.add("Gemm", x, weight, *bias, transA=flip_a, transB=flip_b, **factors)


def conv(s, x):
    window, channels = _window(s, x), x.shape[1]
    need(isinstance(channels, int) and channels)
    groups, each = s.pick([1, 1, channels]), s.between(1, 2)
    op, sizes = s.pick([("Conv", [groups * each, channels // groups])] * 2 + [("ConvTranspose", [channels, each])])
    bias = [s.weight([groups * each], x.dtype)] if s.chance(0.5) else []
    return s.add(op, x, s.weight(sizes + window["kernel_shape"], x.dtype), *bias, group=groups, **window)


def guarded_layer(s, x):
    """An epsilon keeps a difference from 0, which whole weights and inputs often give exactly."""
    need(x.is_float and x.rank > 1)
    if x.rank == 2 or s.chance(0.3):
        layer = s.add("MatMul", x, _whole(s, [x.shape[-1], 2], x.dtype))
    else:
        layer = s.add("Conv", x, _whole(s, [2, x.shape[1], *[1] * (x.rank - 2)], x.dtype))
    rest = s.add("Sub", *[s.constant(s.pick([1, 1, 2]), x.dtype), layer][:: s.pick([1, -1])])
    return s.add("Add", rest, s.constant(s.pick([1e-12, 1e-9, 1e-7, 1e-5]), x.dtype))


def scaled_layer(s, x):
    """A small factor behind weights of very different sizes."""
    need(x.is_float and x.rank and isinstance(x.shape[-1], int))
    weight = s.constant(10.0 ** s.arrays.uniform(-4, 1, [x.shape[-1], 2]), x.dtype)
    return s.add("Mul", s.add("MatMul", x, weight), s.constant(s.pick([1e-4, 1e-3, 0.01, 100]), x.dtype))


def _whole(s, shape, dtype):
    need(all(isinstance(size, int) for size in shape))
    return s.constant(s.arrays.integers(-1, 3, shape), dtype)


def pool(s, x):
    window = _window(s, x) | ({"ceil_mode": 1} if s.chance(0.2) else {})
    if s.chance(0.15):
        return s.add(s.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
    if s.chance(0.5):
        return s.add("MaxPool", x, **window)
    return s.add("AveragePool", x, count_include_pad=s.between(0, 1), **window)


def batch_norm(s, x):
    need(x.is_float and x.rank > 1)
    scale, bias, mean, variance = (s.weight(x.shape[1:2], x.dtype, positive=index == 3) for index in range(4))
    if x.rank > 2 and s.chance(0.25):
        return s.add("InstanceNormalization", x, scale, bias)
    return s.add("BatchNormalization", x, scale, bias, mean, variance, epsilon=s.pick([1e-5, 0.1]))


def layer_norm(s, x):
    need(x.is_float)
    axis, op = s.pick([-1, s.axis(x.rank)]), s.pick(["LayerNormalization", "LayerNormalization", "RMSNormalization"])
    weights = [s.weight(x.shape[axis:], x.dtype) for _ in range(s.between(1, 1 + (op == "LayerNormalization")))]
    return s.add(op, x, *weights, axis=axis, epsilon=0.01)
