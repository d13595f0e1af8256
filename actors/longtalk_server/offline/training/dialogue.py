"""Conversations with what is known about each message, whatever their source."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from longtalk_server.domain.chat import Role
from longtalk_server.domain.events import Draft, Message, Part
from longtalk_server.text.terms import is_character, terms

_ONE_DAY = datetime(2024, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Labelled:
    """A message and its labels. None means unknown, and teaches nothing."""

    role: Role
    text: str
    name: str = ""
    replies_to: tuple[int, ...] | None = None
    """How far back each message lies that it builds on: 1 is the one before it."""
    refers_to: frozenset[str] | None = None
    """The terms of what it speaks of without naming it. Empty if it stands alone."""
    shifts: bool | None = None
    needs_recall: bool | None = None

    def message(self, seq: int) -> Message:
        draft = Draft(role=self.role, name=self.name, parts=(Part("text", self.text),))
        return draft.placed(seq, seq - 1 if seq else None, _ONE_DAY)


@dataclass(frozen=True, slots=True)
class Dialogue:
    source: str
    lines: tuple[Labelled, ...]
    held_out: bool = False


def words(text: str) -> frozenset[str]:
    return frozenset(term for term in terms(text) if not is_character(term))


def holders(wanted: frozenset[str], earlier: Sequence[Labelled]) -> tuple[int, ...] | None:
    """How far back the messages lie that hold the most of those terms, if any holds one."""
    held = [len(wanted & words(line.text)) for line in reversed(earlier)]
    most = max(held, default=0)
    return tuple(back for back, count in enumerate(held, 1) if count == most) if most else None


def rewritten(text: str, rewrite: str, earlier: Sequence[Labelled]) -> Labelled:
    """A user's message, labelled by a version of it that stands alone: what that adds is what it meant."""
    added = words(rewrite) - words(text)
    return Labelled("user", text, replies_to=holders(added, earlier), refers_to=added)
