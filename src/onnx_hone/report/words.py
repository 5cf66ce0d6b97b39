"""How the report spells numbers and names."""

from __future__ import annotations

import math
from collections.abc import Sequence

DB_LIMIT = 999.0  # JSON has no infinity. This stands for "identical", so that a build can compare with a number.


def printable(text: object) -> str:
    """Text from a model with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def file_size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def json_decibels(value: float) -> float:
    return -DB_LIMIT if math.isnan(value) else round(min(max(value, -DB_LIMIT), DB_LIMIT), 2)


def decibels(value: float | None) -> str:
    if value is None:
        return ""
    return "identical" if value >= DB_LIMIT else "unrelated" if value <= -DB_LIMIT else f"{value:.1f} dB"


def shape_text(sizes: Sequence[object] | None) -> str:
    return "any shape" if sizes is None else f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"
