"""Print the oldest versions that pyproject.toml allows for the package and its tests, as pins for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in (*project["dependencies"], *project["optional-dependencies"]["test"]):
    print(requirement.replace(">=", "=="))
