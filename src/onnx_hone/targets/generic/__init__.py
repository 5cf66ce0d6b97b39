"""Standard ONNX for any runtime. Where runtimes disagree on what is fast, it favours ONNX Runtime on the CPU."""

from onnx_hone.rewrite.target import Form
from onnx_hone.targets.generic.scheme import scheme
from onnx_hone.targets.target import Target

TARGET = Target(
    name="generic",
    precisions=("int8", "w8a16", "int4", "float16", "float32"),
    scheme=scheme,
    preferred_forms=(Form.STANDARD_ATTENTION, Form.CONV1D_AS_CONV2D, Form.RESIDUAL_AS_SUM, Form.RESIZE_IN_ANY_LAYOUT),
)
