"""What memory shows of itself to callers."""

from dataclasses import dataclass

from longtalk_server.memory.chunks import Span
from longtalk_server.memory.directives import Pinned
from longtalk_server.memory.facts import Fact, Ledger
from longtalk_server.memory.policy import Tier
from longtalk_server.memory.scene import Entity
from longtalk_server.memory.summary import Line


@dataclass(frozen=True, slots=True)
class Hit:
    span: Span
    text: str
    score: float
    tier: Tier
    superseded: bool
    session: str = ""
    """Set if it comes from another of the user's sessions."""
    sources: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Slot:
    current: Fact
    history: tuple[Fact, ...]
    """The values that it superseded, oldest first."""

    @classmethod
    def of(cls, fact: Fact, ledger: Ledger) -> "Slot":
        return cls(fact, tuple(ledger.history(fact.key)[:-1]))


@dataclass(frozen=True, slots=True)
class Tiers:
    window: tuple[int, ...]
    """The messages that are in the prompt as messages: the snapshot's window, then the tail."""
    pins: tuple[Pinned, ...]
    constraints: tuple[Slot, ...]
    slots: tuple[Slot, ...]
    summary: tuple[Line, ...]
    """From the top of the pyramid down, which is from the oldest to the newest."""
    triples: tuple[Fact, ...]
    chunks: int
    overflow: dict[str, int]
    """How many pins, constraints, slots and values the current snapshot had no room for."""
    focus: tuple[str, ...] = ()
    """The question under study, the method branch and the detail, as far as there are any."""
    entities: tuple[Entity, ...] = ()
    """Those of the recent messages, the most active first."""
