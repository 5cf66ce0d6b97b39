"""Other tools' quantizers. Each takes the zoo name whose samples calibrate it, a float model and a file to write."""

from __future__ import annotations

import copy
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

from benchmarks import samples

CONVOLUTIONAL = ("resnet50_ts", "detector", "mobilenetv3", "efficientnet")


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str) -> None:
        self.remaining = iter(samples.load(name, "calibration"))

    def get_next(self) -> samples.Inputs | None:
        return next(self.remaining, None)


def ort_dynamic(name: str, source: Path, out: Path, **options: Any) -> None:
    quantization.quantize_dynamic(source, out, **options)


def ort_static(name: str, source: Path, out: Path, **options: Any) -> None:
    quantization.quantize_static(source, out, _Reader(name), **options)


def ort_qnn(name: str, source: Path, out: Path, *, bits: int | None = None, **options: Any) -> None:
    activations = QuantType.QUInt16 if (bits or _usual_bits(name)) == 16 else QuantType.QUInt8
    config = get_qnn_qdq_config(source, _Reader(name), activation_type=activations, **options)
    quantization.quantize(source, out, config)


def ort_qnn_preprocessed(name: str, source: Path, out: Path) -> None:
    """With constants folded first. Without that, a Resize's scales and T5's position buckets are quantized too."""
    with tempfile.TemporaryDirectory() as scratch:
        folded = Path(scratch, "folded.onnx")
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        ort_qnn(name, folded, out)


def nncf(name: str, source: Path, out: Path) -> None:
    os.environ["NNCF_CI"] = "1"  # Turns its telemetry off.
    import nncf

    calibration = samples.load(name, "calibration")
    kind = None if name in CONVOLUTIONAL else nncf.ModelType.TRANSFORMER
    advanced = nncf.AdvancedQuantizationParameters()
    if name == "smollm2_step":  # Smoothing fails on the head, whose weight is the transposed embedding.
        advanced.smooth_quant_alphas.matmul = -1
    options = {"subset_size": len(calibration), "model_type": kind, "advanced_parameters": advanced}
    onnx.save(nncf.quantize(onnx.load(source), nncf.Dataset(calibration), **options), out)


def aimet(name: str, source: Path, out: Path, *, bits: int | None = None, mse_samples: int = 0) -> None:
    """With min-max ranges, after sequential MSE on the first `mse_samples` samples if that is not 0."""
    import aimet_onnx

    calibration, model = samples.load(name, "calibration"), onnx.load(source)
    aimet_onnx.utils.duplicate_shared_initializers(model.graph)  # It refuses tied weights.
    simulation = aimet_onnx.QuantizationSimModel(
        model,
        param_type="int8",
        activation_type=f"int{bits or _usual_bits(name)}",
        config_file="htp_v73",
        dummy_input=calibration[0],
        session_options_kwargs={"intra_op_num_threads": 1},
    )
    if mse_samples:
        simulation.compute_encodings(calibration[:1])  # Else it runs on random token types, which may be out of range.
        aimet_onnx.apply_seq_mse(simulation, calibration[:mse_samples], nodes_to_exclude=_heads(source))
    simulation.compute_encodings(calibration)
    onnx.save(simulation.to_onnx_qdq(export_int32_bias=True, prequantize_constants=True), out)


def _heads(source: Path) -> list[str]:
    """The Gemms that see one row for each sample, which is too little to choose a range on."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(source)).graph
    shapes = {value.name: value.type.tensor_type.shape.dim for value in [*graph.value_info, *graph.output]}
    return [node.name for node in graph.node if node.op_type == "Gemm" and shapes[node.output[0]][0].dim_value == 1]


def quark(name: str, source: Path, out: Path) -> None:
    """AMD's quantizer. It holds onnx at an older release, so install `amd-quark` in an environment of its own."""
    from quark.onnx import A8W8_QCONFIG, A16W8_QCONFIG, ModelQuantizer

    config = copy.deepcopy(A16W8_QCONFIG if _usual_bits(name) == 16 else A8W8_QCONFIG)  # Quark changes it.
    ModelQuantizer(config).quantize_model(str(source), str(out), _Reader(name))


def _usual_bits(name: str) -> int:
    """The width of the activations that an NPU's user would choose."""
    return 8 if name in CONVOLUTIONAL else 16


# The suffixes of the zoo's names. ONNX Runtime advises against QOperator with signed activations.
BY_NAME = {
    "static": ort_static,
    "per_channel": partial(ort_static, per_channel=True),
    "qoperator": partial(ort_static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    "qnn": ort_qnn,
    "qnn_preprocessed": ort_qnn_preprocessed,
    "nncf": nncf,
    "aimet": aimet,
    "quark": quark,
}
