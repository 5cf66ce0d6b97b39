"""Transposes that do nothing, or that follow each other."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import shape
from onnx_hone.graph.nodes import operand, permutation
from onnx_hone.graph.perms import is_identity, keeps_order, permuted
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule


@rule("Transpose", exactness=EXACT)
def identity_transpose(node: Node, g: Builder) -> Replacement:
    """A Transpose that leaves every axis in its place is removed."""
    require(is_identity(permutation(node)), "it moves an axis")
    return operand(node)


@rule("Transpose", exactness=EXACT)
def transpose_to_reshape(node: Node, g: Builder) -> Replacement:
    """A Transpose that moves only axes of size 1 becomes a Reshape."""
    x, perm = operand(node), permutation(node)
    require(len(shape(x)) == len(perm), "its perm does not fit its tensor's rank")
    require(keeps_order(shape(x), perm), "it reorders axes that are not proved to have size 1")
    wanted = permuted(shape(x), perm)
    if wanted == shape(x):
        return x
    target = constant_target(shape(x), wanted)
    if target is None:
        raise Unproved("no constant Reshape target gives the shape at every size")
    return g.Reshape(x, shape=target)


@rule("Transpose", exactness=EXACT)
def merge_transposes(node: Node, g: Builder) -> Replacement:
    """Two Transposes in a row become one, or none."""
    first = producer(operand(node), "Transpose")
    require(len(permutation(first)) == len(permutation(node)), "the two perms differ in length")
    perm = permuted(permutation(first), permutation(node))
    return operand(first) if is_identity(perm) else g.like(node, operand(first), perm=perm)
