"""OpenVINO's CPU device. `running/worker.py` runs this script, so it imports nothing of onnx-hone."""

import os
from typing import Any

import numpy as np

os.environ["CI"] = "true"  # Which turns OpenVINO's telemetry off.

import openvino

# Left to itself, the device picks bfloat16 or quantizes activations wherever the processor favours that.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}


class Session:
    def __init__(self, path: str) -> None:
        self._compiled = openvino.Core().compile_model(path, "CPU", SETTINGS)

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """An output has the names of all the tensors that OpenVINO has merged into it, and unread inputs are gone."""
        taken = {name for port in self._compiled.inputs for name in port.get_names()}
        results = self._compiled({name: array for name, array in inputs.items() if name in taken})
        return {name: np.array(array) for port, array in results.items() for name in port.get_names()}
