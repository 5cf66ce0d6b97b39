"""The chips that `--soc` can name."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_hone.errors import HoneError
from onnx_hone.options import Options


@dataclass(frozen=True)
class Chip:
    name: str
    soc_model: int
    architecture: int | None  # None for a chip of which only the number is known.
    has_float16: bool = True

    @property
    def has_16_bit_weights(self) -> bool:
        return self.architecture is None or self.architecture >= 73


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("QCS6490", 35, 68, has_float16=False),
        Chip("SC8280X", 37, 68, has_float16=False),
        Chip("SM8350", 30, 68),
        Chip("SA8295", 39, 68),
        Chip("SM8450", 36, 69),
        Chip("SM8475", 42, 69),
        Chip("SM8635", 68, 73, has_float16=False),
        Chip("SM7675", 70, 73, has_float16=False),
        Chip("SM8550", 43, 73),
        Chip("SC8380XP", 60, 73),
        Chip("QCS8550", 66, 73),
        Chip("QCS9100", 77, 73),
        Chip("SA8255", 52, 73),
        Chip("SM8650", 57, 75),
        Chip("SM8750", 69, 79),
        Chip("SM8850", 87, 81),
        Chip("SC8480XP", 88, 81),
        Chip("SC8440XP", 94, 81),
        Chip("SM8975", 103, 85),
    )
}
DEFAULT_CHIP = "SC8380XP"


def chip_of(options: Options) -> Chip:
    """By its name, or by its `soc_model` number in Qualcomm's SDK."""
    name = DEFAULT_CHIP if options.soc is None else str(options.soc).strip().upper()
    if name.isdecimal() and len(name) < 10 and (number := int(name)):
        known = (chip for chip in CHIPS.values() if chip.soc_model == number)
        return next(known, Chip(f"chip with the number {number}", number, None))
    if name not in CHIPS:
        raise HoneError(
            f"--soc {options.soc}: there is no such chip. Give a soc_model number, or one of {', '.join(CHIPS)}"
        )
    return CHIPS[name]
