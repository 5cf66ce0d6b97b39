"""The Python API. docs/python.md lists the keywords, one for each flag of the command."""

from __future__ import annotations

from typing import Any

from onnx_hone.commands import inspect as _inspect
from onnx_hone.commands import optimize as _optimize
from onnx_hone.commands import verify as _verify
from onnx_hone.commands.optimize import Result
from onnx_hone.errors import CheckFailed
from onnx_hone.io.load import Source
from onnx_hone.options import Options


def optimize(model: Source, **options: Any) -> Result:
    """Optimize a path, a `ModelProto` or an `onnx_ir.Model`, which is left as it is, and check the result.

    Raises `HoneError` for bad input, and its subclass `CheckFailed` if a check fails.
    """
    result = _optimize.optimize(model, Options(**options))
    if not result.report["ok"]:
        raise CheckFailed(dict(result.report))
    return result


def inspect(model: Source, **options: Any) -> dict[str, Any]:
    """The report on what a model is made of and, given a `target`, on which of its nodes stay on the CPU."""
    return dict(_inspect.inspect(model, Options(**options)))


def verify(first: Source, second: Source, **options: Any) -> dict[str, Any]:
    """The report on how far two models' results are apart. Its "ok" says whether they count as equal."""
    return dict(_verify.verify(first, second, Options(**options)))
