"""One module for each subject of the report. It makes the subject's JSON value, and its `show` lays that out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack, cast

from onnx_hone.report.schema import CommandSections, JournalSections, Report
from onnx_hone.rewrite.journal import Journal
from onnx_hone.version import __version__

FORMAT = 1


def new_report(command: str, journal: Journal, failures: Sequence[str], **sections: Unpack[CommandSections]) -> Report:
    return {
        "format": FORMAT,
        "version": __version__,
        "command": command,
        "ok": not failures,
        "failures": list(failures),
        "warnings": [*journal.warnings, *journal.failures],
        "hints": journal.hints,
        "changes": journal.changes,
        **sections,
        **cast(JournalSections, journal.details),
    }
