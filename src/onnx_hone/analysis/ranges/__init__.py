"""An interval for each value, worked out forwards: proved for every input, or from what samples showed."""

from onnx_hone.analysis.ranges.forward import Ranges, grid_range
from onnx_hone.analysis.ranges.interval import Range, hull

__all__ = ["Range", "Ranges", "grid_range", "hull"]
