"""ONNX Runtime on x86 and Arm processors. It may use the runtime's own operators."""

from onnx_hone.rewrite.target import Form
from onnx_hone.targets.target import Target

TARGET = Target(
    name="ort-cpu",
    precisions=("float32",),
    preferred_forms=(Form.CONV1D_AS_CONV2D, Form.RESIZE_IN_ANY_LAYOUT),
)
