"""What passes between the builder, the editor and the driver."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from onnx_ir import Graph, Node, Value


@dataclass
class Draft:
    """A node that a rule has made, and the node whose name and notes it takes if that one goes."""

    node: Node
    origin: Node | None = None


@dataclass
class Notes:
    """What a rule has to say beside its replacement. It counts only if that is taken."""

    changes: list[str] = field(default_factory=list)
    details: list[tuple[str, Any]] = field(default_factory=list)
    metadata: list[tuple[Node, str, str]] = field(default_factory=list)
    wanted_ops: list[str] = field(default_factory=list)  # These count if it is not.

    def __bool__(self) -> bool:
        return bool(self.changes or self.details or self.metadata or self.wanted_ops)


@dataclass
class Edit:
    """What applying one answer of a rule did to the graph, which is enough to undo it."""

    replaced: dict[Value, Value]
    moved_uses: list[tuple[Node, int, Value]] = field(default_factory=list)
    moved_outputs: list[tuple[Graph, int, Value]] = field(default_factory=list)
    born: list[Node] = field(default_factory=list)
    dead: dict[Node, None] = field(default_factory=dict)
    # Values that gained or lost a reader.
    touched: list[Value] = field(default_factory=list)

    @property
    def lost(self) -> list[Node]:
        """The dead nodes that were in the model, without the drafts that nothing came to read."""
        return [node for node in self.dead if node.graph is not None]

    @property
    def readers(self) -> list[Node]:
        return [node for node, _, _ in self.moved_uses if node not in self.dead]
