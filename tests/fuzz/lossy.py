"""The oracle for lossy rules: quantize a float network, and the result must be about as near to it as the input was.

It is judged on the sample that calibrated it, which has quiet rows and rows that the mask hides entirely.
"""

import numpy as np
import onnx

from onnx_hone.graph.nodes import Q
from onnx_hone.io.load import load
from onnx_hone.rewrite.journal import Journal
from tests.fuzz.oracle import Fault, Verdict, blaming, fired_rules, optimized
from tests.fuzz.soundness import Probe
from tests.support import decibels, interface, is_valid, session
from tests.targets.models import quantized

# A result may be this many dB further from the float network than its input, since rounding errors are luck.
SLACK = 8
# Where a rule rounds what was not rounded before, it may fall to this many dB, less what the network amplifies.
LEAST_BY_BITS = {8: 20, 16: 35}
LEAST_WITH_8_BIT_WEIGHTS = 25
ROUNDS_WEIGHTS = {"quantize_weights", "quantize_norm_weights", "fuse_quantized_layer_norm", "fuse_quantized_rms_norm"}
LEAST_IN_FLOAT = 55
NUDGE = 0.01


def examine(case):
    """The verdict, or None if the network or its quantized form is invalid or gives no finite result."""
    options = dict(case.options)
    recipe, journal = options.pop("quantize"), Journal()
    with np.errstate(all="ignore"):
        try:
            network = onnx.shape_inference.infer_shapes(case.model)
            feeds = _sample(network, recipe["seed"])
            wanted, amplification = _reference(network, feeds)
            before = _quantized(network, feeds, recipe)
            had = _nearness(wanted, before, feeds)
        except Exception:
            return None
        if not (np.isfinite(wanted).all() and wanted.any() and is_valid(before)):
            return None
        try:
            result = optimized(load(before).model, options, journal)
            if "repair_mask" in fired_rules(journal) and not _lost_hidden_rows(network, feeds, recipe):
                # The input was ruined, and one with its mask in float is not.
                had = max(had, _nearness(wanted, _quantized(network, feeds, recipe, recipe["masked"]), feeds))
            _check(
                before, result, wanted, feeds, min(had - SLACK, _least(recipe, fired_rules(journal)) - amplification)
            )
        except Fault as fault:
            return Verdict(fired_rules(journal), fault.args[0], f"The input has {had:.1f} dB. {fault.args[1]}")
    return Verdict(fired_rules(journal))


def _check(before, result, wanted, feeds, least):
    if interface(result) != interface(before):
        raise Fault("another interface", "")
    with blaming("invalid result"):
        onnx.checker.check_model(result, full_check=True)
        has = _nearness(wanted, result, feeds)
    if has < least and least > 0 and not (np.isfinite(has) and _quantizes_nan(before, feeds)):
        details = f"The result has {has:.1f} dB, and needs {least:.1f}:\n{onnx.printer.to_text(result)}"
        raise Fault("far from the float network", details)


def _quantizes_nan(model, feeds):
    """The standard does not say which code a NaN gets, so such a model is only as near as it is by luck."""
    arrays = Probe(model).run(feeds)
    return any(np.isnan(arrays.get(node.input[0], 0)).any() for node in model.graph.node if node.op_type == Q)


def _lost_hidden_rows(network, feeds, recipe):
    """Under -10000, 8 bits make a hidden row uniform. A repair keeps that, and spends its codes on the other rows."""
    only_shifts = any(tensor.name == "bert" for tensor in network.graph.initializer)
    return only_shifts and np.iinfo(recipe["code_type"]).bits == 8 and not feeds["mask"][0].any()


def _sample(network, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((4, 16, 8)) * rng.choice([0.5, 1, 3])
    x[:, :4] *= rng.choice([1, 0.003])
    lengths = np.array([rng.choice([0, 3]), 2, 5, 8]).reshape(4, 1, 1)
    feeds = {"x": x.astype(np.float32), "mask": (np.arange(8) < lengths).astype(np.int64)}
    return {value.name: feeds[value.name] for value in network.graph.input}


def _reference(network, feeds):
    """The float result, and by how many dB the network amplifies a relative error in its input."""
    runner, signs = session(network), np.random.default_rng(0).choice([-1, 1], (4, 16, 8))
    nudged = {name: (x * (1 + NUDGE * signs)).astype(x.dtype) if name == "x" else x for name, x in feeds.items()}
    wanted, moved = (runner.run(None, each)[0] for each in (feeds, nudged))
    return wanted, max(-20 * np.log10(NUDGE) - decibels(wanted, moved), 0)


def _quantized(network, feeds, recipe, also_in_float=()):
    if recipe["code_type"] is None:
        return network
    in_float = [*recipe["in_float"], *also_in_float]
    return quantized(network, np.dtype(recipe["code_type"]).type, [feeds], in_float, recipe["dropped"])


def _nearness(wanted, model, feeds):
    return np.nan_to_num(decibels(wanted, session(model).run(None, feeds)[0]), nan=-np.inf, posinf=np.inf)


def _least(recipe, fired):
    if recipe["code_type"] is None:
        return LEAST_IN_FLOAT
    least = LEAST_BY_BITS[np.iinfo(recipe["code_type"]).bits]
    return min(least, LEAST_WITH_8_BIT_WEIGHTS) if fired & ROUNDS_WEIGHTS else least
