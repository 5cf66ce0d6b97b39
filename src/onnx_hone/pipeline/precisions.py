"""Which passes each `--precision` stands for. They are imported late, since most runs need none."""

from __future__ import annotations

from onnx_hone.errors import HoneError
from onnx_hone.options import Options
from onnx_hone.pipeline.stages import apply_rules_again
from onnx_hone.precision.recipe import Recipe
from onnx_hone.targets import find_target, target_names
from onnx_hone.targets.target import Target


def recipe(options: Options, target: Target) -> Recipe:
    if options.precision is None:
        return Recipe()
    if options.precision not in target.precisions:
        raise HoneError(_not_offered(options.precision, target))
    match options.precision:
        case "int8" | "w8a16" if target.scheme is not None:
            from onnx_hone.precision.cpu.passes import cpu_quantization
            from onnx_hone.precision.static.passes import static_quantization

            scheme = target.scheme(options)
            return (cpu_quantization if scheme.has_cpu_kernels else static_quantization)(scheme, apply_rules_again)
        case "int4":
            from onnx_hone.precision.blocks.passes import block_quantization

            return block_quantization(target.blocks)
        case "float16" | "float32":
            from onnx_hone.precision.floats.passes import float_conversion

            return float_conversion(options.precision)
        case other:
            raise NotImplementedError(other)


def _not_offered(precision: str, target: Target) -> str:
    others = [name for name in target_names() if precision in find_target(name).precisions]
    offered = f"It has {', '.join(target.precisions)}" if target.precisions else "It has none"
    elsewhere = f". For {precision}, pass --target {' or '.join(others)}" if others else ""
    return f"--precision {precision}: the target {target.name} does not have this precision. {offered}{elsewhere}"
