"""What rules and guards may know of the back end.

The rule decides whether a rewrite is allowed, and the target whether it is worth it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from onnx_ir import Node

from onnx_hone.analysis.compute.runtime import has_cpu_kernel
from onnx_hone.options import Options
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import Rule


class Form(enum.Enum):
    """A way to write a computation that is better on some back ends and worse on others. Its value says it in words."""

    CONV1D_AS_CONV2D = "a Conv over one axis as a Conv over two"
    MICROSOFT_ATTENTION = "attention and rotary embeddings as ONNX Runtime's own operators"
    STANDARD_ATTENTION = "attention and rotary embeddings as the standard's operators, from opset 23"
    RESIDUAL_AS_SUM = "the Add in front of a layer normalization as a Sum"
    RESIZE_IN_ANY_LAYOUT = "a Resize with its channels anywhere but first"


@dataclass(frozen=True, kw_only=True)
class TargetDescription:
    # These run from the first stage on, before other rules can disturb their patterns.
    early_rules: Sequence[Rule | Pass] = ()
    # These join in the last stage.
    rules: Sequence[Rule | Pass] = ()
    preferred_forms: Collection[Form] = ()
    # For how many reasons the back end does not reliably support a node. Only its own rules may add such nodes.
    unsupported: Callable[[Node, Options], int] | None = None
    # Whether a new node can run. ONNX Runtime's CPU kernels serve a back end that hands it what it refuses.
    has_kernel: Callable[[Node], bool] = has_cpu_kernel
