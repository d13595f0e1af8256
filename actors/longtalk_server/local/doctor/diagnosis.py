"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Diagnosis:
    level: Literal["ok", "warning", "failed"]
    """After `failed`, the server would not start or could answer no turn."""
    text: str
    """What was found. Unless the level is `ok`, the text ends with what to do."""
