"""Hand out names that no value, or no node, of a model has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir

from onnx_hone.graph.nodes import values, walk

# The domain of nodes, and the key in a model's `meta`, under which loading keeps what onnx-ir has no place for.
CARRIED = "onnx_hone.carried"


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
    return Names([*(value.name for value in values(model.graph)), *_names_set_aside(model)])


def node_names(model: ir.Model) -> Names:
    return Names(node.name for node in walk(model.graph))


def _names_set_aside(model: ir.Model) -> list[str]:
    """Of the sparse initializers that no node of the main graph stands for."""
    return [t.values.name for t in model.meta[CARRIED].graph.sparse_initializer] if CARRIED in model.meta else []
