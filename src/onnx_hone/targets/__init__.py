"""Back ends. Each folder here is one, and names it `TARGET`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING

from onnx_hone.errors import HoneError

if TYPE_CHECKING:  # `--help` lists the names, and must not import onnx.
    from onnx_hone.targets.target import Target


def target_names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__) if module.ispkg)


@functools.cache
def find_target(name: str) -> Target:
    if name not in target_names():
        raise HoneError(f"there is no target '{name}'. The targets are: {', '.join(target_names())}")
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").TARGET
