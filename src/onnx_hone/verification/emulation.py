"""`--emulate`: compare a model on its target's back end with the same model on ONNX Runtime's CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import attempt
from onnx_hone.graph.facts import FLOAT16_MAX, dtype, is_constant, maybe_shape
from onnx_hone.graph.nodes import DQ, Q, op, operand
from onnx_hone.rewrite.editor import Editor
from onnx_hone.running.compare import Difference, differences
from onnx_hone.running.prefixes import first_at_fault
from onnx_hone.running.runner import RunError, Runner, Tensors
from onnx_hone.running.subject import Subject

_AGREEING_DB = 22.0
_AGREEING_FLOAT32_DB = 50.0
# Two runs that round independently are 3 dB further from each other than each is from the unrounded one.
_ROUNDING_MARGIN_DB = 6.0
_LEAST_TELLING_DB = 3.0  # A result of all zeros has 0 dB.
_MOST_TRIALS = 3  # An emulator is a hundred times slower than the CPU.


@dataclass
class Emulation:
    backend: str
    runs: int = 0
    outputs: list[Difference] = field(default_factory=list)
    parted: list[Difference] = field(default_factory=list)
    # Where they first part, or where the back end fails.
    node: Node | None = None
    # Why the back end gave no results, or why there was nothing to compare them with.
    error: str | None = None
    # What the back end could not try on this machine.
    caveat: str | None = None


def emulate(subject: Subject, trials: Sequence[Tensors], cpu: Runner, device: Runner) -> Emulation:
    trials = trials[:_MOST_TRIALS]
    found = Emulation(device.backend.name, len(trials))
    if not trials:
        found.error = "there is nothing to compare with: ONNX Runtime's CPU runs it on no input tried. Pass --sample"
        return found
    try:
        expected = subject.run_all(cpu, trials)
    except RunError as error:
        return Emulation(found.backend, error=f"there is nothing to compare with: {error}")
    try:
        actual = subject.run_all(device, trials)
    except RunError as error:
        found.error = str(error)
        found.node = first_at_fault(subject, lambda start: _fails(start, trials[:1], device))
        return found
    if device.backend.has_caveats:
        found.caveat = device.call(subject.runnable, "caveat", seconds=subject.patience)
    found.outputs = differences(expected, actual)
    found.parted = _parted(subject, trials, expected, actual, cpu, device)
    if found.parted:
        found.node = first_at_fault(subject, lambda start: _parts(start, trials, cpu, device))
    elif faint := [output for output in found.outputs if _agreement(output) < _LEAST_TELLING_DB]:
        found.error = (
            f"output '{faint[0].name}' has {_agreement(faint[0]):.1f} dB, but the model's own rounding drowns it too, "
            "so the comparison shows nothing. Pass real inputs with --sample, or quantize with more bits"
        )
    elif not any(output.compared for output in found.outputs):
        found.error = "there is nothing to compare with: its outputs are empty, NaN or infinite on every input tried"
    return found


def _fails(start: Subject, trials: Sequence[Tensors], device: Runner) -> bool:
    try:
        start.run_all(device, trials)
    except RunError:
        return True
    finally:
        start.discard(device)
    return False


def _parts(start: Subject, trials: Sequence[Tensors], cpu: Runner, device: Runner) -> bool:
    try:
        expected, actual = ([_with_finite_masks(run) for run in start.run_all(r, trials)] for r in (cpu, device))
        return bool(_parted(start, trials, expected, actual, cpu, device))
    except RunError:
        return False
    finally:
        cpu.close()
        start.discard(device)


def _with_finite_masks(tensors: Tensors) -> Tensors:
    """A mask that float16 has turned into minus infinity does its work all the same."""
    floats = {name: array for name, array in tensors.items() if getattr(array, "dtype", None) == np.float32}
    return tensors | {name: np.asarray(np.maximum(array, -FLOAT16_MAX)) for name, array in floats.items()}


def _parted(
    subject: Subject,
    trials: Sequence[Tensors],
    expected: list[Tensors],
    actual: list[Tensors],
    cpu: Runner,
    device: Runner,
) -> list[Difference]:
    """The outputs that are far apart, and clearly further than the model's own rounding to codes moves them.

    One code that rounds the other way soon makes all later ones do so, which in 8 bits can leave as little as 10 dB.
    """
    is_float32 = (
        device.backend.keeps_float32 and subject.narrowest_float(stored_too=True) >= 4 and not subject.is_quantized
    )
    far = [
        output
        for output in differences(expected, actual)
        if _agreement(output)
        < (_AGREEING_FLOAT32_DB if is_float32 and output.kind.is_floating_point() else _AGREEING_DB)
    ]
    if not far or not subject.is_quantized:
        return far
    unrounded = subject.altered(_clamp_without_rounding)
    try:
        noise = {output.name: output for output in differences(expected, unrounded.run_all(cpu, trials))}
    except RunError:
        return far
    finally:
        unrounded.discard(cpu)
    return [one for one in far if one.mismatch or _agreement(one) < _agreement(noise[one.name]) - _ROUNDING_MARGIN_DB]


def _agreement(output: Difference) -> float:
    """In dB. Of indices and flags, the noise is the share that differs."""
    if output.mismatch or output.kind.is_floating_point() or output.kind.bitwidth in (4, 16) or not output.unequal:
        return output.decibels
    by_share = -10 * math.log10(output.unequal / output.compared)
    is_code = output.kind.is_integer() and output.kind.bitwidth == 8
    return output.decibels if is_code else by_share


def _clamp_without_rounding(model: ir.Model) -> None:
    """Put a Max and a Min in the place of each activation's Q and DQ."""
    g = Editor(model)
    for dq in [node for node in model.graph if op(node) == DQ]:
        q, grid, result = operand(dq).producer(), attempt(Quantization.of, dq), dq.outputs[0]
        sizes = maybe_shape(result)
        if q is None or op(q) != Q or is_constant(operand(q)) or grid is None or grid.block_size:
            continue
        if grid.is_per_tensor or sizes is not None:
            kind = dtype(result).numpy()
            low, high = (g.initializer(grid.spread(end, sizes or ()).astype(kind), "end") for end in grid.value_range)
            clamped = g.behind(g.behind(operand(q), "Max", low), "Min", high)
            g.take_over_readers(result, clamped)
            g.take_over_output(result, clamped)
