"""Hand out names that no value, or no node, of a model has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir

from onnx_hone.graph.nodes import values, walk
from onnx_hone.io.carried import names_set_aside


class Names:
    def __init__(self, used: Iterable[str | None]) -> None:
        self._uses = Counter(used)
        self._last_suffix: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._uses:
            self._last_suffix[wish] = self._last_suffix.get(wish, 0) + 1
            name = f"{wish}_{self._last_suffix[wish]}"
        self._uses[name] = 1
        return name

    def for_outer_scope(self, name: str) -> str:
        """The name for something that leaves its subgraph, where a sibling subgraph may use the same one."""
        return name if self._uses[name] <= 1 else self.fresh(name)


def value_names(model: ir.Model) -> Names:
    return Names([*(value.name for value in values(model.graph)), *names_set_aside(model)])


def node_names(model: ir.Model) -> Names:
    return Names(node.name for node in walk(model.graph))
