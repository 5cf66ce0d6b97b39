"""The type of the report, which users get as a plain dict. docs/report.md says what each key means."""

from typing import Literal, NotRequired, TypedDict


class InputOrOutput(TypedDict):
    name: str | None
    type: str
    shape: list[int | str | None] | None
    has_default: bool


class Census(TypedDict):
    path: str | None
    bytes: int
    ir_version: int
    opsets: dict[str, int]
    inputs: list[InputOrOutput]
    outputs: list[InputOrOutput]
    nodes: int
    operators: dict[str, int]
    weight_bytes: dict[str, int]
    quantize_nodes: int
    dequantize_nodes: int
    units: int
    outside_units: int
    float_between_quantized: int
    transposes: int
    transposed_elements: int


FiredRule = TypedDict(
    "FiredRule",
    {
        "name": str,
        "group": str,
        "class": str,
        "summary": str,
        "count": int,
        "nodes": list[str],
        "cost_db": float | None,
    },
)


class Place(TypedDict):
    node: str
    op: str


class Declined(Place):
    reason: str


class Why(TypedDict):
    rule: str
    operators: list[str]
    idle: str | None
    fired: int
    declined: list[Declined]


class TensorDifference(TypedDict):
    name: str
    identical: bool
    largest_error: float
    db: float
    mismatch: str | None


class OutputDifference(TensorDifference):
    equal: bool


class InnerDifference(TensorDifference, Place):
    pass


class Culprit(TypedDict):
    rule: str
    node: str | None
    op: str | None
    flag: str


class Reference(TypedDict):
    before_db: float
    after_db: float


class Verification(TypedDict):
    status: str
    reason: str | None
    tolerance: str | None
    runs: list[dict[str, list[int]]]
    extra_runs: int
    outputs: list[OutputDifference]
    own_db: float | None
    steps: int | None
    loss_db: float | None
    left_out: list[Culprit]
    culprit: Culprit | None
    reference: Reference | None
    first_difference: NotRequired[InnerDifference | None]
    largest_losses: NotRequired[list[InnerDifference]]


class Partition(TypedDict):
    nodes: int


class NodeOnCpu(TypedDict):
    label: str
    op: str
    reason: str
    behind: str | None
    mended: NotRequired[bool | None]


class UnknownNode(TypedDict):
    label: str
    op: str
    reason: str


class Segment(TypedDict):
    on_npu: bool
    nodes: int


class CopyBack(TypedDict):
    tensor: str
    node: str
    op: str
    reason: str


class PlacedNodes(TypedDict):
    source: Literal["predicted", "compiler"]
    partitions: list[Partition]
    cpu_nodes: list[NodeOnCpu]
    unknown_nodes: list[UnknownNode]
    segments: list[Segment]
    device: str
    copies_back: list[CopyBack] | None


class Placements(TypedDict):
    before: PlacedNodes | None
    after: PlacedNodes | None
    compiled: PlacedNodes | None


class CompileFailure(TypedDict):
    message: str
    node: str | None
    op: str | None
    cause: str | None


class EmulatedRun(TypedDict):
    backend: str
    status: Literal["passed", "failed"]
    reason: str | None
    caveat: str | None
    runs: int
    outputs: list[OutputDifference]
    first_difference: Place | None


class Traffic(TypedDict):
    read_bytes: int
    written_bytes: int
    spilled_bytes: int
    refilled_bytes: int


class ContextFile(TypedDict):
    path: str
    bytes: int
    memory_traffic: Traffic | None


class PrecompiledModel(TypedDict):
    provider: str
    sdk_version: str | None
    partitions: int
    compatibility: str | None


class PairDecision(TypedDict):
    tensor: str
    reader: str
    kept: bool
    rule: int
    reason: str


class QuantizedTensor(TypedDict):
    name: str
    kind: Literal["input", "output"]
    type: str
    scale: float | list[object]
    zero_point: float | list[object]
    axis: NotRequired[int]
    block_size: NotRequired[int]


class OutputAccuracy(TypedDict):
    name: str
    db: float | None
    cosine: float | None
    agreement: float | None


class PrecisionLevel(TypedDict):
    name: str
    operators: int
    work: float
    weights: float


class CostlyPlace(Place):
    kind: Literal["weights", "activations"]
    level: str
    share: float
    gain_db: float


class Blame(TypedDict):
    costliest: list[CostlyPlace]
    weights_share: float
    unmatched: int


class RescaledProduct(Place):
    exponent: int


class Precision(TypedDict):
    name: str
    calibration_samples: int
    held_out_samples: int
    made_up: bool
    padding_input: str | None
    goal_db: float | None
    db: float | None
    outputs: list[OutputAccuracy]
    levels: list[PrecisionLevel]
    costliest: list[CostlyPlace]
    weights_share: float
    in_float: list[Declined]


class Shard(TypedDict):
    name: str
    bytes: int


class Timing(TypedDict):
    ms: float
    low_ms: float
    high_ms: float


class NodeTime(Place):
    ms: float


class Latency(TypedDict):
    threads: int
    turns: int
    inputs: dict[str, list[int]]
    before: Timing
    after: Timing | None
    speedup: float | None
    is_noise: bool | None
    nodes: list[NodeTime]


class CommandSections(TypedDict, total=False):
    """What a command hands to `new_report`."""

    target: str
    input: Census
    output: Census
    first: Census
    second: Census
    rules: list[FiredRule]
    why: list[Why]
    verification: Verification
    placement: Placements
    latency: Latency | None
    compile_failure: CompileFailure
    emulation: EmulatedRun
    context: ContextFile
    shards: list[Shard]
    precompiled: PrecompiledModel


class JournalSections(TypedDict, total=False):
    """What passes and rules put into `Journal.details`."""

    precision: Precision
    float16_rescaled: list[RescaledProduct]
    blame: Blame
    pairs: list[PairDecision]
    float16_overflows: list[str]
    quantized_io: list[QuantizedTensor]
    int64_left: list[Place]


class Report(CommandSections, JournalSections):
    format: int
    version: str
    command: str
    ok: bool
    failures: list[str]
    warnings: list[str]
    hints: list[str]
    changes: list[str]
