"""Prints pip constraints that hold each of Longtalk's dependencies at its lower bound in pyproject.toml.

torch keeps its pin in requirements.txt, since each of its builds for Linux may bring gigabytes of CUDA.
"""

import re
import sys
import tomllib
from pathlib import Path

root = Path(__file__).parents[1]
project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
pins = dict(line.split("==") for line in (root / "requirements.txt").read_text().split())
for requirement in sorted(set(project["dependencies"]).union(*project["optional-dependencies"].values())):
    if not (bounded := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)):
        sys.exit(f"{requirement} has no lower bound.")
    name, lowest = bounded.groups()
    print(f"{name}=={pins[name] if name == 'torch' else lowest}")
