"""What one step computes: runs of new tokens from many sequences, laid end to end without padding."""

from collections.abc import Sequence
from dataclasses import dataclass, field


class AbandonedError(Exception):
    """The step was given up between two layers. The KV before each segment's start is intact."""


@dataclass(frozen=True, slots=True)
class Segment:
    """Tokens that continue a sequence whose first `start` tokens are in the pages, with room for more."""

    pages: Sequence[int]
    start: int
    tokens: Sequence[int]
    logits: int = 0
    """How many of its last tokens need logits."""

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


@dataclass(slots=True)
class FlatBatch:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    """The places of the tokens that need logits."""
    starts: list[int] = field(default_factory=lambda: [0])
    """Where each segment begins, and then where the last one ends."""


def flattened(segments: Sequence[Segment]) -> FlatBatch:
    flat = FlatBatch()
    for segment in segments:
        flat.tokens += segment.tokens
        flat.positions += range(segment.start, segment.end)
        flat.rows += range(len(flat.tokens) - segment.logits, len(flat.tokens))
        flat.starts.append(len(flat.tokens))
    return flat
