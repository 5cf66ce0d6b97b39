"""onnxruntime-web's WebGPU provider. A node on the CPU costs little there, unless it must wait for the GPU's data."""

from __future__ import annotations

from onnx_hone.precision.scheme import Blocks
from onnx_hone.rewrite.rule import group
from onnx_hone.rules.forms.fused_attention import spell_out_attention
from onnx_hone.targets.target import Target
from onnx_hone.targets.webgpu import forms
from onnx_hone.targets.webgpu.assignment import predict
from onnx_hone.targets.webgpu.browser import browser_backend, logged_placement
from onnx_hone.targets.webgpu.integers import retype_for_gpu
from onnx_hone.targets.webgpu.kernels import unsupported
from onnx_hone.targets.webgpu.opsets import choose_gpu_opset
from onnx_hone.targets.webgpu.review import warn_of_copies_back

# No fused attention is preferred: on SwiftShader, the provider's kernel gives wrong results for long sequences.
TARGET = Target(
    name="webgpu",
    early_rules=group("forms", spell_out_attention),
    rules=[*group("webgpu", retype_for_gpu, choose_gpu_opset), *forms.RULES],
    precisions=("int4", "float16", "float32"),
    blocks=Blocks(packs_products=True, packs_tables=True),
    unsupported=unsupported,
    after_rules=[warn_of_copies_back],
    placement=predict,
    backend=browser_backend,
    compile=logged_placement,
)
