"""Cuts a path into dealings: what the user said, what tools did about it, and what was answered."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from longtalk_server.domain.events import Message
from longtalk_server.domain.readings import Reading, Statement
from longtalk_server.memory.journal.lines import Line
from longtalk_server.memory.journal.replies import QuotedReply
from longtalk_server.memory.journal.threads import Threads
from longtalk_server.memory.views.handover.actions import Action, actions_in


@dataclass(frozen=True, slots=True, eq=False)
class Dealing:
    seq: int
    """That of its first message."""
    said: tuple[Statement, ...]
    """The user's sentences, less any secret."""
    actions: tuple[Action, ...]
    reply: QuotedReply | None

    @property
    def words(self) -> str:
        return " ".join((*(each.text for each in self.said), self.reply.message.text if self.reply else ""))

    @property
    def has_acted(self) -> bool:
        return any(each.is_done for each in self.actions)

    @property
    def has_failed(self) -> bool:
        return any(each.has_failed and not each.is_lookup for each in self.actions) and not self.has_acted


def dealings_in(messages: Sequence[Message], threads: Threads) -> list[Dealing]:
    """Leaves out fiction, what is off the record, and what is not yet read, since it could be either."""
    actions = defaultdict[int, list[Action]](list)
    for action in actions_in(messages):
        actions[action.call.seq].append(action)
    found = []
    for run in _runs(messages):
        asked = [threads.readings.get(each.seq) for each in run if each.role == "user"]
        read = [each for each in asked if each and not _is_withheld(each)]
        if len(read) < len(asked):
            continue
        said = tuple(each for reading in read for each in reading.statements if not each.realm)
        has_secret = any(each.is_apart for each in read)
        answered = [Line.of(each) for each in said]
        reply = None if has_secret else QuotedReply.of(run[-1], threads.readings.get(run[-1].seq), answered)
        found.append(Dealing(run[0].seq, said, tuple(a for each in run for a in actions[each.seq]), reply))
    return found


def _runs(messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
    by_user = [each.role == "user" for each in messages]
    starts = [at for at, opens in enumerate(by_user) if not at or (opens and not by_user[at - 1])]
    return (messages[start:end] for start, end in pairwise([*starts, len(messages)]))


def _is_withheld(reading: Reading) -> bool:
    is_apart = any(each.realm in ("fiction", "off_record") for each in reading.statements)
    return is_apart or reading.in_scene or reading.off_record is not None
