"""What is known of one value on the way to a Softmax, and what sums and products make of that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from onnx_hone.analysis.ranges import Range
from onnx_hone.errors import require

# How far quantization may move a 0 or a 1.
SLACK = 0.01


@dataclass(frozen=True)
class Span:
    # The visible entries lie in this range, which includes 0.
    visible: Range = field(default_factory=Range)
    # The hidden entries lie at least this far out, on this side. It is 0 if there are none.
    hidden: float = 0.0
    # The furthest out that they may lie, as under two masks. It is infinite if that overflows.
    deepest: float = 0.0
    all_hidden: bool = False
    # Whether the hidden entries are scores plus the constant, and no scale has rounded those scores away.
    has_scores: bool = False
    # Whether the hidden entries have shared a scale with visible ones other than 0.
    is_squeezed: bool = False
    # The number that fills a constant.
    fill: float | None = None
    # A gate holds nothing but 0 and this number, which is 1 or -1.
    gate: int = 0
    # Whether the entries are those of a graph input.
    is_input: bool = False

    @property
    def width(self) -> float:
        return self.visible.width

    @property
    def factor(self) -> float:
        """The one number other than 0 that the value holds, or 0 if there is no such number."""
        return 0 if self.hidden else self.fill or self.gate


def _nearest(a: float, b: float) -> float:
    """The least extreme of two hidden levels, which must be on one side."""
    require(not (a < 0 < b or b < 0 < a), "huge numbers of both signs meet")
    return min(a, b, key=abs) if a and b else a or b


def either(a: Span, b: Span) -> Span:
    return Span(
        a.visible | b.visible,
        _nearest(a.hidden, b.hidden),
        max(a.deepest, b.deepest, key=abs),
        all_hidden=a.all_hidden and b.all_hidden,
        has_scores=a.has_scores or b.has_scores,
        is_squeezed=a.is_squeezed or b.is_squeezed,
        gate=a.gate if a.gate == b.gate else 0,
    )


def summed(a: Span, b: Span) -> Span:
    gate = next((-other.gate for one, other in ((a, b), (b, a)) if _is_near(one.fill, -other.gate)), 0)
    return replace(
        either(a, b),
        visible=a.visible + b.visible,
        deepest=a.deepest + b.deepest,
        all_hidden=a.all_hidden or b.all_hidden,
        has_scores=a.has_scores or b.has_scores or bool((a.hidden and b.width) or (b.hidden and a.width)),
        gate=gate,
    )


def difference(a: Span, b: Span) -> Span:
    """A float input is taken for a gate where it is subtracted from 1, or 1 from it."""
    a, b = (replace(x, gate=1) if x.is_input and _is_near(other.fill, 1) else x for x, other in ((a, b), (b, a)))
    return summed(a, scaled(b, -1))


def _is_near(found: float | None, sign: int) -> bool:
    return bool(sign) and found is not None and abs(found - sign) < SLACK


def scaled(span: Span, factor: float) -> Span:
    visible = span.visible * Range(factor, factor)
    fill = None if span.fill is None else span.fill * factor
    gate = round(span.gate * factor) if _is_near(abs(factor), 1) else 0
    hidden, deepest = span.hidden * factor, span.deepest * factor
    return replace(span, visible=visible, hidden=hidden, deepest=deepest, fill=fill, gate=gate, is_input=False)


def product(a: Span, b: Span) -> Span:
    span, by = (a, b) if b.factor else (b, a)
    require(by.factor, "neither factor is a constant, or holds only 0 and 1")
    require(by.fill or math.isfinite(span.deepest), "a gate of 0 makes NaN of an infinite constant")
    result = scaled(span, by.factor)
    return result if by.fill else replace(result, all_hidden=False, fill=None)
