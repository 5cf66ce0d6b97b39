"""Intel's NPU, through OpenVINO: 8 bits around Conv, MatMul and Add, and float16 elsewhere."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.units import quantizer
from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import DQ, Q, op
from onnx_hone.options import Options
from onnx_hone.rewrite.rule import group
from onnx_hone.running.runner import Backend
from onnx_hone.targets import npu
from onnx_hone.targets.openvino_npu import codes, forms, strip
from onnx_hone.targets.openvino_npu.refusals import refusal
from onnx_hone.targets.openvino_npu.review import review_pairs, warn_of_free_sizes
from onnx_hone.targets.openvino_npu.scheme import scheme
from onnx_hone.targets.target import Target


def _unsupported(node: Node, options: Options) -> bool:
    """A MatMul or an Add that became a Gemm would lose the pairs on either side."""
    if op(node) != "Gemm":
        return npu.unsupported(node, options)
    return any(made_by(value, DQ) for value in node.inputs) or _is_quantized(node.outputs[0])


def _is_quantized(value: Value) -> bool:
    return quantizer(value) is not None or any(op(reader) == Q for reader in value.consumers())


def _backend(options: Options) -> Backend:
    if importlib.util.find_spec("openvino") is None:
        raise HoneError('OpenVINO is not installed: pip install "onnx-hone[openvino]"')
    script = Path(__file__).with_name("session.py")
    return Backend("OpenVINO's CPU device", script, load_seconds=600, slowness=10, has_caveats=True)


TARGET = Target(
    name="openvino-npu",
    precisions=("int8", "w8a16"),
    scheme=scheme,
    early_rules=[*npu.EARLY_RULES, *group("masks", strip.shrink_stripped_mask)],
    rules=[
        *group("strip", strip.separate_dq_reader, strip.strip_pair, codes.int8_to_uint8),
        *npu.RULES,
        *group("openvino", forms),
    ],
    skips=("spread", "quantize_where_scalar"),
    unsupported=_unsupported,
    after_rules=[review_pairs, npu.warn_of_large_constants, warn_of_free_sizes],
    refusal=refusal,
    backend=_backend,
)
