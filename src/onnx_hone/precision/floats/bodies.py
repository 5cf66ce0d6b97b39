"""Observe the tensors inside If, Loop and Scan, which a run does not show: each body also returns their magnitudes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Graph, Node, Value

from onnx_hone.analysis.ranges import Range
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import op, subgraphs, values
from onnx_hone.precision.floats.slots import is_float32
from onnx_hone.precision.intake import copy_of
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.running.splicing import WITH_BODIES, Splicer

_NOT_RUN = -1.0
_FIRST_COMPRESS = 9


class WatchedBodies:
    """`model` is the one to record. Its main graph has all the tensors of the original's, under their names."""

    def __init__(self, original: ir.Model) -> None:
        self.model = original
        self._watched: list[tuple[Value, list[Value]]] = []
        if original.opset_imports.get("", 0) >= _FIRST_COMPRESS and any(op(n) in WITH_BODIES for n in original.graph):
            self.model = copy_of(original)
            originals = dict(zip(values(self.model.graph), values(original.graph), strict=True))
            self._s = Splicer(self.model)
            for node in [node for node in self.model.graph if op(node) in WITH_BODIES]:
                magnitudes, inner = self._watch_node(node)
                self._watched.append((magnitudes, [originals[value] for value in inner]))

    def ranges(self, run: Recording) -> dict[Value, Range]:
        """Of the original's tensors that the run reached."""
        pairs = (pair for found, inner in self._watched for pair in zip(inner, run[found].tolist()[1:], strict=True))
        return {value: Range(-magnitude, magnitude) for value, magnitude in pairs if magnitude != _NOT_RUN}

    def _watch_node(self, node: Node) -> tuple[Value, list[Value]]:
        """A list with one magnitude for each of the tensors, after an entry that keeps it from being empty."""
        s, parts = self._s, {body: self._watch_body(body) for body in subgraphs(node)}
        inner = [value for _, own in parts.values() for value in own]
        for body, (magnitudes, own) in parts.items():
            start = inner.index(own[0]) if own else 0
            before, after = (s.constant(np.full(n, _NOT_RUN)) for n in (1 + start, len(inner) - start - len(own)))
            s.go_to(body, body[-1] if len(body) else None)
            joined = s.op("Concat", before, *magnitudes, after, axis=0)
            joined.type, joined.shape = ir.TensorType(DataType.FLOAT), ir.Shape([1 + len(inner)])
            body.outputs.append(joined)
        return self._greatest(s.added_output(node), 1 + len(inner)), inner

    def _watch_body(self, body: Graph) -> tuple[list[Value], list[Value]]:
        s, nodes = self._s, list(body)
        made = (*body.inputs, *(value for node in nodes for value in node.outputs))
        magnitudes, inner = [], [value for value in made if is_float32(value) and not is_constant(value)]
        for value in inner:
            s.go_behind(value)
            sizes = s.op("Abs", s.op("Reshape", value, s.constant([-1], np.int64)))
            magnitudes.append(self._greatest(s.op("Compress", sizes, s.op("Less", sizes, s.constant(np.inf))), 1))
        for node in (node for node in nodes if op(node) in WITH_BODIES):
            found, deeper = self._watch_node(node)
            magnitudes.append(s.op("Gather", found, s.constant(np.arange(len(deeper)) + 1, np.int64)))
            inner += deeper
        return magnitudes, inner

    def _greatest(self, rows: Value, width: int) -> Value:
        """Of each column, where there may be no row. A pool needs no axes, whose form varies with the opset."""
        s = self._s
        flat = s.op("Concat", s.op("Reshape", rows, s.constant([-1], np.int64)), s.constant([_NOT_RUN] * width), axis=0)
        if width == 1:
            return s.op("ReduceMax", flat)
        columns = s.op("Transpose", s.op("Reshape", flat, s.constant([1, -1, width], np.int64)), perm=[0, 2, 1])
        return s.op("Reshape", s.op("GlobalMaxPool", columns), s.constant([-1], np.int64))
