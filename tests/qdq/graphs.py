"""Seeded random QDQ graphs, and a count of units that shares no code with the optimizer's."""

import math
from collections import defaultdict

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CODE_RANGES = {
    T.UINT8: (0, 255), T.INT8: (-128, 127), T.UINT16: (0, 65535), T.INT16: (-32768, 32767), T.UINT4: (0, 15),
    T.INT4: (-8, 7), T.FLOAT8E4M3FN: (-16, 16), T.FLOAT8E5M2: (-8, 8),
}  # fmt: skip


class RandomGraph:
    """Most values get a pair, often with the parameters of the pair before, as a quantizer leaves them."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.shapes, self.grids = [], [], {}, {}
        self.domain = self.pick(["", "", "", "com.microsoft"])
        self.code_types = list(CODE_RANGES)[: 6 if self.domain else 8]
        self.code_type = self.pick([T.UINT8, T.INT8, T.UINT16, *self.code_types])
        self.real = self.pick([np.float32] * 4 + [np.float16] * (not self.domain))
        self.opset = 17 if self.domain and self.code_type not in (T.INT4, T.UINT4) else self.pick([21, 23])
        self.code_types = self.code_types[: 4 if self.opset < 21 else None]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def constant(self, contents, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.asarray(contents).astype(dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op_type, inputs, *shapes, **attributes):
        names = [f"v{len(self.shapes) + index}" for index in range(len(shapes))]
        self.shapes.update(zip(names, map(list, shapes), strict=True))
        domain = self.domain if op_type in (Q, DQ) else ""
        self.nodes.append(helper.make_node(op_type, inputs, names, domain=domain, **attributes))
        return self.pick(names)

    def grid(self, shape):
        """A code type, the names of a scale and a zero point, and attributes."""
        code_type = self.code_type if self.chance(0.9) else self.pick(self.code_types)
        (low, high), sizes, attributes = CODE_RANGES[code_type], [], {}
        if shape and self.chance(0.25):
            axis = int(self.rng.integers(len(shape)))
            sizes, attributes = [shape[axis]], {"axis": axis - len(shape) * self.chance(0.3)}
            if not self.domain and self.chance(0.3) and len(shape) > 1:
                sizes = [-(-size // 2) if index == axis else size for index, size in enumerate(shape)]
                attributes["block_size"] = 2
        scale = self.rng.uniform(2, 12, sizes) / (high - low) * (-1 if self.chance(0.05) else 1)
        is_float8 = code_type in (T.FLOAT8E4M3FN, T.FLOAT8E5M2)
        zero_point = np.full(sizes, 0 if is_float8 else self.pick([low, (low + high) // 2, (low + high) // 2 + 1]))
        names = [self.constant(scale, self.real), self.constant(zero_point, helper.tensor_dtype_to_np_dtype(code_type))]
        return code_type, names[: 1 if code_type == T.UINT8 and self.chance(0.1) else 2], attributes

    def pair(self, x, like=None):
        grid = self.grids.get(like)
        if grid is None or (grid[2] and like != x):
            grid = self.grid(self.shapes[x])
        codes = self.add(Q, [x, *grid[1]], self.shapes[x], **grid[2])
        return self.dequantized(codes, self.shapes[x], grid)

    def dequantized(self, codes, shape, grid):
        value = self.add(DQ, [codes, *grid[1]], shape, **grid[2])
        self.grids[value] = grid
        return value

    def weight(self, shape):
        """A quantized constant of this shape, now and then behind a Transpose or a Reshape."""
        stored = self.pick([shape, shape, shape[::-1], [1, *shape]])
        grid = self.grid(stored)
        codes = self.rng.integers(*CODE_RANGES[grid[0]], stored, endpoint=True)
        value = self.dequantized(self.constant(codes, helper.tensor_dtype_to_np_dtype(grid[0])), stored, grid)
        if len(stored) > len(shape):
            value = self.add("Reshape", [value, self.constant(shape)], shape)
        elif stored != shape:
            value = self.add("Transpose", [value], shape)
        return self.pair(value, value if self.chance(0.5) else None) if self.chance(0.3) else value

    def move(self, x):
        shape = self.shapes[x]
        axis, count = int(self.rng.integers(len(shape))), math.prod(shape)

        def resized(size):
            return [*shape[:axis], size, *shape[axis + 1 :]]

        match self.rng.integers(10):
            case 0:
                target = self.pick(
                    [shape, [count], [shape[0], count // shape[0]], [1, 1, count // shape[-1], shape[-1]]]
                )
                return self.add("Reshape", [x, self.constant(target)], target)
            case 1 if len(shape) < 5:
                return self.add("Unsqueeze", [x, self.constant([axis])], [*shape[:axis], 1, *shape[axis:]])
            case 2:
                return self.add("Flatten", [x], [math.prod(shape[:axis]), math.prod(shape[axis:])], axis=axis)
            case 3:
                start = int(self.rng.integers(shape[axis]))
                return self.add(
                    "Slice", [x, *map(self.constant, ([start], [999], [axis]))], resized(shape[axis] - start)
                )
            case 4:
                return self.add("Gather", [x, self.constant([-1, 0])], resized(2), axis=axis)
            case 5 if count < 500:
                target = resized(3) if shape[axis] == 1 else shape
                return self.add("Expand", [x, self.constant(target)], target)
            case 6 if shape[axis] > 1:
                parts = [1, shape[axis] - 1]
                return self.add("Split", [x, self.constant(parts)], *map(resized, parts), axis=axis)
            case 7 if len(shape) == 4:
                return self.add("MaxPool", [x], shape, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
            case 8 if count < 500 and self.real != np.float16:
                scales = self.constant([1 + (index == axis) for index in range(len(shape))], np.float32)
                return self.add("Resize", [x, "", scales], resized(2 * shape[axis]), mode="nearest")
        perm = self.rng.permutation(len(shape)).tolist()
        return self.add("Transpose", [x], [shape[index] for index in perm], perm=perm)

    def compute(self, x):
        shape = self.shapes[x]
        match self.rng.integers(7):
            case 0:
                return self.add(self.pick(["Relu", "Relu", "Neg", "Identity"]), [x], shape)
            case 1:
                return self.add(
                    "Clip", [x, *(self.constant(bound, self.real) for bound in (0, self.pick([1, 20])))], shape
                )
            case 2:
                other = self.pick([value for value in self.grids if self.shapes[value] == shape] or [x])
                return self.add(self.pick(["Add", "Mul"]), [x, other], shape)
            case 3:
                return self.add(self.pick(["Add", "Sub", "Mul"]), [x, self.weight(shape[-self.pick([1, 2]) :])], shape)
            case 4:
                return self.add("MatMul", [x, self.weight([shape[-1], 3])], [*shape[:-1], 3])
            case 5:
                branches = [x, self.constant(self.pick([0, 0.7, -3.3, -60000]), self.real)][:: self.pick([1, -1])]
                return self.add("Where", [self.constant(self.rng.random(shape) < 0.5, bool), *branches], shape)
        return self.add("Concat", [x, x], [*shape[:-1], 2 * shape[-1]], axis=-1)

    def model(self):
        self.shapes["x"] = [1, 2, 3, 4]
        values = [self.pair("x") if self.chance(0.8) else "x"]
        for _ in range(self.rng.integers(3, 14)):
            x = values[-1] if self.chance(0.75) else self.pick([*values, self.weight([2, 4, 3])])
            # Next to an operator with no float16 kernel, ONNX Runtime runs a DQ in float32 and changes its last bit.
            moves = self.chance(0.55) or self.real == np.float16
            y = self.move(x) if moves else self.compute(x)
            if self.chance(0.75):
                y = self.pair(y, x if self.chance(0.85 if moves else 0.2) else None)
            values.append(self.pair(y, y if self.chance(0.7) else None) if self.chance(0.1) else y)
        real = helper.np_dtype_to_tensor_dtype(np.dtype(self.real))
        names = dict.fromkeys(["x", values[-1], *(value for value in values if self.chance(0.2))])
        first, *outputs = (helper.make_tensor_value_info(name, real, self.shapes[name]) for name in names)
        graph = helper.make_graph(self.nodes, "random", [first], outputs, self.constants)
        opsets = [helper.make_opsetid(domain, 1 if domain else self.opset) for domain in {"", self.domain}]
        return helper.make_model(graph, opset_imports=sorted(opsets, key=lambda entry: entry.domain), ir_version=11)


def _in_standard_domain(model):
    """A copy whose types onnx can infer."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in model.graph.node:
        node.domain = ""
    for entry in model.opset_import:
        entry.version = max(entry.version, 21)
    return model


def in_float(model: onnx.ModelProto):
    """The float operators that reach an output and lack a DQ for a data input or a single Q for an output."""
    graph = onnx.shape_inference.infer_shapes(_in_standard_domain(model)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    makers = {name: node for node in model.graph.node for name in node.output}
    readers = defaultdict(list, {value.name: ["output"] for value in model.graph.output})
    live = []
    for node in reversed(model.graph.node):
        if any(readers[name] for name in node.output):
            live.append(node)
            for name in node.input:
                readers[name].append(node.op_type)

    def is_enclosed(node):
        several = node.op_type in ("Add", "Concat", "Gemm", "MatMul", "Mul", "Sub", "Conv", "ConvTranspose")
        data = node.input[1:] if node.op_type == "Where" else node.input if several else node.input[:1]
        has_dqs = all(name in makers and makers[name].op_type == DQ for name in data)
        return types[data[0]] != types[model.graph.input[0].name] or (
            has_dqs and all(readers[name] in ([], [Q]) for name in node.output)
        )

    return [
        node.op_type for node in live if node.op_type not in (Q, DQ, "Constant", "Identity") and not is_enclosed(node)
    ]
