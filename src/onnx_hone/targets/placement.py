"""Which nodes run on the device and which on the CPU, and into how many partitions that cuts the graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.facts import facts, is_constant, maybe_shape
from onnx_hone.graph.kinds import CONTROL_FLOW, is_deterministic, is_random
from onnx_hone.graph.nodes import DQ, Q, inputs, label, op, reads
from onnx_hone.options import Options
from onnx_hone.targets.sizes import has_fixed_size, size_fault
from onnx_hone.targets.target import Target

_Judge: TypeAlias = Callable[[Node], str | None]
_MOST_FOLDED_VALUES = 64


@dataclass(frozen=True)
class CpuNode:
    label: str
    op: str
    reason: str
    # The node that is the cause, if this one is refused only for the free size that it has from there.
    behind: str | None = None


@dataclass(frozen=True)
class CopyBack:
    """A tensor that the CPU waits for in the middle of a run, and the first node that needs it there."""

    tensor: str
    reader: CpuNode


@dataclass(frozen=True)
class Placement:
    """Q and DQ go with the operators that they belong to, and are listed only where they are refused themselves."""

    source: Literal["predicted", "compiler"]
    # The labels of the nodes in each NPU partition.
    partitions: tuple[tuple[str, ...], ...]
    cpu_nodes: tuple[CpuNode, ...]
    # The stretches that run one after another: whether on the NPU, and how many nodes.
    segments: tuple[tuple[bool, int], ...]
    # The nodes that are counted on the NPU without proof, each with what is not known.
    doubts: tuple[CpuNode, ...] = ()
    device: str = "NPU"
    # None for a device on which every node on the CPU counts as a fault.
    copies_back: tuple[CopyBack, ...] | None = None

    @property
    def is_all_on_npu(self) -> bool:
        if self.copies_back is not None:
            return bool(self.partitions) and not self.copies_back
        return len(self.partitions) == 1 and not self.cpu_nodes and not self.doubts


def predict(model: ir.Model, target: Target, options: Options) -> Placement | None:
    """Where the target would put the nodes of a model, or None if it does not say."""
    refusal = target.refusal
    if target.placement is not None:
        return target.placement(model)
    if refusal is None:
        return None
    return place(model, lambda node: refusal(node, options), lambda node: target.doubt(node, options))


def suspected_cause(node: Node, target: Target, options: Options) -> str | None:
    """What the target's description has against the node, or against the Qs and DQs on either side of it."""
    nearby = [node]
    for neighbours in (Node.predecessors, Node.successors):
        pending = [node]
        while pending:
            found = [other for other in neighbours(pending.pop()) if op(other) in (Q, DQ)]
            nearby, pending = nearby + found, pending + found
    judges = [target.refusal, target.doubt] if target.refusal else []
    return next(filter(None, (judge(other, options) for judge in judges for other in nearby)), None)


def place(model: ir.Model, refusal: _Judge, doubt: _Judge = lambda _: None) -> Placement:
    """Cut the graph as ONNX Runtime does: a partition takes all that it can before the CPU gets a turn.

    Turns alternate: the CPU has the even ones and the NPU the odd ones.
    """
    turns: dict[Value, int] = {}
    partitions: defaultdict[int, list[str]] = defaultdict(list)
    counts: Counter[int] = Counter()
    cpu_nodes, doubts = [], []
    unsized: dict[Value, CpuNode] = {}
    for node in running_nodes(model):
        turn = max((turns.get(value, 0) for value in reads(node)), default=0)
        reason = refusal(node)
        if reason is not None:
            turn += turn % 2
            cpu_nodes.append(_on_cpu(node, reason, unsized))
            counts[turn] += 1
        elif op(node) not in (Q, DQ):
            turn |= 1
            partitions[turn].append(label(node))
            counts[turn] += 1
        if reason is None and (origin := _unsized_origin(node, unsized)):  # The compiler does not name each Q and DQ.
            unsized.update((value, origin) for value in node.outputs if not has_fixed_size(value))
        if reason is None and (unknown := doubt(node)):
            doubts.append(CpuNode(label(node), node.op_type, unknown))
        turns.update(dict.fromkeys(node.outputs, turn))
    segments = tuple((bool(turn % 2), counts[turn]) for turn in sorted(counts))
    labels = tuple(tuple(partitions[turn]) for turn in sorted(partitions))
    return Placement("predicted", labels, tuple(cpu_nodes), segments, tuple(doubts))


def _on_cpu(node: Node, reason: str, unsized: dict[Value, CpuNode]) -> CpuNode:
    """`unsized` holds, for each tensor without a fixed size, the first node on its way that was refused."""
    found = CpuNode(label(node), node.op_type, reason)
    origin = _unsized_origin(node, unsized)
    unsized.update((value, origin or found) for value in node.outputs if not has_fixed_size(value))
    is_behind = origin is not None and reason == size_fault(node)
    return CpuNode(found.label, found.op, origin.reason, origin.label) if origin and is_behind else found


def _unsized_origin(node: Node, unsized: dict[Value, CpuNode]) -> CpuNode | None:
    return next((unsized[value] for value in inputs(node) if value in unsized), None)


def is_known_at_load(value: Value) -> bool:
    """Whether the value is a constant, or the runtime computes it from constants and fixed sizes as it loads."""
    pending, seen = [value], {value}
    while pending and len(seen) <= _MOST_FOLDED_VALUES:
        value = pending.pop()
        node, contents = value.producer(), facts(value).elements
        if is_constant(value) or (contents is not None and all(isinstance(item, int) for item in contents.flat)):
            continue
        if node is None or op(node) in CONTROL_FLOW or is_random(node):
            return False
        pending += set(inputs(node)) - seen
        seen.update(inputs(node))
    return not pending


def running_nodes(model: ir.Model) -> Iterable[Node]:
    """The nodes that are left when the runtime has loaded the model, folded its constants and dropped dead ends."""
    known: set[Value] = set()
    for node in model.graph:
        if op(node) in ("Shape", "Size"):
            sizes = maybe_shape(node.inputs[0])
            is_folded = sizes is not None and all(isinstance(size, int) for size in sizes)
        else:
            is_folded = op(node) not in (DQ, *CONTROL_FLOW) and all(v in known or is_constant(v) for v in inputs(node))
        if is_folded and is_deterministic(node):
            known.update(node.outputs)
    needed, running = set(model.graph.outputs), []
    for node in reversed(model.graph):
        if not needed.isdisjoint(node.outputs) and known.isdisjoint(node.outputs):
            running.append(node)
            needed.update(reads(node))
    return reversed(running)
