"""Families of operators."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.graph.facts import constant, is_constant
from onnx_hone.graph.nodes import attribute, maybe_input, op, walk


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each output element depends on the element in the same place of the first input. Other inputs are scalars.
UNARY = names("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
""")
COMPARISONS = names("Equal Greater GreaterOrEqual Less LessOrEqual")
# Elementwise over all inputs, which broadcast.
BROADCASTING = COMPARISONS | names("""
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor
""")
ELEMENTWISE = UNARY | BROADCASTING
COMMUTATIVE = names("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Xor")
REDUCTIONS = names("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
""")
# The elements of the first input, in the same order.
PRODUCTS = names("Conv ConvTranspose Gemm MatMul")
RESHAPES = names("Flatten Reshape Squeeze Unsqueeze")
# Every output element is an element of the first input.
MOVEMENT = RESHAPES | names("""
    DepthToSpace Expand Gather GatherElements GatherND Identity Slice SpaceToDepth Split Tile Transpose
""")
RANDOM = names("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
CONTROL_FLOW = names("If Loop Scan SequenceMap")


def is_random(node: Node) -> bool:
    """Whether the node itself draws random numbers, or may."""
    if op(node) == "Dropout":
        training = maybe_input(node, 2)
        return training is not None and (not is_constant(training) or bool(constant(training).any()))
    return op(node) in RANDOM


def is_deterministic(node: Node) -> bool:
    """Whether equal inputs are known to give equal outputs, which is not known of a custom operator."""
    return not any(is_random(inner) or "." in op(inner) or inner.overload for inner in walk([node]))


def uses_batch_statistics(node: Node) -> bool:
    """Whether it is a BatchNormalization in training mode, which before opset 14 only its further outputs show."""
    if op(node) != "BatchNormalization":
        return False
    return bool(attribute(node, "training_mode", 0)) or any(value.name != "" for value in node.outputs[1:])
