"""Tell a call of the builder that no opset takes, which is a mistake, from one that only the model's opset does not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from onnx_ir import Attr, AttributeType, Value

from onnx_hone.errors import Unproved
from onnx_hone.graph.nodes import DQ, OLDER_NAMES, Q
from onnx_hone.graph.schemas import NEWEST_OPSET, OLDEST_OPSET, Parameters, signature
from onnx_hone.wording import plural, suggestion

_ITEM_TYPES = {
    AttributeType.INTS: AttributeType.INT,
    AttributeType.FLOATS: AttributeType.FLOAT,
    AttributeType.STRINGS: AttributeType.STRING,
}


@dataclass(frozen=True)
class Call:
    op_type: str
    domain: str
    operands: Sequence[Value | None]
    arguments: Mapping[str, Any]
    # None for a copy, which takes from its original whatever the call leaves out.
    output_count: int | None

    def check(self, known: Parameters | None, version: int) -> None:
        """Give up the rule if another opset would take this call, and raise a TypeError if none would."""
        if fault := self._fault(known):
            domain = "" if self.op_type in (Q, DQ) else self.domain  # ONNX Runtime's follow the standard ones.
            others = (signature(self.op_type, other, domain) for other in range(OLDEST_OPSET, NEWEST_OPSET + 1))
            if any(other is not None and self._fault(other) is None for other in others):
                raise Unproved(f"in opset {version}, {self.op_type} {fault}")
            raise TypeError(f"{self.op_type} {fault}.{self._near_keywords(known)}")

    def _fault(self, known: Parameters | None) -> str | None:
        for index, operand in enumerate(self.operands):
            if operand is not None and not isinstance(operand, Value):
                return f"got a {type(operand).__name__} for input {index}. Pass a value, such as g.constant makes"
        given = {name: value for name, value in self.arguments.items() if value is not None}
        for name, value in given.items():
            if fault := _keyword_fault(known, name, value):
                return fault
        return None if known is None else self._count_fault(known, given)

    def _count_fault(self, known: Parameters, given: Mapping[str, Any]) -> str | None:
        places = [index for index, operand in enumerate(self.operands) if operand is not None]
        places += [known.inputs[name] for name, value in given.items() if is_input(known, name, value)]
        count, is_copy = max(places, default=-1) + 1, self.output_count is None
        if count >= known.input_counts.stop or (count < known.input_counts.start and not is_copy):
            return f"takes {_amount(known.input_counts, 'input')}, not {count}"
        if is_copy:
            return None
        if self.output_count not in known.output_counts:
            return f"has {_amount(known.output_counts, 'output')}, not {self.output_count}"
        missing = known.required - {attribute_name(known, name) for name in given}
        return f"needs the keyword `{min(missing)}`" if missing else None

    def _near_keywords(self, known: Parameters | None) -> str:
        names = [*known.attributes, *known.inputs] if known else []
        return "".join(suggestion(name, names) for name in self.arguments if name not in names)


def is_input(known: Parameters, name: str, value: object) -> bool:
    return name in known.inputs and (name not in known.attributes or isinstance(value, Value))


def attribute_name(known: Parameters | None, name: str) -> str:
    """Some arguments had another name while they were attributes."""
    return name if known is None or name in known.attributes else OLDER_NAMES.get(name, name)


def _keyword_fault(known: Parameters | None, name: str, value: object) -> str | None:
    if known is None:
        return f"has no schema, so the value for `{name}` must go by position" if isinstance(value, Value) else None
    if is_input(known, name, value):
        return None
    kind = known.attributes.get(attribute_name(known, name))
    if kind is None:
        return f"has no input or attribute `{name}`"
    if isinstance(value, Value):
        return f"takes `{name}` as an attribute, which cannot be a tensor of the graph"
    return None if _fits(kind, value) else f"takes {kind.name} for `{name}`, not {value!r}"


def _fits(kind: AttributeType, value: object) -> bool:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Attr):
        return value.type == kind
    if kind in _ITEM_TYPES:
        if isinstance(value, list | tuple):
            return all(_fits(_ITEM_TYPES[kind], item) for item in value)
        return isinstance(value, Iterable) and not isinstance(value, str)
    if kind in (AttributeType.INT, AttributeType.FLOAT):
        return isinstance(value, Real) and (kind == AttributeType.FLOAT or float(value).is_integer())
    return kind != AttributeType.STRING or isinstance(value, str | bytes)


def _amount(counts: range, noun: str) -> str:
    least, most = counts[0], counts[-1]
    if least == most:
        return plural(least, noun)
    return f"{least} or more {noun}s" if most >= 2**31 - 1 else f"{least} to {most} {noun}s"
