"""Real text, photographs and speech, from Debian packages that are unpacked into the cache on first use.

This needs `apt-get` with its package lists, and `dpkg-deb`. Nothing is installed.
"""

from __future__ import annotations

import random
import subprocess
import tempfile
import wave
from pathlib import Path

import numpy as np

from benchmarks import zoo

SPEECH_RATE = 16000
_PHOTOGRAPHED = ("animals", "food", "household", "hobbies", "plants", "sports", "vehicles")


def _unpacked(package: str) -> Path:
    def unpack(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
            subprocess.run(["dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), folder], check=True)

    return zoo.cached(zoo.CACHE.parent / "debian" / package, unpack) / "usr" / "share"


def texts(count: int) -> list[str]:
    """Quotations of 150 to 400 characters. A larger count gives the same ones first."""
    folder = _unpacked("fortunes") / "games" / "fortunes"
    files = [file for file in folder.iterdir() if not file.suffix and file.name != "ascii-art"]
    entries = {" ".join(entry.split()) for file in files for entry in file.read_text("utf-8").split("\n%\n")}
    usable = sorted(text for text in entries if 150 <= len(text) <= 400 and text.isprintable())
    random.Random(0).shuffle(usable)
    return usable[:count]


def photographs(count: int, size: int) -> np.ndarray:
    """Animals, food and things, each on a plain light color: [count, 3, size, size], from 0 to 1."""
    from PIL import Image, ImageOps

    stamps = _unpacked("tuxpaint-stamps-default") / "tuxpaint" / "stamps"
    files = sorted(file.relative_to(stamps) for topic in _PHOTOGRAPHED for file in (stamps / topic).rglob("*.png"))
    files = [file for file in files if "cartoon" not in file.parts and "mirror" not in file.name]
    dice, images = random.Random(0), []
    dice.shuffle(files)
    for file in files[:count]:
        stamp = ImageOps.pad(Image.open(stamps / file).convert("RGBA"), (size, size))
        background = Image.new("RGBA", stamp.size, tuple(dice.randrange(128, 256) for _ in "RGB"))
        images.append(np.asarray(Image.alpha_composite(background, stamp).convert("RGB")))
    return np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


def speech(count: int, seconds: int) -> np.ndarray:
    """Telephone prompts, joined and cut into clips: [count, seconds * SPEECH_RATE], from -1 to 1."""
    from scipy.signal import resample_poly

    files = sorted(_unpacked("asterisk-core-sounds-en-wav").glob("asterisk/sounds/en_US_f_Allison/*.wav"))
    random.Random(0).shuffle(files)
    prompts, length = [], count * seconds * SPEECH_RATE
    while sum(map(len, prompts)) < length:
        with wave.open(str(files.pop())) as sound:
            signal = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
            prompts.append(resample_poly(signal, SPEECH_RATE, sound.getframerate()))
    return np.concatenate(prompts)[:length].reshape(count, -1).astype(np.float32)
