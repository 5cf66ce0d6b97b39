"""Which rules there are, and which of them run in each stage."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from onnx_hone.errors import HoneError
from onnx_hone.options import Options
from onnx_hone.rewrite.guards import FORMS_GROUP
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import Rule, group
from onnx_hone.rules import HOUSEKEEPING, algebra, attention, layout, masks, qdq, structure
from onnx_hone.targets import find_target, target_names
from onnx_hone.targets.target import Target
from onnx_hone.wording import suggestion

# What `--input-value` needs to remove the branches that it decides, and `--avoid` to know indices, at level 0 too.
_DECIDING = ("dead_node", "fold_known_sizes", "fold_constants", "constant_if", "failing_branch")
# A masked read is not needed once the assignment behind it is a Where.
_LAST_FORM = "masked_read_to_compress"


class Stage(NamedTuple):
    title: str
    rules: list[Rule | Pass]


def _rules_added(options: Options, target: Target) -> list[Stage]:
    """The rules that join in each stage. Later ones would hide a pattern from earlier ones."""
    first = [*options.rules, *target.early_rules, *qdq.RULES, *structure.RULES, *layout.RULES, *algebra.RULES]
    weights = qdq.QUANTIZE_WEIGHTS if options.quantize_weights or target.quantizes_weights else []
    forms = _forms(options)
    return [
        Stage("Simplifying", [*HOUSEKEEPING, *first]),
        Stage("Merging", [*attention.RULES, *structure.LATE_RULES, *algebra.LATE_RULES, *qdq.LATE_RULES]),
        Stage("Choosing layouts", [*layout.SOLVER_RULES, *algebra.AFTER_LAYOUT]),
        Stage("Fitting the target", [*weights, *target.rules, *(form for form in forms if form.name != _LAST_FORM)]),
        Stage("Fitting the target", [form for form in forms if form.name == _LAST_FORM]),
    ]


def _forms(options: Options) -> list[Rule]:
    return _all_forms() if options.avoid else []


def _all_forms() -> list[Rule]:
    from onnx_hone.rules.forms.avoiding import RULES

    return RULES


def stages(options: Options) -> list[Stage]:
    """Each stage keeps the rules of those before it, so when the last one ends no rule has anything left to do."""
    target = find_target(options.target)
    asked_for = {rule.name for rule in (*target.early_rules, *target.rules, *options.rules, *qdq.QUANTIZE_WEIGHTS)}
    needed = {*(_DECIDING if options.input_values or options.avoid else ()), *(form.name for form in _forms(options))}
    found: list[Stage] = []
    for title, added in _rules_added(options, target):
        chosen = [rule for rule in added if rule.name in needed or _is_chosen(rule, options, asked_for)]
        if chosen := [rule for rule in chosen if not _is_among(rule, (*options.skip, *target.skips))]:
            found.append(Stage(title, [*(found[-1].rules if found else ()), *chosen]))
    return found


def stages_before_batch(options: Options, has_masks: bool) -> list[Stage]:
    """They fold what is known, and take away sequences, masked assignments and avoided loops, which no batch passes."""
    from onnx_hone.rules.forms import masked, unrolling

    loops = {rule.name for rule in group(FORMS_GROUP, unrolling)}
    forms: list[Rule | Pass] = [form for form in _forms(options) if form.name in loops]
    folding = [rule for rule in (*HOUSEKEEPING, *structure.RULES) if _is_among(rule, (*_DECIDING, "sequences"))]
    if has_masks:  # Exporters wrap the mask and the updates in idle Expands and Slices.
        folding = [*HOUSEKEEPING, *structure.RULES]
        forms += group(FORMS_GROUP, masked.masked_assignment_to_where, masked.count_to_sum)
    chosen = (folding, [*folding, *forms]) if forms else (folding,)
    return [Stage("Folding", [rule for rule in rules if not _is_among(rule, options.skip)]) for rules in chosen]


def repairs(options: Options) -> list[Rule | Pass]:
    """What changes results on purpose."""
    if options.repair_masks or (find_target(options.target).repairs_masks and not options.only):
        return [rule for rule in masks.RULES if not _is_among(rule, options.skip)]
    return [rule for rule in masks.RULES if _is_among(rule, options.only)]


def _is_chosen(rule: Rule | Pass, options: Options, asked_for: set[str]) -> bool:
    return _is_among(rule, options.only) if options.only else rule.name in asked_for or rule.level <= options.level


def _is_among(rule: Rule | Pass, names: Collection[str]) -> bool:
    return rule.name in names or rule.group in names


def all_rules() -> list[Rule | Pass]:
    everything = Options(quantize_weights=True)
    added = [stage.rules for name in target_names() for stage in _rules_added(everything, find_target(name))]
    targets = map(find_target, target_names())
    passes = [found for target in targets for found in (*target.before_rules, *target.after_rules) if found.exactness]
    every: list[Rule | Pass] = [*(rule for rules in added for rule in rules), *masks.RULES, *passes]
    by_name: dict[str, Rule | Pass] = {}
    for rule in (*every, *_all_forms()):
        if rule.name not in by_name or rule.group != FORMS_GROUP:  # A form is in the group that a target gives it.
            by_name[rule.name] = rule
    return list(by_name.values())


def rules_named(names: Collection[str], options: Options) -> list[Rule | Pass]:
    """The rules of these names and groups, the user's own among them."""
    return [rule for rule in (*all_rules(), *options.rules) if _is_among(rule, names)] if names else []


def why_idle(rule: Rule | Pass, options: Options) -> str | None:
    """Why the rule does not run at all with these options, or None if it does."""
    target = find_target(options.target)
    running = [*repairs(options), *(other for stage in stages(options)[-1:] for other in stage.rules)]
    running += [other for other in (*target.before_rules, *target.after_rules) if other.name not in options.skip]
    if any(other.name == rule.name for other in running):
        return None
    if _is_among(rule, options.skip):
        return "--skip leaves it out"
    if _is_among(rule, target.skips):
        return f"it would undo the work of --target {options.target}"
    if rule in masks.RULES:
        return "it needs --repair-masks"
    if rule in qdq.QUANTIZE_WEIGHTS and not options.quantize_weights:
        return "it needs --quantize-weights"
    owners = [name for name in target_names() if rule.name in _names_in(find_target(name))]
    if owners and options.target not in owners:
        return f"it needs --target {' or '.join(owners)}"
    if rule.group == FORMS_GROUP:
        return "it needs --avoid"
    return "--only leaves it out" if options.only else f"it needs --level {rule.level}"


def _names_in(target: Target) -> set[str]:
    return {rule.name for rule in (*target.before_rules, *target.early_rules, *target.rules, *target.after_rules)}


def check_rule_names(options: Options, journal: Journal) -> None:
    if not all(isinstance(rule, Rule) for rule in options.rules):
        raise HoneError("each of `rules` must be a function decorated with @onnx_hone.rule(...)")
    if names := (*options.skip, *options.only, *options.why):
        known = {name for rule in (*all_rules(), *options.rules) for name in (rule.name, rule.group)}
        for name in names:
            if name not in known:
                raise HoneError(f"there is no rule or group '{name}'.{suggestion(name, known)} See `onnx-hone rules`")
    for name in options.only:
        reasons = [why_idle(rule, options) for rule in rules_named([name], options)]
        if all(reasons):
            journal.warn(f"--only {name} does nothing here: {reasons[0]}.")
