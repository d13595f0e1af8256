"""Where a piece of remembered text comes from."""

from dataclasses import dataclass
from typing import Literal

NOTES = "\x1fnotes"
"""The id of the session that logs a user's Remember calls. No caller can give such an id."""

Tier = Literal["window", "slots", "summary", "triples", "archive"]


@dataclass(frozen=True, slots=True, order=True)
class Span:
    """A range of characters in a message's `body`. A model's summary has a negative start instead."""

    seq: int
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.seq == other.seq and self.start < other.end and other.start < self.end

    def covers(self, other: "Span") -> bool:
        return self.seq == other.seq and self.start <= other.start and other.end <= self.end
