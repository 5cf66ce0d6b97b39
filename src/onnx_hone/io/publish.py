"""Write in temporary folders, and replace old files so that a failure at any moment leaves a usable model."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import onnx

from onnx_hone.errors import HoneError


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that goes at the end. Its path is resolved, since macOS reaches it through a link."""
    try:
        with tempfile.TemporaryDirectory(prefix="onnx-hone-", ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()
    except OSError as error:
        raise HoneError(f"cannot write a temporary copy in {tempfile.gettempdir()}: {error.strerror}") from error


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
    """Move the files of the staging folder, the model's last, into place. A failure puts the old ones back."""
    *data_files, model_file = files
    for staged in files:
        with contextlib.suppress(OSError):  # What was private stays so. Most often there is no old file.
            staged.chmod(out.stat().st_mode & staged.stat().st_mode | stat.S_IWUSR)
    with contextlib.ExitStack() as spares, contextlib.ExitStack() as undo:
        if out.exists() and any(out.with_name(staged.name).exists() for staged in data_files):
            _bridge(model_file, data_files, out, spares, undo)
        for staged in data_files:
            _replace(out.with_name(staged.name), staged, undo)
        model_file.replace(out)
        undo.pop_all()


def _replace(final: Path, staged: Path, undo: contextlib.ExitStack) -> None:
    """The old file waits in the staging folder, in case it has to come back."""
    if final.is_dir():
        raise HoneError(f"{final}: cannot write the weights: it is a folder")
    if os.path.lexists(final):
        old = final.replace(staged.with_name(uuid.uuid4().hex))
        undo.callback(old.replace, final)
    staged.replace(final)
    undo.callback(final.unlink)


def _bridge(
    model_file: Path, data_files: list[Path], out: Path, spares: contextlib.ExitStack, undo: contextlib.ExitStack
) -> None:
    """Several files cannot be replaced at once, and the old model would read the new data as garbage.

    So the output first becomes a new model that reads the data under spare names, which go at the end.
    """
    suffix = f".{uuid.uuid4().hex[:8]}"
    proto = onnx.load(model_file, format="protobuf", load_external_data=False)
    for tensor in onnx.external_data_helper._get_all_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value += suffix
    interim, old = model_file.with_name(f"interim{suffix}"), model_file.with_name(f"old{suffix}")
    interim.write_bytes(proto.SerializeToString())

    def remove_unless_read(spare: Path) -> None:
        is_bridged = not interim.exists() and old.exists() and model_file.exists()  # Even the way back has failed.
        if not is_bridged:
            spare.unlink(missing_ok=True)

    for staged in data_files:
        spare = out.with_name(staged.name + suffix)
        spares.callback(remove_unless_read, spare)
        _give_second_name(staged, spare)
    _give_second_name(out, old)
    interim.replace(out)
    undo.callback(old.replace, out)


def _give_second_name(file: Path, name: Path) -> None:
    try:
        os.link(file, name)
    except OSError:  # FAT and some network drives have no hard links.
        shutil.copyfile(file, name)
