"""Plain edits of a `GraphProto`."""

import onnx


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def reads(node):
    """The names that a node reads, in its subgraphs too."""
    yield from filter(None, node.input)
    for body in bodies(node):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from reads(inner)


def redirect(nodes, old, new):
    for node in nodes:
        node.input[:] = [new if name == old else name for name in node.input]
        for body in bodies(node):
            redirect(body.node, old, new)


def keep(field, items):
    """Make a repeated field hold these, which may be its own."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)


def sort_nodes(graph):
    """Put each node behind those that it reads. Returns False for a cycle."""
    waiting, ordered, moved = list(graph.node), [], False
    missing = {name for node in waiting for name in node.output}
    while waiting:
        ready = next((index for index, node in enumerate(waiting) if missing.isdisjoint(reads(node))), None)
        if ready is None:
            return False
        moved |= ready > 0
        ordered.append(waiting.pop(ready))
        missing.difference_update(ordered[-1].output)
    if moved:
        keep(graph.node, ordered)
    return True


def prune(graph):
    """Drop the nodes, constants and inputs that no output needs."""
    needed, live = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            live.append(node)
            needed.update(reads(node))
    keep(graph.node, reversed(live))
    for field in (graph.initializer, graph.input):
        keep(field, [item for item in field if item.name in needed])


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())
