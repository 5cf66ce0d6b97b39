"""How a field of `Options` says which flag sets it, and how that flag's text is read."""

from __future__ import annotations

import argparse
import dataclasses
import re
from collections.abc import Callable
from typing import Any

OPTIMIZE, INSPECT, VERIFY = "optimize", "inspect", "verify"


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    heading: str  # Under which `--help` lists it.
    commands: tuple[str, ...]
    help: str
    settings: dict[str, Any]  # For argparse.


class Heading:
    """Declares the flags that `--help` lists under one title. Each method returns the field of one."""

    def __init__(self, title: str, *commands: str) -> None:
        self._title, self._commands = title, commands

    def also_for(self, *commands: str) -> Heading:
        return Heading(self._title, *self._commands, *commands)

    def switch(self, name: str, help: str, default: bool = False) -> Any:
        return self._field(name, help, {"action": "store_false" if default else "store_true"}, default=default)

    def value(self, name: str, metavar: str, help: str, read: Callable[[str], Any] = str, default: Any = None) -> Any:
        return self._field(name, help, {"metavar": metavar, "type": read}, default=default)

    def repeated(self, name: str, metavar: str, help: str) -> Any:
        """A list, with one item for each time that the flag is given."""
        return self._field(name, help, {"metavar": metavar, "action": "append"}, default=())

    def names(self, name: str, metavar: str, help: str) -> Any:
        """A list whose items may also be joined by commas."""
        return self._field(name, help, {"metavar": metavar, "action": "extend", "type": _names}, default=())

    def assignments(self, name: str, metavar: str, help: str, read: Callable[[str], Any], example: str) -> Any:
        """A dict, with one entry for each NAME=VALUE."""

        def parse(text: str) -> tuple[str, Any]:
            key, equals, value = text.rpartition("=")
            try:
                if equals and key.strip():
                    return key.strip(), read(value.strip())
            except ValueError:
                pass
            raise argparse.ArgumentTypeError(f"'{text}' is not of the form {example}")

        return self._field(name, help, {"metavar": metavar, "action": _Assign, "type": parse}, default_factory=dict)

    def _field(self, name: str, help: str, settings: dict[str, Any], **default: Any) -> Any:
        return dataclasses.field(metadata={"flag": Flag(name, self._title, self._commands, help, settings)}, **default)


class _Assign(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, pair: Any, flag: str | None = None) -> None:
        (name, value), known = pair, getattr(namespace, self.dest) or {}
        if known.get(name, value) != value:
            parser.error(f"{flag} gives '{name}' two values that disagree: {known[name]} and {value}")
        setattr(namespace, self.dest, known | {name: value})


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("a name is missing")
    return names


def shape_of_text(text: str) -> list[int]:
    return [int(size) for size in re.split("[,x]", text.strip("[]()")) if size.strip()]


def number_or_name(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.strip()


def bytes_of_text(text: str) -> int | None:
    """From "500MB", "1.5 GB", "64MiB" or a bare number. None if it is no such thing."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if found is None:
        return None
    number, prefix, is_binary = found.groups()
    return round(float(number) * (1024 if is_binary else 1000) ** " kmgt".index(prefix or " "))
