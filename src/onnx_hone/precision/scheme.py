"""How a target says which integer types it has, and for which operators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from onnx_ir import DataType, Node


@dataclass(frozen=True)
class Level:
    """The types of one operator's tensors. None stands for float."""

    name: str
    activations: DataType | None
    weights: DataType | None  # Of products. They are symmetric, and 8-bit ones have a scale for each channel.
    gains: DataType | None = None  # Of normalizations. Those of 16 bits are symmetric.
    cost: float = 1  # The time that it takes, relative to the other levels.
    # Of the second input of a MatMul of two activations, if it differs. Signed ones are symmetric.
    factors: DataType | None = None


FLOAT = Level("float", None, None, cost=6)


@dataclass(frozen=True, kw_only=True)
class Scheme:
    # What `--precision` asks for, and then what `--min-db` may widen to. FLOAT is last, if the device has it.
    levels: Sequence[Level]
    # Whether the back end runs this node on activations of this type. Data movement follows its input unasked.
    takes: Callable[[Node, DataType], bool]
    opset: int  # The oldest that has the types.
    # Operators that the opset is raised for, so that no tensor inside of one is quantized.
    fused: Collection[str] = ()
    symmetric_activations: bool = False
    int32_biases: bool = True
    floats_have_16_bits: bool = False  # Whether the device computes in float16 what is left in float.
    # Whether the back end is ONNX Runtime's CPU. It has integer products with float results, which need no units, and
    # on some processors it adds products in 16 bits.
    has_cpu_kernels: bool = False
    is_portable: bool = False  # Whether any runtime may get the result, ONNX Runtime's CPU among them.

    @property
    def has_float(self) -> bool:
        return FLOAT in self.levels


@dataclass(frozen=True, kw_only=True)
class Blocks:
    """How a target takes weights that have a scale for each block."""

    packs_products: bool = False  # As ONNX Runtime's MatMulNBits, and not as a MatMul behind a DQ.
    packs_tables: bool = False  # As its GatherBlockQuantized, and not as Gathers of bytes and arithmetic on them.
    rounds_inputs: bool = False  # Whether MatMulNBits may round its input to 8 bits, which is faster on a CPU.
    needs_whole_blocks: bool = False  # Whether MatMulNBits needs a matrix as its input, and no last block padded.
    opset: int = 0  # The oldest that has the operators.
