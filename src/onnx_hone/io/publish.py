"""Put new files in the place of old ones, so that a failure at any moment leaves a usable model."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from onnx_hone.errors import HoneError


@contextlib.contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    """An empty folder beside the output, from which a rename is atomic. Errors of the system name the output."""
    # Not mkdtemp: on Windows, files keep that folder's private permissions when they are moved out of it.
    folder = out.parent / f".onnx-hone-{uuid.uuid4().hex[:8]}"
    try:
        if out.exists() and not out.is_file():
            raise HoneError(f"{out}: cannot write the output: it is a {'folder' if out.is_dir() else 'device or pipe'}")
        folder.mkdir()
        yield folder
    except OSError as error:
        cause = error.strerror if out.parent.is_dir() else f"the folder {out.parent} does not exist"
        raise HoneError(f"{out}: cannot write the output: {cause}") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(files: list[Path], out: Path) -> None:
    """Move the files of the staging folder, the model's last, into place."""
    *data_files, model_file = files
    with contextlib.ExitStack() as afterwards:
        for staged in data_files:
            final = out.with_name(staged.name)
            if final.exists() and out.exists():
                afterwards.callback(_bridge(model_file, staged, out))
            staged.replace(final)
        model_file.replace(out)


def _bridge(model_file: Path, data_file: Path, out: Path) -> Callable[[], None]:
    """Two files cannot be replaced at once, and the old model would read the new data as garbage.

    So the output first becomes a new model that reads the data under a spare name. Returns what removes that name.
    """
    spare = out.with_name(f"{data_file.name}.{uuid.uuid4().hex[:8]}")
    proto = onnx.load(model_file, format="protobuf", load_external_data=False)
    for tensor in onnx.external_data_helper._get_all_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = spare.name
    interim = model_file.with_name(spare.name)
    interim.write_bytes(proto.SerializeToString())
    try:
        os.link(data_file, spare)
    except OSError:  # FAT and some network drives have no hard links.
        shutil.copyfile(data_file, spare)
    interim.replace(out)
    return lambda: None if model_file.exists() else spare.unlink()
