"""The table of functions that carry the rows of a batch through an operator, and what each of them gets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.interface.batch.rows import Rows, Tensor


@dataclass
class Site:
    """A node with at least one input that has rows."""

    node: Node
    inputs: list[Tensor | None]
    rows: Rows

    def input(self, index: int = 0) -> Tensor:
        found = self.inputs[index]
        assert found is not None
        return found

    @property
    def present(self) -> list[Tensor]:
        return [x for x in self.inputs if x is not None]

    @property
    def result(self) -> Tensor:
        """The first output as it was."""
        return Tensor(self.node.outputs[0], maybe_shape(self.node.outputs[0]))

    def require_rows_only_in(self, data: Collection[int]) -> None:
        for index, x in enumerate(self.inputs):
            if x is not None and index not in data:
                reason = f"it takes one '{x.value.name}' for the whole batch, and that would differ from row to row"
                require(not x.has_rows, reason)

    def outputs(self, *operands: Tensor | None, rows_at: int | Sequence[int], **arguments: Any) -> list[Tensor]:
        """Those of the node on other first inputs and arguments, with the rows along an axis or along one for each."""
        values: list[Value | None] = [x and x.value for x in operands]
        is_same = not arguments and all(new is old for new, old in zip(values, self.node.inputs, strict=False))
        results = self.node.outputs if is_same else self.rows.g.copy(self.node, *values, **arguments)
        axes = [rows_at] * len(results) if isinstance(rows_at, int) else rows_at
        return [
            Tensor(new, maybe_shape(old), at) for new, old, at in zip(results, self.node.outputs, axes, strict=False)
        ]

    def unstacked_outputs(self, *stacked: Tensor | None, **arguments: Any) -> list[Tensor]:
        """Those of the node on inputs that have a first axis for the rows."""
        return [self.unstacked(x.value, x) for x in self.outputs(*stacked, rows_at=0, **arguments)]

    def unstacked(self, value: Value, like: Tensor) -> Tensor:
        if value.name == "":
            return Tensor(value, None)
        return self.rows.unstacked(Tensor(value, (1, *like.shape), 0))


Handler: TypeAlias = Callable[[Site], Sequence[Tensor]]
HANDLERS: dict[str, Handler] = {}


def handles(*ops: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register
