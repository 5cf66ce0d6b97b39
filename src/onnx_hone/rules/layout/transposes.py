"""Transposes that do nothing, or that follow each other."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import require
from onnx_hone.graph.facts import shape
from onnx_hone.graph.nodes import operand, permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.layout.perms import is_identity, keeps_order, permuted


@rule("Transpose", exactness=EXACT)
def identity_transpose(node: Node, g: Builder) -> Replacement:
    """A Transpose that leaves every axis in its place goes."""
    return operand(node) if is_identity(permutation(node)) else None


@rule("Transpose", exactness=EXACT)
def transpose_to_reshape(node: Node, g: Builder) -> Replacement:
    """A Transpose that moves only axes of size 1 becomes a Reshape."""
    x, perm = operand(node), permutation(node)
    require(len(shape(x)) == len(perm) and keeps_order(shape(x), perm))
    wanted = permuted(shape(x), perm)
    if wanted == shape(x):
        return x
    target = constant_target(shape(x), wanted)
    return None if target is None else g.Reshape(x, shape=target)


@rule("Transpose", exactness=EXACT)
def merge_transposes(node: Node, g: Builder) -> Replacement:
    """Two Transposes in a row become one, or none."""
    first = producer(operand(node), "Transpose")
    require(len(permutation(first)) == len(permutation(node)))
    perm = permuted(permutation(first), permutation(node))
    return operand(first) if is_identity(perm) else g.like(node, operand(first), perm=perm)
