"""Which rules there are, and which of them run in each stage."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from onnx_hone.errors import HoneError, suggestion
from onnx_hone.options import Options
from onnx_hone.rewrite.rule import Rule
from onnx_hone.rules import HOUSEKEEPING, algebra, layout, masks, qdq, structure
from onnx_hone.targets import find_target, target_names
from onnx_hone.targets.target import Target

# What `--input-value` needs to remove the branches that it decides, at level 0 too.
_DECIDING = ("dead_node", "fold_known_sizes", "fold_constants", "constant_if", "failing_branch")


def _newcomers(options: Options, target: Target) -> dict[str, list[Rule]]:
    """The rules that join in each stage. Later ones would hide a pattern from earlier ones."""
    first = [*options.rules, *target.early_rules, *qdq.RULES, *structure.RULES, *layout.RULES, *algebra.RULES]
    weights = qdq.QUANTIZE_WEIGHTS if options.quantize_weights or target.quantizes_weights else []
    return {
        "Simplifying": [*HOUSEKEEPING, *first],
        "Merging": [*structure.LATE_RULES, *algebra.LATE_RULES, *qdq.LATE_RULES],
        "Choosing layouts": [*layout.SOLVER_RULES, *algebra.AFTER_LAYOUT],
        "Fitting the target": [*weights, *target.rules],
    }


def stages(options: Options) -> Iterator[tuple[str, list[Rule]]]:
    """Each stage keeps the rules of those before it, so when the last one ends no rule has anything left to do."""
    target = find_target(options.target)
    asked_for = {rule.name for rule in (*target.early_rules, *target.rules, *options.rules, *qdq.QUANTIZE_WEIGHTS)}
    needed = _DECIDING if options.input_values else ()
    active: list[Rule] = []
    for title, newcomers in _newcomers(options, target).items():
        chosen = [rule for rule in newcomers if rule.name in needed or _is_chosen(rule, options, asked_for)]
        chosen = [rule for rule in chosen if not _is_among(rule, (*options.skip, *target.skips))]
        if chosen:
            active = active + chosen
            yield title, active


def removes_dead_nodes(options: Options) -> bool:
    return any(rule.name == "dead_node" for _, rules in stages(options) for rule in rules)


def repairs(options: Options) -> list[Rule]:
    """The rules that change results on purpose."""
    if options.repair_masks or (find_target(options.target).repairs_masks and not options.only):
        return [rule for rule in masks.RULES if not _is_among(rule, options.skip)]
    return [rule for rule in masks.RULES if _is_among(rule, options.only)]


def _is_chosen(rule: Rule, options: Options, asked_for: set[str]) -> bool:
    return _is_among(rule, options.only) if options.only else rule.name in asked_for or rule.level <= options.level


def _is_among(rule: Rule, names: Collection[str]) -> bool:
    return rule.name in names or rule.group in names


def all_rules() -> list[Rule]:
    everything = Options(quantize_weights=True)
    lists = [rules for name in target_names() for rules in _newcomers(everything, find_target(name)).values()]
    return list({rule.name: rule for rules in (*lists, masks.RULES) for rule in rules}.values())


def check_rule_names(options: Options) -> None:
    if not all(isinstance(rule, Rule) for rule in options.rules):
        raise HoneError("each of `rules` must be a function decorated with @onnx_hone.rule(...)")
    if options.skip or options.only:
        known = {name for rule in (*all_rules(), *options.rules) for name in (rule.name, rule.group)}
        for name in (*options.skip, *options.only):
            if name not in known:
                raise HoneError(f"there is no rule or group '{name}'.{suggestion(name, known)} See `onnx-hone rules`")
