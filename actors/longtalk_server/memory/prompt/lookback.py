"""Finds the recent messages that a prompt is made from, as far back as a long tool loop reaches."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from longtalk_server.domain.events import Message, Part, visible
from longtalk_server.memory.prompt.snapshot import Snapshot
from longtalk_server.memory.prompt.trail import OMITTED_STEPS
from longtalk_server.memory.search.history import History

LOOK_BACK_MESSAGES = 400
"""Past this many messages, only the rest of a turn that has begun to be read is added."""


def recent_messages(history: History, snapshot: Snapshot, pending: Sequence[Message]) -> list[Message]:
    """Returns the newest messages in order, from the opening of a turn if that is still in RAM."""
    messages = [*history.after(-1), *pending]
    start = max(len(messages) - len(pending) - LOOK_BACK_MESSAGES, 0)
    while start and messages[start].role != "user":
        start -= 1
    return messages[start:] if start else [*_turn_before(messages, history, snapshot), *messages]


def fresh_step(history: History, pending: Sequence[Message]) -> list[Message]:
    """Returns the results that end the path and the message that they follow, or nothing if none do."""
    step = list[Message]()
    message = pending[-1] if pending else history.newest
    unplaced = {each.seq: each for each in pending}
    while message:
        if visible([message]):
            if message.role != "tool":
                return [message, *reversed(step)] if step else []
            step.append(message)
        parent = message.parent
        message = None if parent is None else unplaced.get(parent) or history.get(parent)
    return step[::-1]


def _turn_before(messages: Sequence[Message], history: History, snapshot: Snapshot) -> list[Message]:
    """Returns the start of a tool loop that has outgrown the index, as far as the snapshot has kept it."""
    rest = list(takewhile(lambda message: message.role != "user", messages))
    if not any(message.role == "tool" for message in rest):
        return []
    if not {rest[0].parent, *(message.seq for message in rest)}.intersection(snapshot.sources):
        return []
    steps, following, has_gap = list[Message](), rest[0], False
    for seq in reversed([seq for seq in snapshot.sources if seq < rest[0].seq]):
        if (message := history.get(seq)) is None:
            break
        has_gap |= seq != following.parent
        if message.role == "user":
            mark = (Part("text", OMITTED_STEPS.lstrip()),) if has_gap else ()
            return [replace(message, parts=message.parts + mark), *reversed(steps)]
        steps.append(following := message)
    return steps[::-1]
