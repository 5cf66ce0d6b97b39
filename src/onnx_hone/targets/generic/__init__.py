"""Any runtime: only standard operators of the model's opset are added."""

from onnx_hone.targets.target import Target

TARGET = Target(name="generic")
