"""Months of talk, with messages that are tried on it and what each needs of the past."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from longtalk_server.domain.chat import Role
from longtalk_server.domain.events import Draft, Part

ROLES: tuple[Role, Role] = ("user", "assistant")
_FIRST_DAY = datetime(2025, 1, 6, 12, tzinfo=UTC)


class ScriptLine(NamedTuple):
    role: Role
    text: str
    name: str = ""
    tags: frozenset[str] = frozenset()
    """The pieces of evidence that it holds."""
    needs: frozenset[str] | None = None
    """The tags of the evidence that it needs. None if that is unknown, and then it is not tried."""
    source: str = ""


Chat = Sequence[ScriptLine]


class Trial(NamedTuple):
    """A user's message that is searched for, and is not kept."""

    text: str
    needs: frozenset[str]
    source: str


@dataclass(frozen=True, slots=True)
class Script:
    chats: Sequence[Chat]
    """Each has a day of its own."""
    trials: Sequence[Trial] = field(default_factory=list)
    """They are tried at the end. {day} and {month} stand for the date of their first evidence."""
    in_sessions: bool = False
    """Whether each chat is a session, and the trials come in a new one."""

    @property
    def group(self) -> str:
        """Histories that open alike share their text, and are held out together."""
        return "\n".join(line.text for line in self.chats[0][:3])


def day_of(chat: int) -> datetime:
    return _FIRST_DAY + timedelta(days=3 * chat)


def draft(line: ScriptLine, chat: int) -> Draft:
    return Draft(role=line.role, name=line.name, parts=(Part("text", line.text),), time=day_of(chat))


def needless(chats: Iterable[Chat], source: str, share: float, rng: random.Random) -> list[Chat]:
    """Marks a share of the user's lines as needing nothing, since these chats do not know of each other."""

    def marked(line: ScriptLine) -> ScriptLine:
        is_tried = line.role == "user" and not line.tags and rng.random() < share
        return line._replace(needs=frozenset(), source=source) if is_tried else line

    return [[*chat[:1], *map(marked, chat[1:])] for chat in chats]


def alternately_in_sessions(histories: Iterable[Script]) -> list[Script]:
    return [replace(each, in_sessions=at % 2 == 1) for at, each in enumerate(histories)]
