"""Show a report, or the list of rules, on standard output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.outline import headline, outline
from onnx_hone.report.schema import Report
from onnx_hone.report.words import printable

if TYPE_CHECKING:
    from onnx_hone.rewrite.passes import Pass
    from onnx_hone.rewrite.rule import Rule

_MOST_ROWS = 64
_PIPE_WIDTH = 200


def print_report(report: Report) -> None:
    console = _console()
    for section in outline(report):
        _print(console, section)
    console.print(Text(printable(headline(report)), "bold green" if report["ok"] else "bold red"), soft_wrap=True)


def print_rules(rules: Iterable[Rule | Pass]) -> None:
    groups: dict[str, list[Row]] = {}
    for rule in rules:
        cells = [rule.name, str(rule.level), str(rule.exactness), rule.summary]
        groups.setdefault(rule.group, []).append(Row(cells))
    console = _console()
    for name, rows in groups.items():
        _print(console, Section(name, columns=["Rule", ">Level", "Class", "What it does"], rows=rows))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with status 1, which here means that a check failed."""
        raise BrokenPipeError


def _console() -> Console:
    console = _Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _print(console: Console, section: Section) -> None:
    console.print(Text(section.title, "bold cyan"))
    for line in section.lines:
        console.print(Text(f"  {printable(line)}"), soft_wrap=True)
    if section.rows:
        table = Table(
            box=None, padding=(0, 0, 0, 2), header_style="dim", show_header=any(c.strip(">") for c in section.columns)
        )
        for column in section.columns:
            table.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
        for row in section.rows[:_MOST_ROWS]:
            table.add_row(*(Text(printable(cell)) for cell in row.cells))
        console.print(table)
    if len(section.rows) > _MOST_ROWS:
        console.print(Text(f"  and {len(section.rows) - _MOST_ROWS:,} more, which --json and --html list", "dim"))
    console.print()
