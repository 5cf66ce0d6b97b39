"""Make a failing case as small as it can be while it fails in the same way."""

from tests.fuzz.graphs import copy, keep, prune, redirect


def shrink(case, still_fails):
    while smaller := next(filter(still_fails, _smaller_cases(case)), None):
        case = smaller
    return case


def _smaller_cases(case):
    for name in case.options:
        yield case._replace(options={key: value for key, value in case.options.items() if key != name})
    for edit, *arguments in _edits(case.model.graph):
        model = copy(case.model)
        edit(model.graph, *arguments)
        prune(model.graph)
        if _weight(model.graph) < _weight(case.model.graph):
            yield case._replace(model=model)


def _weight(graph):
    return len(graph.node), len(graph.output), len(graph.input), len(graph.initializer)


def _edits(graph):
    for node in graph.node:
        yield _end_at, node.output[0]
    for index in range(len(graph.output)):
        yield _drop_output, index
    for node in graph.node:
        for source in dict.fromkeys(filter(None, node.input[:3])):
            yield _bypass, node.output[0], source


def _end_at(graph, name):
    del graph.output[:]
    graph.output.add(name=name)


def _drop_output(graph, index):
    del graph.output[index]


def _bypass(graph, name, source):
    redirect(graph.node, name, source)
    for output in graph.output:
        if output.name == name:
            output.Clear()
            output.name = source
    keep(graph.output, {output.name: output for output in graph.output}.values())
