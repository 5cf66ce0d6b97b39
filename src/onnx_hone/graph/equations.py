"""Read the equation of an Einsum."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.facts import rank
from onnx_hone.graph.nodes import attribute, inputs

_DIGITS = "9876543210"


def written_terms(einsum: Node) -> tuple[list[str], str]:
    """The term of each input, and that of the result, which without an arrow has the letters that occur once."""
    given, arrow, result = attribute(einsum, "equation").replace(" ", "").partition("->")
    if not arrow:
        once = sorted(axis for axis in given if axis.isalpha() and given.count(axis) == 1)
        result = ("..." if "..." in given else "") + "".join(once)
    return given.split(","), result


def einsum_terms(einsum: Node) -> tuple[list[str], str]:
    """A letter for each axis of each input, and of the result. Those under an ellipsis get digits, from the last."""
    (written, result), operands = written_terms(einsum), inputs(einsum)
    require(len(written) == len(operands), "its equation does not have one term for each input")
    counts = [rank(x) - len(term.replace("...", "")) for term, x in zip(written, operands, strict=True)]
    unnamed = [_DIGITS[len(_DIGITS) - count :] for count in counts]
    terms = [term.replace("...", digits) for term, digits in zip(written, unnamed, strict=True)]
    require(list(map(len, terms)) == list(map(rank, operands)), "a term does not fit its tensor's rank")
    result = result.replace("...", max(unnamed, key=len))
    require(len(set(result)) == len(result) and set(result) <= set("".join(terms)), "its equation is not valid")
    return terms, result
