"""An offline, quantization-aware graph optimizer for ONNX models."""

import importlib
from typing import TYPE_CHECKING, Any

from onnx_hone.version import __version__ as __version__

if TYPE_CHECKING:
    from onnx_hone.analysis.match import broadcasts_into, is_filled_with, operand_orders, producer, sole_producer
    from onnx_hone.api import inspect, optimize, verify
    from onnx_hone.commands.optimize import Result
    from onnx_hone.errors import CheckFailed, HoneError, require
    from onnx_hone.graph.facts import constant, dtype, is_constant, shape
    from onnx_hone.graph.nodes import attribute, ints
    from onnx_hone.rewrite.builder import Builder
    from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Rule, rule

__all__ = [
    "EXACT", "LOSSY", "ROUNDING", "Builder", "CheckFailed", "HoneError", "Result", "Rule", "attribute",
    "broadcasts_into", "constant", "dtype", "inspect", "ints", "is_constant", "is_filled_with", "operand_orders",
    "optimize", "producer", "require", "rule", "shape", "sole_producer", "verify",
]  # fmt: skip

_HOMES = ("errors", "api", "rewrite.rule", "rewrite.builder", "analysis.match", "graph.nodes", "graph.facts")


def __getattr__(name: str) -> Any:
    """Import on first use: onnx takes a second to load, which `onnx-hone --help` must not pay."""
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"{__name__}.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
