"""OpenVINO's CPU device. `running/worker.py` runs this script, so it imports nothing of onnx-hone."""

import functools
import os
from typing import Any

import numpy as np

os.environ["CI"] = "true"  # Which turns OpenVINO's telemetry off.

import openvino
from openvino import opset13 as ops

# Left to itself, the device picks bfloat16 or quantizes activations wherever the processor favours that.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
_IN_FLOAT = (
    "This processor's 8-bit products saturate, which an NPU's do not. So OpenVINO computed the codes in float, "
    "without its low-precision transforms. A processor with VNNI runs those too."
)


class Session:
    def __init__(self, path: str) -> None:
        core = openvino.Core()
        self._compiled = core.compile_model(path, "CPU", SETTINGS)
        self._is_in_float = _multiplies_codes(self._compiled) and _products_saturate()
        if self._is_in_float:
            self._compiled = core.compile_model(path, "CPU", {**SETTINGS, "LP_TRANSFORMS_MODE": False})

    def caveat(self) -> str | None:
        return _IN_FLOAT if self._is_in_float else None

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """An output has the names of all the tensors that OpenVINO has merged into it, and unread inputs are gone."""
        taken = {name for port in self._compiled.inputs for name in port.get_names()}
        results = self._compiled({name: array for name, array in inputs.items() if name in taken})
        return {name: np.array(array) for port, array in results.items() for name in port.get_names()}


def _multiplies_codes(compiled: Any) -> bool:
    layers = (layer.get_rt_info() for layer in compiled.get_runtime_model().get_ops())
    return any(
        layer["layerType"].astype(str) in _PRODUCTS and layer["runtimePrecision"].astype(str) in ("u8", "i8")
        for layer in layers
    )


@functools.cache
def _products_saturate() -> bool:
    """Without VNNI, x86 adds each two products of uint8 and int8 in 16 bits. This tries the largest ones."""
    sizes = (1, 16, 4, 4)
    image = ops.parameter(sizes, np.float32)
    low, high = (ops.constant(end, np.float32) for end in (0, 255))
    codes = ops.fake_quantize(image, low, high, low, high, 256)
    weight = ops.convert(ops.constant(np.full((16, 16, 1, 1), 127, np.int8)), np.float32)
    sums = ops.convolution(codes, ops.multiply(weight, np.float32(0.5)), [1, 1], [0, 0], [0, 0], [1, 1])
    compiled = openvino.Core().compile_model(openvino.Model([sums], [image]), "CPU", SETTINGS)
    return not np.allclose(compiled(np.full(sizes, 255, np.float32))[0], 16 * 255 * 127 / 2, rtol=0.01)
