"""What a precision adds to the pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_hone.rewrite.passes import Pass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    # These see the model as it came: they may refuse it, or raise its opset so that the rules can use the newer one.
    before_rules: Sequence[Pass] = ()
    # These lower the precision of the optimized model. The rules then run again.
    after_rules: Sequence[Pass] = ()
    # These see the model as it will be written.
    at_end: Sequence[Pass] = ()
