"""A step adds a few nodes that read the tensor x to the sketch s, and returns the name of their result."""

from inspect import getmembers, isfunction

from tests.fuzz.steps import arithmetic, layers, movement, quantization, sizes


def _steps_of(module):
    own = (function for _, function in getmembers(module, isfunction) if function.__module__ == module.__name__)
    return [function for function in own if not function.__name__.startswith("_")]


FAMILIES = [_steps_of(module) for module in (arithmetic, layers, movement, quantization, sizes)]
STEPS = [step for family in FAMILIES for step in family] + [movement.transpose, arithmetic.binary] * 6
