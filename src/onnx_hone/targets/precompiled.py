"""Models that hold a compiler's output in EPContext nodes, in place of their operators."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.graph.nodes import attribute, op

EP_CONTEXT = "com.microsoft.EPContext"
_COMPATIBILITY_KEY = "ep_compatibility_info."


@dataclass(frozen=True)
class MemoryTraffic:
    """The compiler's count of the bytes that one run moves between the NPU and main memory."""

    read_bytes: int
    written_bytes: int
    # Of those, what leaves the NPU's own memory for lack of room, and what is fetched back.
    spilled_bytes: int
    refilled_bytes: int


@dataclass(frozen=True)
class Precompiled:
    provider: str
    sdk_version: str | None
    partitions: int
    # The provider's own note of the chips and drivers that can load it.
    compatibility: str | None


def precompiled(model: ir.Model) -> Precompiled | None:
    contexts = [node for node in model.graph if op(node) == EP_CONTEXT]
    if not contexts:
        return None
    provider = provider_of(contexts[0])
    version = attribute(contexts[0], "ep_sdk_version", None)
    return Precompiled(provider, version, len(contexts), model.metadata_props.get(_COMPATIBILITY_KEY + provider))


def provider_of(context: Node) -> str:
    return str(attribute(context, "source", "an unnamed provider"))
