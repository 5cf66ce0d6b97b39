"""ONNX Runtime on x86 and Arm processors. It may use the runtime's own operators."""

from onnx_hone.precision.scheme import Blocks
from onnx_hone.rewrite.rule import group
from onnx_hone.rewrite.target import Form
from onnx_hone.targets.ort_cpu import fusions
from onnx_hone.targets.ort_cpu.scheme import scheme
from onnx_hone.targets.target import Target

TARGET = Target(
    name="ort-cpu",
    precisions=("int8", "int4", "float32"),
    scheme=scheme,
    blocks=Blocks(packs_products=True, packs_tables=True, rounds_inputs=True),
    preferred_forms=(Form.CONV1D_AS_CONV2D, Form.RESIDUAL_AS_SUM, Form.RESIZE_IN_ANY_LAYOUT),
    rules=group("cpu", fusions),
    # The Split behind a wider product copies its result, which takes longer than the calls that are saved.
    skips=("merge_sibling_products",),
)
