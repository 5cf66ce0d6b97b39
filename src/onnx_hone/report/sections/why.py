"""Where the rules that `--why` names were tried, and why they declined."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from onnx_hone.options import Options
from onnx_hone.pipeline import catalog
from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import Declined, Report, Why
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import Rule
from onnx_hone.wording import plural

_TENSOR_NAME = re.compile(r"(?<!\w)'.*?'(?!\w)")


def why_section(journal: Journal, options: Options) -> list[Why]:
    fired = Counter(step.author.name for step in journal.steps)
    return [
        {
            "rule": rule.name,
            "operators": sorted(rule.ops) if isinstance(rule, Rule) else [],
            "idle": catalog.why_idle(rule, options),
            "fired": fired[rule.name],
            "declined": [
                {"node": d.node, "op": d.op, "reason": d.reason} for d in journal.declines[rule.name].values()
            ],
        }
        for rule in catalog.rules_named(options.why, options)
    ]


def show(report: Report) -> Iterator[Section]:
    return map(_why, report.get("why", []))


def _why(asked: Why) -> Section:
    """Reasons that differ only in the tensor that they name share a row, which shows the first."""
    groups: dict[tuple[str, str], list[Declined]] = {}
    for decline in asked["declined"]:
        groups.setdefault((decline["op"], _TENSOR_NAME.sub("", decline["reason"])), []).append(decline)
    if asked["idle"]:
        line = f"It did not run: {asked['idle']}."
    elif groups or asked["fired"]:
        line = f"It fired {plural(asked['fired'], 'time')}, and left {plural(len(asked['declined']), 'node')}."
    else:
        line = f"It was never tried: no {' or '.join(asked['operators']) or 'suitable'} node was there in its turn."
    rows = [
        Row([name, f"{len(alike):,}", alike[0]["node"], alike[0]["reason"]], [decline["node"] for decline in alike])
        for (name, _), alike in groups.items()
    ]
    return Section(f"Why {asked['rule']}", [line], ["Operator", ">Nodes", "Such as", "Reason"], rows)
