"""The sentences and tables of which the terminal's summary and the page are both made."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx_hone.report.schema import Segment


@dataclass
class Row:
    cells: list[str]
    nodes: list[str] = field(default_factory=list)  # Where it applies, for a view that has the room.
    note: str = ""
    bar: float | None = None  # A share from 0 to 1, which the page plots.


@dataclass
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # One that starts with ">" holds numbers.
    rows: list[Row] = field(default_factory=list)
    # For each picture: its caption, and the stretches of nodes on the device and on the CPU.
    strips: list[tuple[str, list[Segment]]] = field(default_factory=list)
    device: str = ""
