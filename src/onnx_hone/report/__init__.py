"""One report value, as JSON, and the views of it for a terminal and a browser."""

from typing import Any, TypeAlias

Report: TypeAlias = dict[str, Any]
