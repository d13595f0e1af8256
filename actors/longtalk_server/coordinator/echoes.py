"""Finds the messages that repeat one that is about to be erased, for the receipt."""

from collections import defaultdict
from collections.abc import Iterable

from longtalk_server.domain.events import Message
from longtalk_server.text.terms import terms

_RARE_MESSAGES = 5
_RARE_SHARE = 0.05
_MOST_ECHOES = 1000


def echoes(erased: Message, session: Iterable[Message]) -> tuple[str, ...]:
    """The ids of the messages that hold its whole text or one of its rare words, closest first."""
    text = _all_text(erased)
    wanted = set(terms(text))
    holders: dict[str, list[str]] = defaultdict(list)
    closeness: dict[str, float] = defaultdict(float)
    count = 0
    for message in session:
        count += 1
        if message.seq != erased.seq:
            other = _all_text(message)
            for term in wanted.intersection(terms(other)):
                holders[term].append(message.id)
            if wanted and text in other:
                closeness[message.id] += len(wanted)
    for ids in holders.values():
        if len(ids) <= max(_RARE_MESSAGES, _RARE_SHARE * count):
            for message_id in ids:
                closeness[message_id] += 1 / len(ids)
    return tuple(sorted(closeness, key=lambda message_id: -closeness[message_id])[:_MOST_ECHOES])


def _all_text(message: Message) -> str:
    return "\n".join([message.text, message.reasoning, *(call.arguments for call in message.tool_calls)])
