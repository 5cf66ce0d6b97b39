"""Pieces of messages."""

import difflib
from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known names, or nothing."""
    nearest = difflib.get_close_matches(name, set(known), 3, cutoff=0.5)
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
