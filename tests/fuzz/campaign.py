"""Run a range of seeds, and tell what was found."""

from collections import Counter
from dataclasses import dataclass, field

from onnx_hone.pipeline.catalog import all_rules
from tests.fuzz import cases, lossy, networks
from tests.fuzz.oracle import Verdict, examine, run_original
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Died

# A seed gets this many tries at a valid model that runs.
TRIES = 20
# One seed in this many makes a network for the oracle of lossy rules.
LOSSY_EVERY = 8


@dataclass
class Tally:
    graphs: int = 0
    fired: Counter = field(default_factory=Counter)

    def __str__(self):
        idle = [rule.name for rule in all_rules() if rule.name not in self.fired]
        return f"{self.graphs} graphs, {len(self.fired)} rules fired. Never fired: {', '.join(idle) or 'none'}"


def faults(seeds, worker, tally):
    """Examine one graph for each seed. Yields a report on each fault, with the shrunk model as ONNX text."""
    for seed in seeds:
        case, verdict = _first_valid(seed, worker)
        tally.graphs += 1
        tally.fired.update(verdict.fired)
        if verdict.fault:
            yield f"Seed {seed}: {_report(case, verdict, worker)}"


def _first_valid(seed, worker):
    build = cases.build if seed % LOSSY_EVERY else networks.build
    for attempt in range(TRIES):
        try:
            case = worker.call(build, seed * TRIES + attempt)
        except Died:  # In onnx's shape inference.
            continue
        if verdict := _verdict(case, worker):
            return case, verdict
    raise AssertionError(f"seed {seed} gives no valid model")


def _verdict(case, worker):
    try:
        return worker.call(lossy.examine if "quantize" in case.options else examine, case)
    except Died:
        pass
    try:
        worker.call(run_original, case)
    except Died:
        return None
    return Verdict(fault="a crash or a hang")


def _report(case, verdict, worker):
    def still_fails(smaller):
        return (_verdict(smaller, worker) or Verdict()).fault == verdict.fault

    case = shrink(case, still_fails)
    last = _verdict(case, worker) or verdict
    return f"{verdict.fault}, after {sorted(last.fired)}\n{case}\n{last.details}"
