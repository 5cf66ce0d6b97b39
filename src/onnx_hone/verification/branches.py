"""Steer two models into the branches of their nested Ifs, whose conditions no made-up input need meet."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph import edges
from onnx_hone.graph.nodes import op, operand, walk
from onnx_hone.running.runner import Tensors
from onnx_hone.running.splicing import Splicer
from onnx_hone.running.subject import Subject
from onnx_hone.verification.dataflow import Dataflow
from onnx_hone.verification.twins import form_of


class Route(NamedTuple):
    """The way into one branch of an If."""

    node: Node
    state: bool
    settings: Tensors  # For the steered models.


class Branches:
    """Only Ifs on the inputs' values are steered. In the wrong branch for its sizes, a model means nothing."""

    def __init__(self, first: Subject, second: Subject) -> None:
        self._subjects = first, second
        self._ifs = ours, theirs = _data_ifs(first.model), _data_ifs(second.model)
        # Another kind of condition may go with swapped branches.
        self._are_paired = list(map(_condition_form, ours)) == list(map(_condition_form, theirs))

    def routes(self, within: Sequence[Node]) -> Iterator[Route]:
        """Into each branch that is nested in one of these nodes of the first model."""
        nested = set(walk(within)).difference(within) if self._are_paired else set()
        for node in filter(nested.__contains__, self._ifs[0]):
            around = {outer: state for outer in self._ifs[0] if (state := _side_of(node, outer)) is not None}
            yield from (Route(node, state, self.settings(around | {node: state})) for state in (True, False))

    def settings(self, states: dict[Node, bool]) -> Tensors:
        """The other Ifs follow their conditions."""
        return {
            _input_name(number, state): np.array(states.get(node) is state)
            for number, node in enumerate(self._ifs[0])
            for state in (True, False)
        }

    def steered(self) -> list[Subject]:
        """Copies of both models that also take the settings as inputs."""
        return [
            subject.altered(functools.partial(_steer, places=_places(ifs, subject.model)))
            for subject, ifs in zip(self._subjects, self._ifs, strict=True)
        ]


def _data_ifs(model: ir.Model) -> list[Node]:
    varying = Dataflow(model).varying
    return [node for node in walk(model.graph) if op(node) == "If" and operand(node) in varying]


def _condition_form(node: Node) -> Hashable:
    producer = operand(node).producer()
    return producer and form_of(producer)


def _side_of(node: Node, outer: Node) -> bool | None:
    """The state of the outer If in which the node runs, if it is inside."""
    sides = ((True, "then_branch"), (False, "else_branch"))
    return next((state for state, name in sides if node in walk(outer.attributes[name].as_graph())), None)


def _places(nodes: list[Node], model: ir.Model) -> list[int]:
    """Names may be missing, but a copy has its nodes in the same order."""
    return [place for place, node in enumerate(walk(model.graph)) if node in nodes]


def _input_name(number: int, state: bool) -> str:
    return f"onnx_hone.if{number}.{str(state).lower()}"


def _steer(model: ir.Model, places: list[int]) -> None:
    s, nodes, flag = Splicer(model), list(walk(model.graph)), ir.TensorType(DataType.BOOL)
    for number, node in enumerate(nodes[place] for place in places):
        on, off = (Value(name=_input_name(number, state), type=flag, shape=ir.Shape([])) for state in (True, False))
        model.graph.inputs.extend((on, off))
        s.go_before(node)
        edges.set_input(node, 0, s.op("And", s.op("Or", operand(node), on), s.op("Not", off)))
