"""onnxruntime-web's WebGPU provider. A node on the CPU costs little there, unless it must wait for the GPU's data."""

from __future__ import annotations

from onnx_hone.rewrite.rule import group
from onnx_hone.rewrite.target import Form
from onnx_hone.rules.forms import fused_attention
from onnx_hone.targets.target import Target
from onnx_hone.targets.webgpu.assignment import predict
from onnx_hone.targets.webgpu.browser import browser_backend, logged_placement
from onnx_hone.targets.webgpu.integers import retype_for_gpu
from onnx_hone.targets.webgpu.kernels import unsupported
from onnx_hone.targets.webgpu.opsets import choose_gpu_opset
from onnx_hone.targets.webgpu.review import warn_of_copies_back

# Spelled out, they are fused again into ONNX Runtime's own operators, which have kernels in every opset.
_ATTENTION = group("forms", fused_attention.spell_out_attention, fused_attention.spell_out_rotary_embedding)

TARGET = Target(
    name="webgpu",
    early_rules=_ATTENTION,
    rules=group("webgpu", retype_for_gpu, choose_gpu_opset),
    preferred_forms=(Form.MICROSOFT_ATTENTION,),
    unsupported=unsupported,
    after_rules=[warn_of_copies_back],
    placement=predict,
    backend=browser_backend,
    compile=logged_placement,
)
