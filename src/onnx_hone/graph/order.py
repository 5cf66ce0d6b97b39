"""Keep the nodes of a graph in an order in which they can run."""

from __future__ import annotations

from onnx_ir import Graph, Node

from onnx_hone.graph.nodes import subgraphs


def sort(main: Graph) -> None:
    """Order the nodes so that each follows its inputs. Raises ValueError on a cycle."""
    if not _is_sorted(main, set()):
        main.sort()


def _is_sorted(graph: Graph, seen: set[Node | None]) -> bool:
    seen.add(None)
    for node in graph:
        if any(value is not None and value.producer() not in seen for value in node.inputs):
            return False
        if node.attributes.data and not all(_is_sorted(body, seen) for body in subgraphs(node)):
            return False
        seen.add(node)
    return True
