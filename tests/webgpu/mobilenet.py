"""MobileNetV3-Small with seeded weights, built without PyTorch."""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# Of each block: the kernel's size, the inner and the outer channels, whether it squeezes and excites, and the stride.
BLOCKS = [
    *[(3, 16, 16, True, 2), (3, 72, 24, False, 2), (3, 88, 24, False, 1)],
    *[(5, 96, 40, True, 2), (5, 240, 40, True, 1), (5, 240, 40, True, 1), (5, 120, 48, True, 1), (5, 144, 48, True, 1)],
    *[(5, 288, 96, True, 2), (5, 576, 96, True, 1), (5, 576, 96, True, 1)],
]


def mobilenet(opset, side=64):
    nodes, weights, serial, random = [], [], itertools.count(), np.random.default_rng(0)

    def add(op_type, *inputs, **attributes):
        name = f"{op_type}{next(serial)}"
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def weight(*shape):
        array = random.normal(size=shape) * (2 / np.prod(shape[1:]) if shape[1:] else 0.01) ** 0.5
        weights.append(numpy_helper.from_array(array.astype(np.float32), f"w{next(serial)}"))
        return weights[-1].name

    def conv(x, before, after, size=1, stride=1, group=1):
        kernel = weight(after, before // group, size, size)
        return add("Conv", x, kernel, weight(after), strides=[stride] * 2, pads=[size // 2] * 4, group=group)

    x, channels = add("HardSwish", conv("x", 3, 16, 3, 2)), 16
    for index, (size, inner, outer, excites, stride) in enumerate(BLOCKS):
        activation = "Relu" if index < 3 else "HardSwish"
        y = x if inner == channels else add(activation, conv(x, channels, inner))
        y = add(activation, conv(y, inner, inner, size, stride, inner))
        if excites:
            squeezed = add("Relu", conv(add("GlobalAveragePool", y), inner, inner // 4))
            y = add("Mul", y, add("HardSigmoid", conv(squeezed, inner // 4, inner), alpha=1 / 6))
        y = conv(y, inner, outer)
        x, channels = add("Add", x, y) if stride == 1 and outer == channels else y, outer
    x = add("Flatten", add("GlobalAveragePool", add("HardSwish", conv(x, channels, 576))))
    x = add("Gemm", add("HardSwish", add("Gemm", x, weight(1024, 576), transB=1)), weight(1000, 1024), transB=1)
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", [1, 3, side, side]), (x, [1, 1000]))
    ]
    graph = helper.make_graph(nodes, "mobilenet", ends[:1], ends[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=11)
