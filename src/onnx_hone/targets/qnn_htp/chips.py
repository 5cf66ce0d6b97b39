"""The chips that `--soc` can name."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_hone.errors import HoneError
from onnx_hone.options import Options


@dataclass(frozen=True)
class Chip:
    name: str
    soc_model: int
    architecture: int
    has_float16: bool = True

    @property
    def has_16_bit_weights(self) -> bool:
        return self.architecture >= 73


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("QCS6490", 35, 68, has_float16=False),
        Chip("SM8350", 30, 68),
        Chip("SA8295", 39, 68),
        Chip("SM8450", 36, 69),
        Chip("SM8475", 42, 69),
        Chip("SM8550", 43, 73),
        Chip("SC8380XP", 60, 73),
        Chip("SM8650", 57, 75),
        Chip("SM8750", 69, 79),
        Chip("SM8850", 87, 81),
    )
}
DEFAULT_CHIP = "SC8380XP"


def chip_of(options: Options) -> Chip:
    chip = CHIPS.get((options.soc or DEFAULT_CHIP).upper())
    if chip is None:
        raise HoneError(f"--soc {options.soc}: there is no such chip. The chips are: {', '.join(CHIPS)}")
    return chip
