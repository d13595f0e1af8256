"""How the subject moves from turn to turn, which sets the window's size and who stays in it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from longtalk_server.domain.events import Message, body
from longtalk_server.memory.search.bm25 import KeywordIndex
from longtalk_server.text.terms import is_character, is_small_talk, terms

Exchange = Sequence[Message]

RECENT_TURNS = 6
_READ_CHARS = 600
_STEP = re.compile(
    r"\b(?:step \d|next step|go on|continue)\b|第[\d一二三四五六七八九]步|下一步|继续", re.IGNORECASE
)
_POINTS_BACK = re.compile(
    r"^\W*(?:and|so|but|yes|no|why|it|that|this|what about)\b|^(?:那|这|它|还有|然后)", re.I
)


def turns(messages: Iterable[Message]) -> list[list[Message]]:
    """A turn is a user's message and all up to the next, so a tool loop is one turn."""
    found: list[list[Message]] = []
    for message in messages:
        if message.role == "user" or not found:
            found.append([])
        found[-1].append(message)
    return found


def subject(turn: Exchange) -> set[str]:
    """The words of the turn's opening and of its last message."""
    texts = (body(message)[:_READ_CHARS] for message in (turn[0], *turn[1:][-1:]))
    return {
        term for text in texts if not is_small_talk(text) for term in terms(text) if not is_character(term)
    }


def shared(words: Collection[str], others: Collection[str], index: KeywordIndex) -> float:
    """How much of `words` is among `others`, from 0 to 1. A few rare words in common are enough."""
    whole = sum(index.rarity(word) ** 2 for word in sorted(words))
    return (
        min(sum(index.rarity(word) ** 2 for word in sorted(words) if word in others) / min(whole, 5), 1)
        if whole
        else 0
    )


def switches(recent: Sequence[Exchange], index: KeywordIndex, tracked: Mapping[int, bool]) -> list[bool]:
    """For each turn but the first: does it leave the subject of the two before it?

    `tracked` has the tracker's answer for some turns, by their first message. Keywords decide the rest.
    """
    subjects = [subject(turn) for turn in recent]
    return [
        tracked[recent[at][0].seq]
        if recent[at][0].seq in tracked
        else bool(subjects[at])
        and not _POINTS_BACK.match(recent[at][0].text)
        and shared(subjects[at], set().union(*subjects[max(0, at - 2) : at]), index) < 0.1
        for at in range(1, len(recent))
    ]


def steadiness(recent: Sequence[Exchange], index: KeywordIndex, tracked: Mapping[int, bool]) -> float:
    """0 when every turn changes the subject, 1 when none does, and 2 during a task of several steps."""
    steps = sum(
        any(m.tool_calls for m in turn) or bool(_STEP.search(turn[0].text[:200])) for turn in recent[-3:]
    )
    if steps >= 2:
        return 2.0
    changes = switches(recent[-RECENT_TURNS - 1 :], index, tracked)
    return 1 - sum(changes) / len(changes) if changes else 1.0
