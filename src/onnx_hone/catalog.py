"""Which rules there are, and which of them run in each stage."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

from onnx_hone import layout
from onnx_hone.errors import HoneError
from onnx_hone.options import Options
from onnx_hone.qdq import rules as qdq
from onnx_hone.rewrite.rule import Rule
from onnx_hone.rules import HOUSEKEEPING, algebra, structure
from onnx_hone.targets import find_target, target_names
from onnx_hone.targets.target import Target


def _newcomers(target: Target, custom: Sequence[Rule]) -> dict[str, list[Rule]]:
    """The rules that join in each stage. Later ones would hide a pattern from earlier ones."""
    first = [*HOUSEKEEPING, *custom, *target.early_rules, *qdq.RULES, *structure.RULES, *layout.RULES, *algebra.RULES]
    return {
        "Simplifying": first,
        "Merging": [*structure.LATE_RULES, *algebra.LATE_RULES, *qdq.LATE_RULES],
        "Choosing layouts": layout.SOLVER_RULES,
        "Fitting the target": list(target.rules),
    }


def stages(options: Options) -> Iterator[tuple[str, list[Rule]]]:
    """Each stage keeps the rules of those before it, so when the last one ends no rule has anything left to do."""
    target = find_target(options.target)
    _check_names(options)
    asked_for = {*target.early_rules, *target.rules, *options.rules}
    active: list[Rule] = []
    for title, newcomers in _newcomers(target, options.rules).items():
        chosen = [rule for rule in newcomers if _is_chosen(rule, options, target, rule in asked_for)]
        if chosen:
            active = active + chosen
            yield title, active


def _is_chosen(rule: Rule, options: Options, target: Target, asked_for: bool) -> bool:
    names = {rule.name, rule.group}
    if names & {*options.skip, *target.skips}:
        return False
    if options.only:
        return bool(names.intersection(options.only))
    return asked_for or rule.level <= options.level


def all_rules() -> list[Rule]:
    found = (rule for name in target_names() for rules in _newcomers(find_target(name), ()).values() for rule in rules)
    return list({rule.name: rule for rule in found}.values())


def _check_names(options: Options) -> None:
    if options.skip or options.only:
        known = {name for rule in (*all_rules(), *options.rules) for name in (rule.name, rule.group)}
        for name in (*options.skip, *options.only):
            if name not in known:
                nearest = "".join(f" Did you mean '{near}'?" for near in difflib.get_close_matches(name, known, 1))
                raise HoneError(f"there is no rule or group '{name}'.{nearest} `onnx-hone rules` lists them")
