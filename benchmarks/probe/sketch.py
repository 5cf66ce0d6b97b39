"""Build a model of one operator from seeded choices, in a float, integer or quantized form."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from onnx_hone.analysis.units import KEEP_PARAMETERS

MICROSOFT = "com.microsoft"
FLOATS = (np.float32,) * 3 + (np.float16,)
NUMBERS = (*FLOATS, np.float32, np.int32, np.int64)
ANYTHING = (*NUMBERS, np.float32, np.bool_, np.bool_, np.uint8, np.float32, np.int8)
_CODES = (np.uint8, np.uint8, np.int8, np.int8, np.uint16, np.uint16, np.uint16, np.int16)
_FLAWS = (None,) * 16 + ("no Q", "no DQ", "float constants", "channels", "other type", "other scale")
_WEIGHTS = ("same", "same", "uint8", "int8", "channels", "channels", "asymmetric", "int4", "blocks", "other axis")


ort.set_default_logger_severity(4)


def run_on_cpu(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0).run(None, inputs)


class Sketch:
    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(32))
        self.opset = self.pick(13, 17, 18, 20, 21, 21, 22, 23, 24)
        self.type: Any = np.float32
        self.inputs: dict[str, np.ndarray] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.notes: list[str] = []
        self._arguments: set[str] = set()  # Constants that no quantizer should touch.
        self._channel_axes: dict[str, int] = {}
        self._bias: str | None = None

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def rarely(self, *choices: Any) -> Any:
        """Mostly None, which leaves an argument out."""
        return self.pick(*choices) if self.random.random() < 0.25 else None

    def shape(self, least: int = 0, most: int = 5) -> list[int]:
        count = self.pick(*(rank for rank in (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 5) if least <= rank <= most))
        sizes = [self.pick(1, 2, 3, 4, 5) for _ in range(count)]
        return [*sizes[:-1], self.pick(*[4, 6, 8] * 12, 1, 1, 0)] if sizes else []

    def axis(self, shape: Sequence[int]) -> int:
        return self.pick(-1, self.random.randrange(-len(shape), len(shape)))

    def tensor(
        self, shape: Sequence[int], kind: Any = None, low: float = -2, high: float = 2, stored: bool = False
    ) -> str:
        kind = np.dtype(kind or self.type)
        if kind.kind == "f":  # The NPU's floats are float16, in which two nearly equal numbers would be a tie.
            return self.given(self.numbers.uniform(low, high, shape).astype(np.float16).astype(kind), stored)
        low, high = (0, 1) if kind.kind == "b" else (max(low, 0) if kind.kind == "u" else low, high)
        return self.given(self.numbers.integers(np.ceil(low), high, shape, endpoint=True).astype(kind), stored)

    def given(self, array: Any, stored: bool) -> str:
        name = f"{'c' if stored else 'x'}{len(self.inputs) + len(self.constants)}"
        (self.constants if stored else self.inputs)[name] = np.asarray(array)
        return name

    def weight(self, shape: Sequence[int], channel_axis: int, low: float = -1) -> str:
        """It is computed now and then."""
        name = self.tensor(shape, low=low, high=1.5, stored=self.random.random() < 0.88)
        if name in self.constants:
            self._channel_axes[name] = channel_axis % len(shape)
        return name

    def bias(self, shape: Sequence[int]) -> str:
        self._bias = self.tensor(shape, stored=self.random.random() < 0.93)
        return self._bias

    def argument(self, value: Any, kind: Any = None) -> str:
        array = np.asarray(value, kind)
        name = self.given(array.astype(self.type) if array.dtype == np.float64 else array, self.random.random() < 0.97)
        self._arguments.add(name)
        return name

    def op(self, op_type: str, *operands: str | None, outputs: int = 1, domain: str = "", **arguments: Any) -> None:
        """A keyword becomes an input or an attribute, whichever the opset has."""
        formals = [] if domain else [formal.name for formal in onnx.defs.get_schema(op_type, self.opset).inputs]
        names, attributes = [name or "" for name in operands], {}
        for key, value in arguments.items():
            if value is not None and key in formals:
                names += [""] * (formals.index(key) + 1 - len(names))
                names[formals.index(key)] = value if isinstance(value, str) else self.argument(value)
            elif value is not None:
                attributes[key] = value
        while not names[-1]:
            names.pop()
        results = [f"y{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, "probed", domain=domain, **attributes))

    def finish(self) -> onnx.ModelProto:
        """The model, which is quantized in two cases of three if it can be. Raises if ONNX Runtime does not run it."""
        (node,) = self.nodes
        results = dict(zip(node.output, run_on_cpu(self._model(dict.fromkeys(node.output)), self.inputs), strict=True))
        if not all(np.isfinite(array).all() for array in results.values()):
            raise ValueError("it has no finite result")
        if self.type == np.float32 and "Linear" not in node.op_type and self.random.random() < 0.75:
            self._quantize(node, results)
        return self._model(results)

    def _model(self, results: dict[str, Any]) -> onnx.ModelProto:
        def declared(arrays: dict[str, Any]) -> list[onnx.ValueInfoProto]:
            return [
                onnx.ValueInfoProto(name=name)
                if array is None
                else helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ]

        read = {name for node in self.nodes for name in node.input}
        stored = [numpy_helper.from_array(array, name) for name, array in self.constants.items() if name in read]
        self.inputs = {name: array for name, array in self.inputs.items() if name in read}
        graph = helper.make_graph(self.nodes, "probe", declared(self.inputs), declared(results), stored)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)

    def _quantize(self, node: onnx.NodeProto, results: dict[str, np.ndarray]) -> None:
        """As a quantizer would, but now and then with one of the flaws that quantizers leave."""
        codes, flaw = self.pick(*_CODES), self.pick(*_FLAWS)
        self.notes += [np.dtype(codes).name, *[flaw] * bool(flaw)]
        self.nodes, grids = [], []
        for index, name in enumerate(node.input):
            array = (self.inputs | self.constants).get(name)
            if array is None or array.dtype != np.float32 or name in self._arguments:
                continue
            if (flaw == "no DQ" and not index) or (flaw == "float constants" and name in self.constants):
                continue
            if name == self._bias and name in self.constants and len(grids) == 2:
                grid = self._bias_grid(array, grids[0]["scale"] * grids[1]["scale"])
            elif name in self._channel_axes:
                grid = self._weight_grid(array, codes, self._channel_axes[name])
            else:
                grid = _grid(array, codes, 1 if flaw == "channels" and array.ndim > 1 else None)
            grids.append(grid)
            node.input[index] = self._pair(name, f"{name}_real", grid) if grid else name
        self.nodes.append(node)
        for index, (name, array) in enumerate(results.items()):
            if array.dtype == np.float32 and flaw != "no Q":
                grid = _grid(array, self.pick(np.uint8, np.uint16, np.int8) if flaw == "other type" else codes)
                is_moved = node.op_type in KEEP_PARAMETERS and grids and flaw in (None, "float constants")
                node.output[index] = f"{name}_float"
                self._pair(f"{name}_float", name, grids[0] if is_moved else grid)

    def _weight_grid(self, array: np.ndarray, codes: Any, axis: int) -> dict[str, Any]:
        form = self.pick(*_WEIGHTS)
        self.notes.append(f"{form} weights")
        if form == "blocks" and array.ndim > 1 and self.opset >= 21:
            along = 1 if axis == 0 else axis - 1
            sizes = [-(-size // 2) if index == along else size for index, size in enumerate(array.shape)]
            zero = np.zeros(sizes, self.pick(np.int8, ml_dtypes.int4))
            return {"scale": np.full(sizes, 0.25, np.float32), "zero": zero, "axis": along, "block_size": 2}
        if form == "other axis":
            return _grid(array, np.int8, (axis + 1) % array.ndim, symmetric=True)
        kind = {"same": codes, "uint8": np.uint8, "int4": ml_dtypes.int4, "asymmetric": self.pick(np.uint8, np.int8)}
        has_axis = form in ("channels", "asymmetric") or (form == "int4" and self.pick(True, False))
        is_symmetric = form in ("channels", "int4") or (form != "asymmetric" and self.pick(True, False))
        return _grid(array, kind.get(form, np.int8), axis if has_axis else None, is_symmetric)

    def _bias_grid(self, array: np.ndarray, scale: np.ndarray) -> dict[str, Any]:
        form = self.pick(*["int32"] * 6, "float", "uint8")
        self.notes.append(f"{form} bias")
        if form != "int32":
            return _grid(array, np.uint8) if form == "uint8" else {}
        scale = scale if scale.shape in ((), array.shape[-1:]) else scale.max()
        scale = np.maximum(scale, np.float32(2**-29))
        return {"scale": scale, "zero": np.zeros(scale.shape, np.int32), "axis": array.ndim - 1 if scale.ndim else None}

    def _pair(self, source: str, result: str, grid: dict[str, Any]) -> str:
        scale, zero, axis, block = grid["scale"], grid["zero"], grid["axis"], grid.get("block_size")
        is_new_type = zero.dtype in (np.uint16, np.int16, ml_dtypes.int4)
        attributes = {"domain": MICROSOFT if is_new_type and self.opset < 21 else "", "axis": axis, "block_size": block}
        parameters, codes = [self.given(scale, True), self.given(zero, True)], f"{source}_codes"
        if (array := self.constants.get(source)) is None:
            self.nodes.append(helper.make_node("QuantizeLinear", [source, *parameters], [codes], **attributes))
        else:
            if block:
                scale, zero = scale.flat[0], zero.flat[0]
            elif axis is not None:
                scale, zero = (each.reshape(-1, *[1] * (array.ndim - 1 - axis)) for each in (scale, zero))
            limits = ml_dtypes.iinfo(zero.dtype)
            steps = np.rint(array / scale) + zero.astype(float)
            self.constants[codes] = np.asarray(steps.clip(limits.min, limits.max)).astype(zero.dtype)
        self.nodes.append(helper.make_node("DequantizeLinear", [codes, *parameters], [result], **attributes))
        return result


def _grid(array: np.ndarray, codes: Any, axis: int | None = None, symmetric: bool = False) -> dict[str, Any]:
    others = tuple(other for other in range(array.ndim) if other != axis)
    low, high, limits = array.min(others, initial=0), array.max(others, initial=1e-3), ml_dtypes.iinfo(codes)
    if symmetric:
        middle = (limits.min + limits.max + 1) // 2
        scale, zero = np.maximum(high, -low) / (limits.max - middle), np.full(low.shape, middle)
    else:
        scale = (high - low) / (limits.max - limits.min)
        zero = limits.min + np.rint(-low / scale)
    return {"scale": np.asarray(scale, np.float32), "zero": np.asarray(zero).astype(codes), "axis": axis}
