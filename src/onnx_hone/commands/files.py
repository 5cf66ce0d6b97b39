"""Keep every file that a run writes apart from every file that it reads, and from each other."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnx_hone.errors import HoneError
from onnx_hone.io.load import Loaded, load
from onnx_hone.io.save import Storage
from onnx_hone.options import Options

_SAMPLE_SUFFIXES = (".npz", ".npy", ".pb")


class Written(NamedTuple):
    path: Path
    role: str  # What to change in order to write it elsewhere.
    may_replace: tuple[Path, ...] = ()


def written_files(options: Options) -> list[Written]:
    """What the options ask for beside the model."""
    wanted = {"--html": options.html, "--context": options.context}
    return [Written(Path(path), flag) for flag, path in wanted.items() if path is not None]


def model_files(loaded: Loaded, out: Path, data_names: Iterable[str]) -> list[Written]:
    """The output may replace the input as a whole, but no single file of it."""
    own = () if loaded.path is None else (loaded.path,)
    replaced = tuple(loaded.data_files) if any(_place(path) == _place(out) for path in own) else ()
    data = (Written(out.parent / name, "--data-file", replaced) for name in data_names)
    return [Written(out, "the output", own), *data]


class FileGuard:
    def __init__(self, options: Options) -> None:
        self._read = [(Path(library), "--custom-ops") for library in options.custom_ops]
        samples = [Path(sample) for sample in options.samples if isinstance(sample, str | os.PathLike)]
        self._read += [(path, "--sample") for sample in samples for path in (sample, *_links_in(sample))]
        self._reference = load(options.reference) if isinstance(options.reference, str | os.PathLike) else None
        self._beside = written_files(options)
        if options.html is not None:
            _require_room_for_page(Path(options.html))

    def check(self, inputs: list[Loaded], model_files: Iterable[Written] = ()) -> None:
        files = [*model_files, *self._beside]
        taken: dict[str, Written] = {}
        for second in files:
            # Windows and macOS take names that differ only in case for the same.
            if (first := taken.setdefault(str(_place(second.path)).lower(), second)) is not second:
                raise HoneError(f"{second.path}: {first.role} and {second.role} both name this file. Change one")
        own = [found for loaded in inputs for found in _files_of(loaded, "the input")]
        others = list(self._read)
        # A reference that is the input itself may be replaced with it.
        if self._reference and not any(_is_same_file(self._reference.path, loaded.path) for loaded in inputs):
            others += _files_of(self._reference, "--reference")
        for written in files:
            for path, reader in (*(found for found in own if found[0] not in written.may_replace), *others):
                if _is_part_of(written.path, path):
                    raise HoneError(f"{written.path}: {reader} needs this file. Give {written.role} another name")


def surplus_shards(out: Path, storage: Storage, count: int, guard: FileGuard, loaded: Loaded) -> list[Path]:
    """The shards of the model now at `out` that are of no use once its first `count` data files are replaced."""
    later = (out.with_name(storage.data_name(out, shard)) for shard in itertools.count(count))
    present, surplus = list(itertools.takewhile(Path.is_file, later)) if count else [], []
    with contextlib.suppress(HoneError):  # What is not proved to be of no use stays.
        own = load(out).data_files if present else []
        found = [path for path in present if any(_is_same_file(path, other) for other in own)]
        guard.check([loaded], model_files(loaded, out, [path.name for path in found]))
        surplus = found
    return surplus


def _require_room_for_page(page: Path) -> None:
    """It is written last, when a mistyped name would cost the whole run."""
    if os.path.isdir(page) or not os.path.isdir(page.parent):  # noqa: PTH112  Path raises for a name that is too long.
        cause = "it is a folder" if page.parent.is_dir() else f"the folder {page.parent} does not exist"
        raise HoneError(f"{page}: cannot write the page: {cause}")


def _links_in(folder: Path) -> Iterator[Path]:
    """A subset of samples is often a folder of links to files elsewhere."""
    return (path for pattern in ("*", "*/*.pb") for path in folder.glob(pattern) if path.is_symlink())


def _files_of(loaded: Loaded, role: str) -> Iterator[tuple[Path, str]]:
    return ((path, f"{role} {loaded.name}") for path in (loaded.path, *loaded.data_files) if path is not None)


def _is_part_of(written: Path, read: Path) -> bool:
    if read.is_dir():
        return written.suffix.lower() in _SAMPLE_SUFFIXES and written.resolve().is_relative_to(read.resolve())
    return _is_same_file(written, read)


def _is_same_file(a: Path | None, b: Path | None) -> bool:
    try:
        return a is not None and b is not None and a.samefile(b)
    except OSError:  # It is not there.
        return False


def _place(path: Path) -> Path:
    """Where a name stands, be it a file or a link."""
    return path.absolute().parent.resolve() / path.name
