"""What a pass is, and the decorator that makes one from a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from onnx_hone.options import Options

if TYPE_CHECKING:
    from onnx_hone.rewrite.editor import Editor
    from onnx_hone.rewrite.rule import Exactness

PassFunction: TypeAlias = Callable[["Editor"], None]


@dataclass(frozen=True)
class Pass:
    """Work on the whole graph. It edits through the `Editor`, which records that and leaves the facts fresh."""

    name: str
    summary: str
    function: PassFunction
    exactness: Exactness | None  # None if it changes nothing that is computed, as when it only warns.
    options: tuple[str, ...] = ()  # The fields of `Options` that ask for it. Without any it always runs.
    keeps_units: bool = True
    level: int = 1
    group: str = "passes"

    def is_wanted(self, options: Options) -> bool:
        return not self.options or any(map(options.is_set, self.options))


def graph_pass(*options: str, exactness: Exactness | None, keeps_units: bool = True) -> Callable[[PassFunction], Pass]:
    """Make a pass of a function. It runs if one of these options is set, or always if none is named."""

    def make(function: PassFunction) -> Pass:
        return Pass(function.__name__, summary_of(function), function, exactness, options, keeps_units)

    return make


def summary_of(function: object) -> str:
    """The first paragraph of its docstring."""
    return " ".join(inspect.cleandoc(function.__doc__ or "").split("\n\n")[0].split("\n"))
